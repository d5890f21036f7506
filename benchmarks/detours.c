// Prints how much of five seconds the ranks lose to interruptions, in millionths and summed over the ranks. That is
// what ranks in lockstep lose together, and far less noisy than a run time.
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static const double RUN_S = 5, LEAST_DETOUR_S = 1e-6;

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  int rank;
  double lost_s = 0, all_lost_s;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (double last_s = now_s(), end_s = last_s + RUN_S; last_s < end_s;) {
    const double time_s = now_s();
    if (time_s - last_s > LEAST_DETOUR_S) lost_s += time_s - last_s;
    last_s = time_s;
  }
  MPI_Reduce(&lost_s, &all_lost_s, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("lost_ppm=%.0f\n", all_lost_s / RUN_S * 1e6);
  return MPI_Finalize();
}
