"""Measures the default report of generated jobs, beside the same report from their events. Needs no GPU.

Run `cargo build --release --workspace --examples --bins` first. It takes 4 GB of disk.
docs/performance.md has the method and the results.
"""

import argparse
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from measuring import WATCH, Figures, compare, measure, output_of, take_turns

ROOT = Path(__file__).resolve().parent.parent


def report(gpuscope: str, run: Path) -> Figures:
    found = measure([*WATCH, gpuscope, "report", str(run)])
    return {"run_s": found["run_s"], "peak_mb": found["peak_mb"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=os.path.abspath, default=ROOT / "target/release")
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--kernels", type=int, default=2000, help="of each rank; each has its launch call")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    gpuscope = f"{options.build}/gpuscope"
    sizes = {
        "quarter": (options.ranks // 4, options.kernels),
        "whole": (options.ranks, options.kernels),
        "tenfold": (options.ranks, options.kernels * 10),
    }
    with tempfile.TemporaryDirectory() as scratch:
        runs = {name: Path(scratch, name) for name in sizes}
        for name, (ranks, kernels) in sizes.items():
            words = [str(runs[name]), str(ranks * kernels), "host", str(ranks)]
            output_of([f"{options.build}/examples/many_kernels", *words])
            output_of([gpuscope, "summarise", str(runs[name])])
            files = sum(path.is_file() for path in runs[name].rglob("*"))
            print(f"{name}: {ranks} ranks of {2 * kernels} events, in {files / ranks:.1f} files each")
        found = take_turns(
            options.rounds, {name: partial(report, gpuscope, run) for name, run in runs.items()}
        )
        shutil.rmtree(runs["tenfold"] / "summaries")
        of_events = report(gpuscope, runs["tenfold"])
    compare("four times the ranks, s", found["whole"]["run_s"], found["quarter"]["run_s"], "at most 4")
    compare("ten times the events, s", found["tenfold"]["run_s"], found["whole"]["run_s"], "near 1")
    compare("those, beside reading them, s", found["tenfold"]["run_s"], of_events["run_s"], "none")
    compare("peak memory, MB, to the limit", found["tenfold"]["peak_mb"], 1000, "under 1")


if __name__ == "__main__":
    main()
