"""Lets running copies of `train.py` take short turns, so that a machine's drift hits all of them alike."""

import contextlib
import random
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

STEPS_A_TURN = 10
POLL_S = 1


class Runner:
    def __init__(self, name: str, command: Sequence[str], path: Path) -> None:
        self.name = name
        self.server = socket.create_server(str(path), family=socket.AF_UNIX)
        self.server.settimeout(POLL_S)
        self.process = subprocess.Popen([*command, "--turns", str(path)], stdout=subprocess.DEVNULL)

    def await_warm_up(self) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(TimeoutError):
                self.link = self.server.accept()[0].makefile("rw")
                return
        sys.exit(f"{self.name} ended before its first turn")

    def step_us(self) -> float:
        print(STEPS_A_TURN, file=self.link, flush=True)
        return float(self.link.readline())


def step_times_us(
    commands: Sequence[tuple[str, Sequence[str]]], rounds: int, scratch: Path
) -> dict[str, list[list[float]]]:
    """For each name, the time of a step in each turn of each of its commands."""
    runners = [Runner(*named, scratch / f"turns-{place}") for place, named in enumerate(commands)]
    for runner in runners:
        runner.await_warm_up()
    times_us: dict[Runner, list[float]] = {runner: [] for runner in runners}
    order = random.Random(0)
    for _ in range(rounds):
        for runner in order.sample(runners, len(runners)):
            times_us[runner].append(runner.step_us())
    by_name = defaultdict(list)
    for runner in runners:
        runner.link.close()
        by_name[runner.name].append(times_us[runner])
    for runner in runners:
        runner.process.wait()
    return by_name
