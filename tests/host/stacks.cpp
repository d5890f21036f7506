// 1,000 ms of CPU time at known places: 400 in a thread, 400 below a frame that realigns the stack, 200 in a signal handler.
#include <csignal>
#include <thread>
#include "spin.h"

static volatile int size = 100;

namespace solver {
template <int MILLISECONDS>
__attribute__((noinline)) void leaf() {
  spin(MILLISECONDS);
}

__attribute__((noinline)) void realigned() {
  alignas(64) volatile char aligned[64] = {};
  static_cast<volatile char *>(__builtin_alloca(size))[0] = aligned[1];
  leaf<400>();
  aligned[0] = 1;
}
}  // namespace solver

extern "C" __attribute__((noinline)) void worker() {
  solver::leaf<401>();
  size = 100;
}

extern "C" void handler(int) {
  solver::leaf<200>();
  size = 100;
}

int main() {
  std::thread thread(worker);
  solver::realigned();
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  thread.join();
}
