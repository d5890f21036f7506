// Goroutines on small stacks that the runtime preempts with SIGURG, and that call C.
package main

// static long twice(long value) { return 2 * value; }
import "C"

import "fmt"

func main() {
	sums := make(chan int64)
	for worker := 0; worker < 50; worker++ {
		go func() {
			var sum int64
			for turn := int64(0); turn < 10000000; turn++ {
				sum += turn % 7
			}
			sums <- int64(C.twice(C.long(sum)))
		}()
	}
	var total int64
	for worker := 0; worker < 50; worker++ {
		total += <-sums
	}
	fmt.Println(total)
}
