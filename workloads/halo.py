"""Heat on a ring of ranks, with mpi4py. Each rank's edges go through the host to its neighbours.

usage: mpirun -n 2 python3 halo.py [cupy|numpy]
"""

import importlib
import sys

import numpy
from mpi4py import MPI

STEPS, SIDE = 200, 1024


def main() -> None:
    arrays = importlib.import_module(sys.argv[1] if len(sys.argv) > 1 else "cupy")
    on_host = getattr(arrays, "asnumpy", numpy.asarray)
    world = MPI.COMM_WORLD
    above, below = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    heat, edge = arrays.full((SIDE + 2, SIDE), world.rank + 1.0), numpy.empty(SIDE)
    for _ in range(STEPS):
        for own_row, ghost_row, receiver, sender in [(1, -1, above, below), (-2, 0, below, above)]:
            world.Sendrecv(on_host(heat[own_row]), receiver, recvbuf=edge, source=sender)
            heat[ghost_row] = arrays.asarray(edge)
        heat[1:-1] = (heat[:-2] + heat[1:-1] + heat[2:]) / 3
    total = world.allreduce(float(heat[1:-1].mean()))
    if world.rank == 0:
        print(f"total={total:.6f}")


if __name__ == "__main__":
    main()
