"""`query` beside nvidia-smi, and `top` beside nvitop. Needs a GPU and PyTorch."""

import argparse
import contextlib
import fcntl
import os
import pty
import shlex
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from measuring import Figures, compare, measure, take_turns

STEADY = Path(__file__).resolve().parents[1] / "workloads" / "steady.py"
ROWS, COLUMNS = 40, 120
WARM_UP_S = 3
USUAL_INTERVAL_S, SHORT_INTERVAL_S = 2, 0.25
QUERIES = {
    "usual fields": "--query-gpu=index,name,memory.used,utilization.gpu,temperature.gpu,power.draw",
    "processes": "--query-compute-apps=pid,process_name,used_memory",
}


@contextlib.contextmanager
def on_terminal(command: Sequence[str]) -> Iterator[int]:
    """Runs the command on a terminal of its own, and gives its pid."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    environment = os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment, start_new_session=True)
    os.close(theirs)

    def drain() -> None:
        with contextlib.suppress(OSError):
            while os.read(ours, 1 << 16):
                pass

    reader = threading.Thread(target=drain)
    reader.start()
    try:
        time.sleep(WARM_UP_S)
        yield process.pid
        if process.poll() is not None:
            sys.exit(f"{shlex.join(command)} ended early")
    finally:
        process.kill()
        process.wait()
        reader.join()
        os.close(ours)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


class Job:
    def __init__(self, load: str) -> None:
        command = [sys.executable, str(STEADY), load]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.answer()

    def answer(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()) or sys.exit("the job failed")

    def step_ns(self, seconds: float) -> int:
        print(seconds, file=self.process.stdin, flush=True)
        return int(self.answer().partition("=")[2])

    def close(self) -> None:
        self.process.communicate()


def queries(gpuscope: str, rounds: int) -> None:
    def wall_ms(command: Sequence[str]) -> Figures:
        return {"wall_ms": statistics.median(1e3 * measure(command)["wall_s"] for _ in range(9))}

    for name, flag in QUERIES.items():
        programs = {"gpuscope": [gpuscope, "query"], "nvidia-smi": ["nvidia-smi"]}
        found = take_turns(
            rounds, {who: partial(wall_ms, [*start, flag, "--format=csv"]) for who, start in programs.items()}
        )
        compare(
            f"query of {name}, ms", found["gpuscope"]["wall_ms"], found["nvidia-smi"]["wall_ms"], "at most 1"
        )


def footprints(job: Job, screens: dict[str, list[str]], seconds: float) -> None:
    def footprint(command: Sequence[str]) -> Figures:
        with on_terminal(command) as pid:
            before_s, start_s = cpu_seconds(pid), time.monotonic()
            job.step_ns(seconds)
            core_pct = 100 * (cpu_seconds(pid) - before_s) / (time.monotonic() - start_s)
            return {"core_pct": core_pct, "resident_mb": resident_mb(pid)}

    found = take_turns(1, {name: partial(footprint, command) for name, command in screens.items()})
    print(f"top uses {found['top']['core_pct']:.2f}% of a core (target: under 1%)")
    if "nvitop" in found:
        compare("top, % of a core", found["top"]["core_pct"], found["nvitop"]["core_pct"], "none")
        compare("top, resident MB", found["top"]["resident_mb"], found["nvitop"]["resident_mb"], "under 1")


def slowdown(job: Job, load: str, top: Sequence[str], rounds: int) -> None:
    """Stops and continues one `top`, so that each watched stretch lies between two that are not.

    It reads more often than usual, which lifts its effect out of the job's own noise.
    """
    with on_terminal([*top, "--interval", f"{1000 * SHORT_INTERVAL_S:.0f}ms"]) as pid:

        def stretch(is_watched: bool) -> int:
            os.kill(pid, signal.SIGCONT if is_watched else signal.SIGSTOP)
            return job.step_ns(SHORT_INTERVAL_S)

        steps_ns = [stretch(turn % 2 == 1) for turn in range(2 * rounds + 1)]
    alone, watched = steps_ns[::2], steps_ns[1::2]
    changes = [100 * (2 * ns / (alone[turn] + alone[turn + 1]) - 1) for turn, ns in enumerate(watched)]
    error = statistics.stdev(changes) / len(changes) ** 0.5
    mean, share = statistics.mean(changes), SHORT_INTERVAL_S / USUAL_INTERVAL_S
    print(f"every {SHORT_INTERVAL_S} s, top slows {load} by {mean:+.2f}%, standard error {error:.2f}")
    print(
        f"  so every {USUAL_INTERVAL_S} s by {mean * share:+.2f}% +- {error * share:.2f} (target: under 0.5%)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuscope", default="target/release/gpuscope")
    parser.add_argument("--nvitop", default="nvitop", help="its command, such as 'python3 -m nvitop'")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=20, help="how long each screen is measured")
    arguments = parser.parse_args()
    screens = {"top": [arguments.gpuscope, "top"], "nvitop": [*shlex.split(arguments.nvitop), "--monitor"]}
    if not shutil.which(screens["nvitop"][0]):
        print("skipped: nvitop is not installed")
        del screens["nvitop"]
    for load in ["products", "launches"]:
        with contextlib.closing(Job(load)) as job:
            if load == "products":
                queries(arguments.gpuscope, arguments.rounds)
                footprints(job, screens, arguments.seconds)
            slowdown(job, load, screens["top"], 8 * arguments.rounds)


if __name__ == "__main__":
    main()
