"""A program with a profiler of its own. It prints what that profiler saw, which must not depend on gpuscope.

usage: own_profiler.py torch|schedule|jax|late_torch
"""

import ctypes
import gzip
import json
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

GPU_CATEGORIES = {"kernel", "gpu_memcpy", "gpu_memset"}


def describe_torch_trace(profile: Any) -> None:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    work = [event for event in events if event.get("cat") in GPU_CATEGORIES]
    calls = [event for event in events if event.get("cat") in {"cuda_runtime", "cuda_driver"}]
    launches = {event["args"]["correlation"]: event for event in calls}
    operators = {event["tid"] for event in events if event.get("cat") == "cpu_op"}
    pairs = [(launches.get(event["args"]["correlation"]), event) for event in work]
    summary = {
        "work": Counter(event["name"] for event in work),
        "calls": Counter(event["name"] for event in calls),
        "after_their_launch": sum(bool(call and 0 < event["ts"] - call["ts"] < 1e6) for call, event in pairs),
        "on_operators_threads": sum(event["tid"] in operators for event in calls),
    }
    print(json.dumps(summary, sort_keys=True))
    print(f"GPU time: {sum(event['dur'] for event in work):.0f} us", file=sys.stderr)


def with_torch(is_scheduled: bool) -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 8)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    marker, graph = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        marker.cos_().sin_()

    def step() -> None:
        model(torch.ones(4096, 1024).cuda()).square().mean().backward()
        optimizer.step()
        graph.replay()

    def mark() -> None:
        """Seven kernels that occur nowhere else. The GPU is left busy."""
        for _ in range(7):
            marker.erfc_()
        torch.cuda._sleep(100_000_000)

    step()
    mark()
    if is_scheduled:
        schedule = torch.profiler.schedule(wait=2, warmup=1, active=3, repeat=2)
        with torch.profiler.profile(schedule=schedule, on_trace_ready=describe_torch_trace) as profile:
            for _ in range(13):
                step()
                torch.cuda.synchronize()
                profile.step()
    else:
        for _ in range(2):
            with torch.profiler.profile(record_shapes=True) as profile:
                step()
                helper = threading.Thread(target=marker.tan_)
                helper.start()
                helper.join()
            describe_torch_trace(profile)
    mark()
    graph.replay()
    torch.cuda.synchronize()


def with_jax() -> None:
    import jax
    import jax.numpy as jnp

    values = jnp.ones((2048, 2048))
    step, mark = jax.jit(lambda x: jnp.tanh(x @ x).sum()), jax.jit(lambda x: jnp.cos(x))
    step(values).block_until_ready()
    for _ in range(2):
        mark(values).block_until_ready()
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                for _ in range(5):
                    step(values).block_until_ready()
            events = json.loads(gzip.decompress(next(Path(folder).rglob("*.trace.json.gz")).read_bytes()))
        kernels = [event for event in events["traceEvents"] if "kernel_details" in event.get("args", {})]
        print(sorted(Counter(event["args"].get("hlo_module") for event in kernels).items(), key=str))
    mark(values).block_until_ready()


if __name__ == "__main__":
    if sys.argv[1] == "late_torch":
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    with_jax() if sys.argv[1] == "jax" else with_torch(sys.argv[1] == "schedule")
    if sys.argv[1] == "late_torch":
        # With the driver loaded first, PyTorch's profiler aborts in its exit handlers, without gpuscope too.
        sys.stdout.flush()
        time.sleep(0.3)
        os._exit(0)
