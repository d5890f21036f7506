// Regions of two threads that sleep, so that their times do not depend on the cores. It prints what they computed.
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

// One thread works 300 ms and the other 100, in three runs.
void uneven(void) {
#pragma omp parallel num_threads(2)
  usleep(omp_get_thread_num() ? 33333 : 100000);
}

// Each works 150 ms and waits as long.
void in_turns(void) {
#pragma omp parallel num_threads(2)
  {
    if (omp_get_thread_num() == 0) usleep(150000);
#pragma omp barrier
    if (omp_get_thread_num() == 1) usleep(150000);
#pragma omp barrier
  }
}

int nested(void) {
  int sum = 0;
  omp_set_max_active_levels(2);
#pragma omp parallel for num_threads(2) schedule(dynamic) reduction(+ : sum)
  for (int outer = 0; outer < 4; outer++) {
#pragma omp parallel num_threads(2) reduction(+ : sum)
    sum += 1 + omp_get_thread_num();
  }
  return sum;
}

int main(void) {
  for (int run = 0; run < 3; run++) uneven();
  in_turns();
  usleep(200000);
  printf("%d\n", nested());
  return 0;
}
