"""Measures `gpuscope debug` beside mpirun with bare gdb, and beside mdb. Needs no GPU.

Needs Open MPI, gdb, `pip install mdb-debugger pexpect`, and
`cargo build --release --workspace --examples --bins`. docs/performance.md has the method and the results.
"""

import argparse
import contextlib
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pexpect
from measuring import Figures, compare, output_of, take_turns

ROOT = Path(__file__).resolve().parent.parent
PRINTS = 20
TIMEOUT_S = 180


@contextlib.contextmanager
def terminal(*command: str) -> Iterator["pexpect.spawn[str]"]:
    child = pexpect.spawn(command[0], list(command[1:]), encoding="utf-8", timeout=TIMEOUT_S)
    child.delaybeforesend = None
    try:
        yield child
        child.expect(pexpect.EOF)
    finally:
        child.close(force=True)


def print_ms(shell: "pexpect.spawn[str]", command: str, answer: str, prompt: str) -> float:
    """From the key to the next prompt."""
    times_ms = []
    for _ in range(PRINTS):
        start_s = time.monotonic()
        shell.sendline(command)
        shell.expect_exact(answer)
        shell.expect_exact(prompt)
        times_ms.append((time.monotonic() - start_s) * 1000)
    return statistics.median(times_ms)


def private_mib(*words: str) -> float:
    """The median over the processes in this folder whose first arguments have these words in a row."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            start = " ".join((process / "cmdline").read_text().split("\0")[1:3])
            if " ".join(words) in start and (process / "cwd").resolve() == Path.cwd():
                lines = (process / "smaps_rollup").read_text().splitlines()
                found.append(sum(int(line.split()[1]) for line in lines if line.startswith("Private")) / 1024)
    return statistics.median(found)


def bare_gdb(ranks: int) -> Figures:
    """Until the last rank stands at `main`."""
    start_s = time.monotonic()
    wait = "shell echo stands; until [ -e done ]; do sleep 1; done"
    gdb = ["gdb", "-q", "-batch", "-ex", "start", "-ex", wait, "./ranks"]
    Path("done").unlink(missing_ok=True)
    with terminal("mpirun", "-n", str(ranks), *gdb) as job:
        for _ in range(ranks):
            job.expect_exact("stands")
        prompt_s = time.monotonic() - start_s
        Path("done").touch()
    return {"prompt_s": prompt_s}


def ours(gpuscope: str, ranks: int, flags: list[str], answer: str) -> Figures:
    start_s, prompt = time.monotonic(), f"(gpuscope 0-{ranks - 1}) "
    with terminal(gpuscope, "debug", "-n", str(ranks), *flags, "--", "./ranks") as shell:
        shell.expect_exact(prompt)
        figures = {"prompt_s": time.monotonic() - start_s}
        figures["print_ms"] = print_ms(shell, "print argc", answer, prompt)
        if not flags:
            figures["private_mib"] = private_mib("debug", "rank")
        shell.sendline("quit")
    return figures


def mdb(ranks: int) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["-h", "localhost", "-p", str(free.getsockname()[1])]
    start_s, prompt = time.monotonic(), f"(mdb 0-{ranks - 1}) "
    with terminal("mdb", "launch", "-n", str(ranks), "-t", "./ranks", *place) as job:
        job.expect_exact("all debug clients connected")
        with terminal("mdb", "attach", *place) as shell:
            shell.expect_exact(prompt)
            figures = {"prompt_s": time.monotonic() - start_s}
            figures["print_ms"] = print_ms(shell, "command print argc", " = 1", prompt)
            figures["private_mib"] = private_mib("wrapper")
            shell.sendline("quit")
    return figures


def real(gpuscope: str, ranks: int, rounds: int) -> None:
    found = take_turns(
        rounds,
        {
            "gdb": lambda: bare_gdb(ranks),
            "gpuscope": lambda: ours(gpuscope, ranks, [], " = 1"),
            "mdb": lambda: mdb(ranks),
        },
    )
    for what, peer, target in [
        ("prompt_s", "gdb", "under 1.25"),
        ("prompt_s", "mdb", "none"),
        ("print_ms", "mdb", "under 0.1"),
        ("private_mib", "mdb", "under 5 MiB"),
    ]:
        compare(f"{ranks} ranks, {what}, beside {peer}", found["gpuscope"][what], found[peer][what], target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=os.path.abspath, default=ROOT / "target/release")
    parser.add_argument("--ranks", type=int, nargs="*", default=[8, 32])
    parser.add_argument("--simulated", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    gpuscope = f"{options.build}/gpuscope"
    settings = ["ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update({f"OMPI_{name}": "1" for name in settings}, HOME=scratch, TERM="xterm")
        output_of(["make", "-C", str(ROOT / "workloads"), f"BUILD={scratch}", f"{scratch}/ranks"])
        for ranks in options.ranks:
            real(gpuscope, ranks, options.rounds)
        flags = ["--launcher", f"{options.build}/examples/simulated_ranks"]
        found = ours(gpuscope, options.simulated, flags, "error = 1}")
        compare(
            f"{options.simulated} simulated ranks, print_ms, to the limit", found["print_ms"], 200, "under 1"
        )


if __name__ == "__main__":
    main()
