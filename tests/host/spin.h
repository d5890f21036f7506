// Uses so much of the calling thread's CPU time, in its caller's own code. Reading that clock is kernel time, so it is rare.
#include <time.h>

static inline __attribute__((always_inline)) void spin(long milliseconds) {
  struct timespec start, now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  do {
    for (volatile int turn = 0; turn < 2000000; turn++) {
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < milliseconds);
}
