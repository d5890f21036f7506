// Another preloaded tool, as Darshan is one: it wraps a file call and an MPI call, and says what it saw at the end.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int syncs, barriers;

int fsync(int file) {
  syncs++;
  return ((int (*)(int))dlsym(RTLD_NEXT, "fsync"))(file);
}

int MPI_Barrier(MPI_Comm among) {
  barriers++;
  return PMPI_Barrier(among);
}

__attribute__((destructor)) static void tell(void) {
  if (syncs + barriers > 0) printf("tool saw %d %d\n", syncs, barriers);
}
