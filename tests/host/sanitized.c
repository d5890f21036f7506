// For sanitizers: threads, a file and a forked child, and no leak. usage: sanitized [overflow|leak]
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef OWN_OPTIONS
const char *__asan_default_options(void) { return "exitcode=7"; }
#endif

// It calls nothing, so ThreadSanitizer never gets to deliver a signal that it has held back.
__attribute__((noinline)) void *burn(void *sum) {
  for (long turn = 0; turn < 30000000; turn++) *(volatile double *)sum += turn;
  return NULL;
}

int main(int count, char **values) {
  double sums[2] = {0};
  pthread_t thread;
  pthread_create(&thread, NULL, burn, sums + 1);
  burn(sums);
  pthread_join(thread, NULL);
#pragma omp parallel num_threads(2)
  {}
  if (write(creat("file", 0666), "four", 4) != 4) return 1;
  int status;
  if (!fork()) exit(0);
  wait(&status);
  printf("%g %d\n", sums[0] + sums[1], status);
  fflush(stdout);
  volatile char *volatile block = malloc(8);
  if (count > 1 && !strcmp(values[1], "overflow")) block[8 * (count - 1)] = 1;
  if (count == 1) free((void *)block);
  block = NULL;
  // cppcheck-suppress memleak
  return 0;
}
