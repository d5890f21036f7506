// Prints what the cheapest MPI calls cost, in picoseconds. One rank talks to itself, so that no other core is involved.
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 21, TURNS = 50000 };

static double out, in;

static void send_receive(void) {
  MPI_Sendrecv(&out, 1, MPI_DOUBLE, 0, 0, &in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void nonblocking(void) {
  MPI_Request requests[2];
  MPI_Irecv(&in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(&out, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void collective(void) { MPI_Allreduce(&out, &in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static double ps_a_call(void (*turn)(void), int calls, int turns) {
  const double start_s = MPI_Wtime();
  for (int count = 0; count < turns; count++) turn();
  return (MPI_Wtime() - start_s) * 1e12 / turns / calls;
}

// The quickest batch, because the machine's other work only ever adds.
static void report(const char *name, void (*turn)(void), int calls) {
  double least_ps = ps_a_call(turn, calls, TURNS);
  for (int batch = 1; batch < BATCHES; batch++) {
    const double ps = ps_a_call(turn, calls, TURNS);
    if (ps < least_ps) least_ps = ps;
  }
  printf("%s_ps=%.0f\n", name, least_ps);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  send_receive();
  // These are within the first 100,000 calls, each of which gets a row.
  printf("sendrecv_with_row_ps=%.0f\n", ps_a_call(send_receive, 1, 99000));
  report("sendrecv", send_receive, 1);
  report("nonblocking", nonblocking, 3);
  report("allreduce", collective, 1);
  return MPI_Finalize();
}
