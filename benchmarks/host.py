"""Measures what `gpuscope record` adds to MPI programs, beside the plain run and `perf record`. Needs no GPU.

Needs mpicc, mpif90 and mpirun of one family, mpi4py and LAMMPS.
docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from measuring import WATCH, Figures, all_turns, compare, compare_rounds, measure, output_of

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parent / "workloads"
PERF = ["perf", "record", "-q", "-o", "perf.data", "-e", "cpu-clock", "-F", "100", "--call-graph", "dwarf"]
CALL_ROUNDS = 15
DETOUR_ROUNDS = 5


def record(options: argparse.Namespace, command: list[str]) -> Figures:
    shutil.rmtree("run", ignore_errors=True)
    return measure([str(options.gpuscope), "record", "-o", "run", "--", *command])


def whole_run(options: argparse.Namespace, program: list[str]) -> None:
    command = [*WATCH, "mpirun", "-n", str(options.ranks), *program]
    contenders = {"alone": lambda: measure(command), "gpuscope": lambda: record(options, command)}
    if options.perf:
        contenders["perf"] = lambda: measure([*PERF, *command])
    found = all_turns(options.rounds, contenders)
    for name in list(found)[1:]:
        target = "under 1.02" if name == "gpuscope" else "none"
        compare_rounds(f"run time, s, {name} to alone", found[name]["run_s"], found["alone"]["run_s"], target)
    compare("longest exit to report, s, to the limit", max(found["gpuscope"]["after_exit_s"]), 1, "under 1")


def jacobi(options: argparse.Namespace) -> None:
    output_of(["make", "-C", str(SOURCES), f"BUILD={Path.cwd()}", f"{Path.cwd()}/jacobi"])
    whole_run(options, ["./jacobi", str(500 * options.length)])


def lammps(options: argparse.Namespace) -> None:
    steps = str(100 * options.length)
    whole_run(options, ["lmp", "-in", str(SOURCES / "melt.lammps"), "-var", "steps", steps, "-log", "none"])


def calls(options: argparse.Namespace) -> None:
    output_of(["mpicc", "-O2", str(HERE / "mpi_calls.c"), "-o", "mpi_calls"])
    output_of(["mpif90", "-O2", str(HERE / "mpi_calls.f90"), "-o", "mpi_calls_f08"])
    for program in [["./mpi_calls"], ["./mpi_calls_f08"], [options.python, str(HERE / "mpi_calls.py")]]:
        calls_of(options, ["mpirun", "-n", "1", *program])


def calls_of(options: argparse.Namespace, command: list[str]) -> None:
    found = all_turns(
        CALL_ROUNDS, {"alone": lambda: measure(command), "gpuscope": lambda: record(options, command)}
    )
    for name in [name for name in found["alone"] if name.endswith("_ps")]:
        ours_ns, alone_ns = (min(found[who][name]) / 1000 for who in ["gpuscope", "alone"])
        what = f"ns a call, {name.removesuffix('_ps')}, {ours_ns - alone_ns:.0f} added"
        compare(what, ours_ns, alone_ns, "under 150 ns added")


def detours(options: argparse.Namespace) -> None:
    output_of(["mpicc", "-O2", str(HERE / "detours.c"), "-o", "detours"])
    command = ["mpirun", "-n", str(options.ranks), "./detours"]
    contenders = {
        "alone": lambda: measure(command),
        "gpuscope": lambda: record(options, command),
        "perf": lambda: measure([*PERF, *command]),
    }
    found = all_turns(DETOUR_ROUNDS, contenders)
    alone, ours, peer = (min(found[name]["lost_ppm"]) / 1e4 for name in contenders)
    compare("% of the time that is taken from the ranks, beside perf", ours - alone, peer - alone, "none")


def main() -> None:
    parts = {part.__name__: part for part in [jacobi, lammps, calls, detours]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--gpuscope", type=os.path.abspath, default=HERE.parent / "target/release/gpuscope")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--length", type=int, default=1, help="multiplies the steps of each program")
    parser.add_argument("--python", default="/usr/bin/python3", help="one that has mpi4py")
    parser.add_argument("--perf", action="store_true", help="run perf record too")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    os.environ.update(OMP_NUM_THREADS="1", OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    print(f"{len(os.sched_getaffinity(0))} cores; {output_of(['mpirun', '--version']).splitlines()[0]}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in options.parts or parts:
            print(f"\n{name}")
            parts[name](options)


if __name__ == "__main__":
    main()
