/* Rank 1 of 2 goes wrong in the way that the argument names. */
#include <assert.h>
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, token = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *slip = rank == 1 ? argv[1] : "";
    if (!strcmp(slip, "handled")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (!strcmp(slip, "handled") || !strcmp(slip, "send")) MPI_Send(&token, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    if (!strcmp(slip, "return")) return 0;
    assert(strcmp(slip, "assert"));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
