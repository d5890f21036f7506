program aborts
  use mpi
  implicit none
  integer :: ierr
  call MPI_Init(ierr)
  call MPI_Abort(MPI_COMM_WORLD, 4, ierr)
end program aborts
