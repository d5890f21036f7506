// Programs that have little room on their stacks, or signal stacks of their own. usage: stack_room CASE
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include "cases.h"

enum { GUARD_BYTES = 32 << 10, FILLER = 0x5a };

// The end of it serves as a stack. The rest must stay as it is.
static char area[2 * GUARD_BYTES] __attribute__((aligned(64)));
static char *const stack = area + GUARD_BYTES;

static void tell_if_intact(void) {
  int changed = 0;
  for (int index = 0; index < GUARD_BYTES; index++) changed += area[index] != FILLER;
  printf("%d bytes beneath the stack changed\n", changed);
}

// Unlike `spin`, it calls nothing, and so needs no stack.
static void count_up(void) {
  for (volatile long turn = 0; turn < 150000000; turn++) {}
}

static void write_a_file(void) {
  const int file = creat("file", 0666);
  if (write(file, "x", 1) != 1 || close(file)) abort();
}

static void *fill_stack(void *unused) {
  volatile char used[9000];
  used[0] = 1;
  count_up();
  write_a_file();
  return used[0] ? unused : NULL;
}

static void small_thread(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  printf("%d\n", pthread_create(&thread, &attributes, fill_stack, NULL) || pthread_join(thread, NULL));
}

static void in_coroutine(void (*body)(void), size_t bytes) {
  static ucontext_t outer, inner;
  memset(area, FILLER, sizeof area);
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  inner.uc_link = &outer;
  makecontext(&inner, body, 0);
  swapcontext(&outer, &inner);
  tell_if_intact();
}

static void small_coroutine(void) { in_coroutine(count_up, 512); }
static void coroutine_writes(void) { in_coroutine(write_a_file, 2048); }

static void tell_signal_stack(void) {
  stack_t found;
  sigaltstack(NULL, &found);
  printf("flags %d, %zu bytes, ours: %d\n", found.ss_flags, found.ss_size, found.ss_sp == stack);
}

static void *tell_in_thread(void *unused) {
  tell_signal_stack();
  return unused;
}

static void sees_own_signal_stack(void) {
  tell_signal_stack();
  for (size_t bytes = 2048; bytes <= GUARD_BYTES; bytes *= 4) {
    pthread_t thread;
    memset(area, FILLER, sizeof area);
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = bytes}, NULL);
    spin(50);
    tell_if_intact();
    tell_signal_stack();
    pthread_create(&thread, NULL, tell_in_thread, NULL);
    pthread_join(thread, NULL);
    fflush(stdout);
    if (!fork()) {
      spin(30);
      tell_signal_stack();
      exit(0);
    }
    wait(NULL);
  }
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
  tell_signal_stack();
  small_coroutine();
}

static volatile int was_on_signal_stack;

static void fill_signal_stack(int number) {
  volatile char here = number;
  was_on_signal_stack = (uintptr_t)&here >= (uintptr_t)stack && (uintptr_t)&here < (uintptr_t)(area + sizeof area);
  // It leaves less room than a signal's frame takes.
  volatile char used[&here - stack - 512];
  used[0] = 1;
  count_up();
  here = used[0];
}

static void busy_handler(void) {
  struct sigaction found;
  memset(area, FILLER, sizeof area);
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = GUARD_BYTES}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = fill_signal_stack, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR1);
  sigaction(SIGUSR1, NULL, &found);
  printf("on its stack: %d, SIGURG in its mask: %d\n", was_on_signal_stack, sigismember(&found.sa_mask, SIGURG));
  tell_if_intact();
}

static sigjmp_buf before_overflow;

static void leave_overflow(int number) { siglongjmp(before_overflow, number); }

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }

static void survives_overflow(void) {
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = GUARD_BYTES}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = leave_overflow, .sa_flags = SA_ONSTACK}, NULL);
  for (volatile int turn = 0; turn < 20; turn++)
    if (!sigsetjmp(before_overflow, 1)) recurse(0);
  puts("survived");
}

MAIN(CASE(small_thread), CASE(small_coroutine), CASE(coroutine_writes), CASE(sees_own_signal_stack), CASE(busy_handler),
     CASE(survives_overflow))
