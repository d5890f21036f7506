// Processes to look at from outside. usage: patient MODE
// Each prints "ready", goes on until its input ends, and then prints "unharmed" if nothing disturbed it.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static volatile sig_atomic_t signal_count;
static volatile long sink;

static void require(int is_met, const char *what) {
  if (is_met) return;
  perror(what);
  exit(1);
}

static void ready(void) { require(write(1, "ready\n", 6) == 6, "write"); }

static int input_has_ended(int timeout_ms) { return poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, timeout_ms) > 0; }

KEPT static void await_end(void) {
  while (!input_has_ended(-1)) {}
}

static void reap(pid_t child) {
  int status = -1;
  require(waitpid(child, &status, 0) == child && status == 0, "child");
}

// A stop of any kind makes this call fail.
KEPT static void in_epoll(int timeout_ms) {
  struct epoll_event event = {.events = EPOLLIN};
  const int queue = epoll_create1(0);
  epoll_ctl(queue, EPOLL_CTL_ADD, 0, &event);
  ready();
  for (int count = 0; count == 0;) {
    for (int step = 0; step < 30000 * (timeout_ms > 0); step++) sink++;
    count = epoll_wait(queue, &event, 1, timeout_ms);
    require(count >= 0, "epoll_wait");
  }
}

// A stop would cut this write short.
KEPT static void in_long_write(void) {
  static char bytes[1 << 20];
  int ends[2];
  require(pipe(ends) == 0, "pipe");
  const pid_t reader = fork();
  if (reader == 0) {
    close(ends[1]);
    poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, -1);
    ready();
    await_end();
    while (read(ends[0], bytes, sizeof bytes) > 0) {}
    _exit(0);
  }
  require(write(ends[1], bytes, sizeof bytes) == sizeof bytes, "a short write");
  close(ends[1]);
  reap(reader);
}

static int hold_parent(void *unused) {
  (void)unused;
  ready();
  await_end();
  return 0;
}

// No signal but SIGKILL reaches the parent of such a child.
KEPT static void in_kernel(void) {
  static char stack[1 << 16] __attribute__((aligned(16)));
  reap(clone(hold_parent, stack + sizeof stack, CLONE_VFORK | SIGCHLD, NULL));
}

static void count_signal(int number) { signal_count += number == SIGRTMIN; }

// Real-time signals queue, so each one that is sent must arrive.
KEPT static void under_signals(void) {
  signal(SIGRTMIN, count_signal);
  ready();
  for (int sent = 1; !input_has_ended(0); sent++) {
    raise(SIGRTMIN);
    require(signal_count == sent, "a lost signal");
  }
}

KEPT static void spin_for_ever(void) {
  for (;;) {}
}

KEPT static void *worker(void *unused) {
  spin_for_ever();
  return unused;
}

static void with_worker(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, worker, NULL);
  pthread_setname_np(thread, "odd\033[2Jname");
  ready();
  await_end();
}

// Its two children are traced by it. One runs, and one sleeps.
static void tracing(void) {
  for (int rank = 0; rank < 2; rank++) {
    const pid_t child = fork();
    if (child == 0) {
      rank ? await_end() : spin_for_ever();
      _exit(0);
    }
    require(child > 0 && ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_EXITKILL) == 0, "ptrace");
  }
  ready();
  await_end();
}

// It leaves its port in the file `port`.
static void listening(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  require(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0, "listen");
  getsockname(listener, (struct sockaddr *)&address, &size);
  FILE *file = fopen("port", "w");
  require(file && fprintf(file, "%d", ntohs(address.sin_port)) > 0 && fclose(file) == 0, "port");
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "sleep";
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (!strcmp(mode, "epoll")) {
    in_epoll(-1);
  } else if (!strcmp(mode, "short-epolls")) {
    in_epoll(1);
  } else if (!strcmp(mode, "write")) {
    in_long_write();
  } else if (!strcmp(mode, "kernel")) {
    in_kernel();
  } else if (!strcmp(mode, "signals")) {
    under_signals();
  } else if (!strcmp(mode, "threads")) {
    with_worker();
  } else if (!strcmp(mode, "tracer")) {
    tracing();
  } else {
    if (!strcmp(mode, "guarded")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(mode, "nobody")) require(setuid(65534) == 0, "setuid");
    if (!strcmp(mode, "listen")) listening();
    ready();
    await_end();
  }
  puts("unharmed");
  return 0;
}
