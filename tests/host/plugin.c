// Built with -DNAME=...: a function that spins, and one that counts the threads of its own OpenMP runtime.
#include "spin.h"

void NAME(void) { spin(100); }

#ifdef _OPENMP
#include <omp.h>

int thread_bits(void) {
  int bits = 0;
#pragma omp parallel num_threads(3) reduction(| : bits)
  {
    bits |= 1 << omp_get_thread_num();
#pragma omp barrier
  }
  return bits;
}
#endif
