// What a program sees of its signals, and what it hands on. usage: inheritance CASE [COMMAND...]
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include "cases.h"

static void tell(void) {
  sigset_t mask, pending;
  spin(30);
  sigprocmask(SIG_BLOCK, NULL, &mask);
  sigpending(&pending);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action)) continue;
    if (action.sa_handler != SIG_DFL) printf("%d:%s ", number, action.sa_handler == SIG_IGN ? "ignored" : "caught");
    if (sigismember(&mask, number)) printf("%d:blocked ", number);
    if (sigismember(&pending, number)) printf("%d:pending ", number);
  }
  for (int stream = 0; stream < 3; stream++) printf("%d", fcntl(stream, F_GETFD) >= 0);
  puts("");
  fflush(stdout);
}

static sigset_t set_of(int number) {
  sigset_t set;
  number ? sigemptyset(&set) || sigaddset(&set, number) : sigfillset(&set);
  return set;
}

static void block(int number) {
  const sigset_t set = set_of(number);
  sigprocmask(SIG_BLOCK, &set, NULL);
}

static void run_command(void) { execvp(arguments[2], arguments + 2); }

static void ignoring_all(void) {
  for (int number = 1; number < NSIG; number++) signal(number, SIG_IGN);
  run_command();
}

static void blocking_all(void) {
  block(0);
  run_command();
}

static void blocking_urgent(void) {
  block(SIGURG);
  run_command();
}

static void *tell_in_thread(void *unused) {
  tell();
  return unused;
}

static void starts_in_every_way(void) {
  char *self = arguments[0], *list[] = {self, "tell", NULL};
  pthread_t thread;
  pid_t child;
  block(0);
  signal(SIGURG, SIG_IGN);
  tell();
  pthread_create(&thread, NULL, tell_in_thread, NULL);
  pthread_join(thread, NULL);
  for (int way = 0; way < 8; way++) {
    if (!fork()) {
      if (way == 0) tell(), exit(0);
      if (way == 1) execv(self, list);
      if (way == 2) execvp(self, list);
      if (way == 3) execl(self, self, "tell", NULL);
      if (way == 4) execle(self, self, "tell", "3", "4", "5", "6", "7", "8", NULL, environ);
      if (way == 5) execvpe(self, list, environ);
      if (way == 6) fexecve(open(self, O_RDONLY), list, environ);
#define TEN "0", "1", "2", "3", "4", "5", "6", "7", "8", "9"
      execlp("echo", "echo", TEN, TEN, TEN, TEN, NULL);
    }
    wait(NULL);
  }
  posix_spawn(&child, self, NULL, NULL, list, environ);
  wait(NULL);
  printf("%d ", execv("/absent", list));
  printf("%d\n", errno);
  tell();
}

static void waits_for_signals(void) {
  const sigset_t all = set_of(0), urgent = set_of(SIGURG);
  const struct timespec at_once = {0};
  struct signalfd_siginfo info;
  for (int wanted = 0; wanted <= SIGURG; wanted += SIGURG) {
    sigprocmask(SIG_SETMASK, wanted ? &urgent : &all, NULL);
    spin(50);
    printf("%d ", sigtimedwait(&all, NULL, &at_once));
    kill(getpid(), SIGURG);
    spin(50);
    printf("%d ", read(signalfd(-1, &all, SFD_NONBLOCK), &info, sizeof info) > 0 ? (int)info.ssi_signo : -1);
    printf("%d\n", sigtimedwait(&all, NULL, &at_once));
  }
}

static volatile int count;

static void count_one(int number) { count += number == SIGURG; }

// The child shares the parent's memory, and resets every action as Python's does.
static void keeps_handler_after_vfork(void) {
  signal(SIGURG, count_one);
  if (!vfork()) {
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    _exit(0);
  }
  raise(SIGURG);
  block(0);
  raise(SIGURG);
  printf("%d ", count);
  sigset_t none;
  sigemptyset(&none);
  sigsuspend(&none);
  printf("%d\n", count);
}

static void writes_to_closed_pipe(void) {
  int ends[2];
  if (pipe(ends) || close(ends[0])) abort();
  printf("%d\n", write(ends[1], "x", 1) < 0 && errno == EPIPE);
}

static void drops_root_for_shell(void) {
  if (setgid(54321) || setuid(54321)) abort();
  printf("%d\n", system("id -u"));
}

MAIN(CASE(tell), CASE(ignoring_all), CASE(blocking_all), CASE(blocking_urgent), CASE(starts_in_every_way),
     CASE(waits_for_signals), CASE(keeps_handler_after_vfork), CASE(writes_to_closed_pipe), CASE(drops_root_for_shell))
