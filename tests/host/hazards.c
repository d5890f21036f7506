// What programs do that a preloaded sampler could break. Each case prints what it saw. usage: hazards CASE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include "cases.h"

static volatile int counts[NSIG], log_file;

__attribute__((noinline)) void burn(void) { spin(300); }

static void keeps_errno(void) {
  const int file = creat("file", 0666);
  errno = EDOM;
  burn();
  const long written = write(file, "x", 1);
  printf("%d %ld %d", file, written, errno);
  char byte;
  const long failed = read(file, &byte, 1);
  printf(" %ld %d\n", failed, errno);
}

static void count(int number) { counts[number]++; }

static void own_handlers(void) {
  struct sigaction old;
  sigaction(SIGURG, NULL, &old);
  printf("%d", old.sa_handler == SIG_DFL);
  for (int number = 1; number < NSIG; number++) signal(number, count);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
  burn();
  raise(SIGURG);
  printf(" %d %d %d\n", counts[SIGURG], counts[SIGPROF] > 10, signal(SIGURG, SIG_IGN) == count);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  burn();
}

static void *burn_blocked(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  burn();
  pthread_exit(unused);
}

static void *wait_in_read(void *pipes) {
  char byte;
  return read(*(int *)pipes, &byte, 1) ? NULL : pipes;
}

static void *do_nothing(void *unused) { return unused; }

static void threads(void) {
  pthread_t thread;
  void *result;
  int pipes[2];
  if (pipe(pipes)) abort();
  pthread_create(&thread, NULL, wait_in_read, pipes);
  pthread_cancel(thread);
  pthread_join(thread, &result);
  printf("%d", result == PTHREAD_CANCELED);
  for (int turn = 0; turn < 2000; turn++) {
    pthread_create(&thread, NULL, do_nothing, NULL);
    pthread_join(thread, NULL);
  }
  pthread_create(&thread, NULL, burn_blocked, pipes);
  pthread_join(thread, &result);
  printf(" %d\n", result == pipes);
}

static void sleeps(void) {
  int interrupted = 0;
  for (int turn = 0; turn < 300; turn++) {
    spin(1);
    interrupted += poll(NULL, 0, 1) != 0;
  }
  printf("%d\n", interrupted);
}

static void forks(void) {
  burn();
  if (!fork()) {
    burn();
    _exit(0);
  }
  // This child skips the fork handlers.
  const int file = creat("file", 0666);
  if (write(file, "parent", 6) == 6 && !syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) _exit(write(file, "child", 5) != 5);
  for (int status; wait(&status) > 0;) printf("%d ", status);
  fflush(stdout);
  execl(arguments[0], arguments[0], "bare_exec", NULL);
}

static void bare_exec(void) {
  burn();
  execle(arguments[0], arguments[0], "closes", NULL, (char *[]){NULL});
}

static void closes(void) {
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  burn();
  printf("%d\n", open("/dev/null", O_RDONLY));
}

// The two plugins take turns at one address.
static void plugins(void) {
  for (int turn = 0; turn < 6; turn++) {
    void *plugin = dlopen(turn % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
    ((void (*)(void))dlsym(plugin, turn % 2 ? "odd" : "even"))();
    dlclose(plugin);
  }
  printf("%d\n", dlerror() == NULL);
}

static void write_and_count(int number) { counts[number] += write(log_file, "x", 1); }

// Its handler writes a file whatever it interrupts, on a small stack, while the program is in a coroutine.
static void write_and_allocate(void) {
  const int file = creat("file", 0666);
  for (int turn = 0; turn < 200000; turn++) {
    void *volatile block = malloc(4000 + turn % 1000);
    if (pwrite(file, "y", 1, 0) != 1) abort();
    free(block);
  }
  burn();
}

static void handler_writes(void) {
  static char stack[32 << 10], signal_stack[32 << 10];
  static ucontext_t outer, inner;
  log_file = creat("log", 0666);
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = write_and_count, .sa_flags = SA_ONSTACK | SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, write_and_allocate, 0);
  swapcontext(&outer, &inner);
  signal(SIGALRM, SIG_IGN);
  printf("%d\n", counts[SIGALRM] == lseek(log_file, 0, SEEK_CUR));
}

int MPI_Init(int *, char ***) __attribute__((weak));
void GOMP_barrier(void) __attribute__((weak));

static void probes(void) {
  printf("%d %d\n", MPI_Init != NULL, GOMP_barrier != NULL);
  burn();
}

// It reads for as long as it computes.
static void takes_turns(void) {
  static char bytes[1 << 20];
  const int source = open("/dev/urandom", O_RDONLY);
  for (int turn = 0; turn < 15; turn++) {
    spin(20);
    for (const clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;)
      if (read(source, bytes, sizeof bytes) < 0) abort();
  }
}

static void killed(void) {
  burn();
  if (write(creat("file", 0666), "last", 4) == 4) raise(SIGKILL);
}

// As a strict container does: asking for a perf event is death.
static void confined(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules})) abort();
  execv(arguments[2], arguments + 2);
}

MAIN(CASE(keeps_errno), CASE(own_handlers), CASE(threads), CASE(sleeps), CASE(forks), CASE(bare_exec), CASE(closes),
     CASE(plugins), CASE(handler_writes), CASE(killed), CASE(probes), CASE(takes_turns), CASE(confined))
