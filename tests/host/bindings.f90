! Through each of Fortran's three bindings, rank 0 sends 40 bytes to rank 1, and both reduce 8 in place.
module exchanges
  implicit none
contains
  subroutine with_header(rank)
    include 'mpif.h'
    integer :: rank, values(10), ierr
    values = 1
    if (rank == 0) call MPI_Send(values, 10, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, ierr)
    if (rank == 1) call MPI_Recv(values, 10, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierr)
    call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
    if (values(1) /= 2) error stop
  end subroutine

  subroutine with_module(rank)
    use mpi
    integer :: rank, values(10), request, ierr
    values = 1
    if (rank == 0) call MPI_Isend(values, 10, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, request, ierr)
    if (rank == 1) call MPI_Irecv(values, 10, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, request, ierr)
    call MPI_Wait(request, MPI_STATUS_IGNORE, ierr)
    call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
    if (values(1) /= 2) error stop
  end subroutine

  subroutine with_f08(rank)
    use mpi_f08
    integer :: rank, values(10)
    values = 1
    if (rank == 0) call MPI_Send(values, 10, MPI_INTEGER, 1, 0, MPI_COMM_WORLD)
    if (rank == 1) call MPI_Recv(values, 10, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    if (values(1) /= 2) error stop
  end subroutine
end module

program bindings
  use mpi_f08
  use exchanges
  integer :: rank
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call with_header(rank)
  call with_module(rank)
  call with_f08(rank)
  call MPI_Finalize()
end program
