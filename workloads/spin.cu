// One thread spins, so the GPU is always busy and one SM works. usage: spin [SECONDS]
#include "check.h"

__global__ void spin(unsigned long long duration_ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < duration_ns);
}

int main(int argc, char** argv) {
  const int tenths = 10 * (argc > 1 ? atoi(argv[1]) : 30);
  for (int tenth = 0; tenth < tenths; tenth++) {
    spin<<<1, 1>>>(100000000);
    CHECK(cudaDeviceSynchronize());
    if (tenth == 0) {
      puts("ready");
      fflush(stdout);
    }
  }
}
