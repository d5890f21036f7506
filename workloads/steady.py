"""A steady load to watch. usage: steady.py products|launches [SECONDS...]

It runs for each time given, or else for each that it reads from stdin, and prints the time of a step.
"""

import sys
import time

import torch

SIDE = {"products": 8192, "launches": 64}[sys.argv[1]]
LAUNCHES = {"products": 10, "launches": 200}[sys.argv[1]]

left, right, product = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(3))


def step() -> None:
    for _ in range(LAUNCHES):
        torch.mm(left, right, out=product)
    torch.cuda.synchronize()


step()
print("ready", flush=True)
for seconds in sys.argv[2:] or sys.stdin:
    start_ns, steps = time.monotonic_ns(), 0
    while time.monotonic_ns() - start_ns < float(seconds) * 1e9:
        step()
        steps += 1
    print(f"step_ns={(time.monotonic_ns() - start_ns) // steps}", flush=True)
