// Preloaded, it makes a process look as if it ran on another host, whose clock is 3 s ahead.
// The agent calls the C library directly, so the library's own functions are overwritten with a jump (x86-64 only).
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int later_clock(clockid_t clock, struct timespec *time) {
  const int status = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += 3;
  return status;
}

static int open_other(const char *path, int flags, int mode) {
  return syscall(SYS_openat, AT_FDCWD, strcmp(path, "/proc/sys/kernel/hostname") ? path : "other_name", flags, mode);
}

static void redirect(const char *name, const void *target) {
  char jump[14] = "\xff\x25";
  memcpy(jump + 6, &target, sizeof target);
  const int memory = open("/proc/self/mem", O_WRONLY);
  if (pwrite(memory, jump, sizeof jump, (off_t)dlsym(RTLD_NEXT, name)) != sizeof jump) _exit(1);
  close(memory);
}

__attribute__((constructor)) static void start(void) {
  redirect("clock_gettime", later_clock);
  redirect("__open64", open_other);
}
