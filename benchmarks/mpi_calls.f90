! As mpi_calls.c, through mpi_f08, the binding with the most frames above the library.
program mpi_calls
  use mpi_f08
  implicit none
  integer, parameter :: batches = 21, turns = 50000
  real(8) :: sent = 0, received, start_s, least_s(2) = huge(1d0)
  integer :: batch, turn

  call MPI_Init()
  do batch = 1, batches
    start_s = MPI_Wtime()
    do turn = 1, turns
      call MPI_Sendrecv(sent, 1, MPI_REAL8, 0, 0, received, 1, MPI_REAL8, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    end do
    least_s(1) = min(least_s(1), MPI_Wtime() - start_s)
    start_s = MPI_Wtime()
    do turn = 1, turns
      call MPI_Allreduce(sent, received, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
    end do
    least_s(2) = min(least_s(2), MPI_Wtime() - start_s)
  end do
  print '(a, i0, a, i0)', 'f08_sendrecv_ps=', nint(least_s(1) * 1d12 / turns), &
    ' f08_allreduce_ps=', nint(least_s(2) * 1d12 / turns)
  call MPI_Finalize()
end program
