"""As mpi_calls.c, through mpi4py."""

import timeit
from array import array

from mpi4py import MPI

BATCHES, TURNS = 101, 10_000

NAMES = {"world": MPI.COMM_WORLD, "sent": array("d", [0]), "received": array("d", [0])}
CALLS = {"sendrecv": "world.Sendrecv(sent, 0, 0, received)", "allreduce": "world.Allreduce(sent, received)"}

for name, call in CALLS.items():
    least_s = min(timeit.repeat(call, globals=NAMES, repeat=BATCHES, number=TURNS))
    print(f"mpi4py_{name}_ps={least_s * 1e12 / TURNS:.0f}")
