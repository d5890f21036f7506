// A program that is hard to pause while its kernel runs.
// usage: signalled blocked   it blocks SIGINT
//        signalled ticks     it has a signal of its own every 0.1 s, for 10 s
#include <signal.h>
#include <unistd.h>
#include <string>
#include "check.h"

__global__ void endless(volatile float *x) {
  while (*x == 0) {
  }
}

void never() {}

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  if (name == "blocked") pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  float *x;
  CHECK(cudaMalloc(&x, 1024));
  CHECK(cudaMemset(x, 0, 1024));
  endless<<<1, 1>>>(x);
  signal(SIGALRM, [](int) {});
  for (int tick = 0; name == "ticks" && tick < 100; tick++) {
    raise(SIGALRM);
    usleep(100000);
  }
  CHECK(cudaDeviceSynchronize());
}
