// Preloaded, it makes a process look as if it ran on another host, whose clock is 3 s ahead.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  const int status = ((int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += 3;
  return status;
}

int open64(const char *path, int flags, int mode) {
  const char *instead = strcmp(path, "/proc/sys/kernel/hostname") ? path : "other_name";
  return ((int (*)(const char *, int, int))dlsym(RTLD_NEXT, "open64"))(instead, flags, mode);
}
