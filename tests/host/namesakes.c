// A library whose own data and functions have the names of the C library's, and which tests for MPI by weak symbols.
double signal[64];
int syscall[4], getpid, mprotect, dl_iterate_phdr;

int splice(int left, int right) { return 10 * left + right; }
int pread(void) { return 7; }

int MPI_Allreduce(void *, void *, int, int, int, int) __attribute__((weak));
void GOMP_barrier(void) __attribute__((weak));

int total(void) {
  for (int index = 0; index < 64; index++) signal[index] = index;
  for (volatile long turn = 0; turn < 50000000; turn++) {}
  return (int)signal[9] + splice(100, 0) + pread() + (MPI_Allreduce || GOMP_barrier ? 100000 : 0);
}
