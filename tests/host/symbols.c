// What a program finds by name, and how it loads libraries. usage: symbols CASE [LIBRARY]
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <malloc.h>
#include <unistd.h>
#include "cases.h"

static void looks_up(void) {
  const char *names[] = {"MPI_Init", "PMPI_Send", "GOMP_parallel", "ompt_start_tool", "__asan_default_options",
                         "InitializeInjection", "InitializeInjectionNvtx2", "cuptiSubscribe", "read"};
  for (size_t index = 0; index < sizeof names / sizeof *names; index++)
    printf("%s %d\n", names[index], dlsym(RTLD_DEFAULT, names[index]) != NULL);
  void *libc = dlopen("libc.so.6", RTLD_NOW);
  printf("%d %d\n", dlsym(libc, "read") == (void *)read, dlsym(RTLD_NEXT, "write") == (void *)write);
}

static void load(int flags) {
  for (int turn = 0; turn < 3; turn++) {
    void *library = dlopen(arguments[2], flags);
    if (!library) exit(puts(dlerror()));
    printf("%d\n", ((int (*)(void))dlsym(library, "total"))());
    dlclose(library);
  }
}

static void loads(void) { load(RTLD_LAZY | RTLD_DEEPBIND); }

static void loads_apart(void) { printf("%d\n", dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW) != NULL); }

static void measures_heap(void) {
  spin(30);
  printf("%zu\n", mallinfo2().uordblks);
}

MAIN(CASE(looks_up), CASE(loads), CASE(loads_apart), CASE(measures_heap))
