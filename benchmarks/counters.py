"""Measures `gpuscope profile` beside Nsight Compute on one GPU, and checks what it finds.

Needs nvcc, ncu and PyTorch. docs/performance.md has the results. The exit status is 1 if a check fails.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measuring import Figures, compare, measure, output_of, take_turns

SOURCES = Path(__file__).resolve().parents[1] / "workloads"
NCU = ["ncu", "--clock-control", "none"]
DURATION = "gpu__time_duration.sum"
SPEED_OF_LIGHT = ["sm", "gpu__compute_memory", "lts", "gpu__dram"]
COUNTS = [
    "smsp__inst_executed.sum",
    *(
        f"l1tex__t_{what}_pipe_lsu_mem_global_op_{way}.sum"
        for what in ["requests", "sectors"]
        for way in ["ld", "st"]
    ),
    *(f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{way}.sum" for way in ["ld", "st"]),
]
PLANTED = {
    "kernels": {
        "strided_read": "uncoalesced_access",
        "bank_conflicts": "bank_conflicts",
        "sweep": "small_grid",
    },
    "slips": {"spill": "register_spills", "diverge": "divergence", "promote": "unintended_fp64"},
}
LEAST_TIMED_NS = 100_000
# L1 counts an access again when it retries it, so some counts vary between two runs of either tool.
MOST_JITTER = 0.001

Rows = list[dict[str, Any]]


def stem(name: str) -> str:
    return name.removeprefix("void ").split("(")[0].split("<")[0]


class Bench:
    def __init__(self, gpuscope: str, folder: Path, programs: Path) -> None:
        self.gpuscope, self.folder, self.programs = gpuscope, folder, programs
        self.failures: list[str] = []

    def profile(self, run: str, flags: list[str], command: list[str]) -> Figures:
        return measure(
            [self.gpuscope, "profile", "--force", "-o", str(self.folder / run), *flags, "--", *command]
        )

    def rows(self, *arguments: str) -> Rows:
        rows: Rows = json.loads(output_of([self.gpuscope, *arguments, "--format", "json"]))
        return rows

    def table(self, run: str, name: str) -> Rows:
        return self.rows("report", str(self.folder / run), "--table", name)

    def metrics(self, run: str) -> dict[str, dict[str, float]]:
        found: dict[str, dict[str, float]] = defaultdict(dict)
        for row in self.table(run, "metrics"):
            found[stem(row["name"])][row["metric"]] = row["value"]
        return found

    def check(self, words: str, holds: bool) -> None:
        print(f"{words}: {'yes' if holds else 'NO'}", flush=True)
        if not holds:
            self.failures.append(words)


def beside_ncu(bench: Bench, rounds: int) -> None:
    command, report = [str(bench.programs / "kernels")], str(bench.folder / "ncu.ncu-rep")
    found = take_turns(
        rounds,
        {
            "gpuscope": lambda: bench.profile("kernels", ["--set", "full"], command),
            "ncu": lambda: measure([*NCU, "--set", "full", "-f", "-o", report, *command]),
        },
    )
    ours_s, ncu_s = (found[name]["wall_s"] for name in ["gpuscope", "ncu"])
    compare("s for --set full, to ncu", ours_s, ncu_s, "at most 1/2")
    raw = output_of(["ncu", "-i", report, "--csv", "--page", "raw", "--print-units", "base"])
    (bench.folder / "ncu.csv").write_text(raw)
    Path(report).unlink()
    ours, theirs = bench.metrics("kernels"), bench.metrics("ncu.csv")

    def pairs(names: list[str]) -> list[tuple[float, float]]:
        return [(ours[kernel][name], theirs[kernel][name]) for kernel in theirs for name in names]

    for name in COUNTS:
        unequal = [(one, other) for one, other in pairs([name]) if one != other]
        is_close = all(abs(one - other) <= other * MOST_JITTER for one, other in unequal)
        bench.check(f"{name} equals ncu's{f', but for {unequal}' if unequal else ''}", is_close)
    worst_pct = max(abs(one / other - 1) * 100 for one, other in pairs([DURATION]) if other > LEAST_TIMED_NS)
    bench.check(f"durations over 100 us are within 3% (at worst {worst_pct:.1f}%)", worst_pct <= 3)
    names = [
        f"{unit}{'_' if '__' in unit else '__'}throughput.avg.pct_of_peak_sustained_elapsed"
        for unit in SPEED_OF_LIGHT
    ]
    worst = max(abs(one - other) for one, other in pairs(names))
    bench.check(f"the speed of light is within 3 points (at worst {worst:.1f})", worst <= 3)
    l1_pairs = zip(
        pairs(["l1tex__throughput.avg.pct_of_peak_sustained_active"]), pairs([DURATION]), strict=True
    )
    for (one, other), (_, duration_ns) in l1_pairs:
        print(f"L1 of a kernel of {duration_ns / 1e3:.0f} us: {one:.1f}% against {other:.1f}%")


def faults(bench: Bench, _rounds: int) -> None:
    for program, fix in [("kernels", "collapsed"), ("slips", "fixed")]:
        runs = [program, f"{program}-{fix}"]
        for run, arguments in zip(runs, [[], [fix]], strict=True):
            bench.profile(run, ["--set", "full"], [str(bench.programs / program), *arguments])
        findings = bench.table(program, "findings")
        first = {stem(row["name"]): row["rule"] for row in reversed(findings)}
        bench.check(
            f"each fault of {program} is named, and no other kernel: {first}", first == PLANTED[program]
        )
        for row in bench.rows("diff", *(str(bench.folder / run) for run in runs)):
            promised_ns = sum(
                found["saving_ns"] for found in findings if stem(found["name"]) == stem(row["name"])
            )
            if row["metric"] == "total_ns" and row["change_pct"] < -10:
                base_us, gain_us = row["base"] / 1e3, (row["base"] - row["new"]) / 1e3
                words = f"gains {gain_us:.0f} us of {base_us:.0f}, and was promised {promised_ns / 1e3:.0f}"
                print(f"  {stem(row['name'])} {words}")
        left = {stem(row["name"]) for row in bench.table(runs[1], "findings")}
        bench.check("the fixed kernels have no finding", left <= {"strided_read", "bank_conflicts"})


def matmul(bench: Bench, _rounds: int) -> None:
    flags = ["--set", "full", "--range", "product", "--launch-count", "1"]
    bench.profile("matmul", flags, [sys.executable, str(SOURCES / "matmul.py")])
    point = max(bench.table("matmul", "roofline"), key=lambda row: row["flops"])
    rate = f"{point['flops_per_s'] / 1e12:.0f} of {point['peak_flops_per_s'] / 1e12:.0f} TFLOP/s"
    is_near = point["precision"].startswith("tensor") and point["peak_pct"] > 75
    bench.check(f"the product is near the tensor roof ({point['precision']}, {rate})", is_near)
    bench.check("it counts 2 n^3 operations, and padding", 1 <= point["flops"] / (2 * 8192**3) < 1.05)
    bench.check("it has no finding", not bench.table("matmul", "findings"))


def train(bench: Bench, rounds: int) -> None:
    command = [sys.executable, str(SOURCES / "train.py")]
    # The first start of PyTorch reads it from the disk.
    measure(command)
    found = take_turns(
        rounds,
        {
            "alone": lambda: measure(command),
            "no replay": lambda: bench.profile("merged", ["--replay", "none"], command),
            "default": lambda: bench.profile("train", [], command),
        },
    )
    alone_s = found["alone"]["wall_s"]
    compare("s with --replay none, to the plain run", found["no replay"]["wall_s"], alone_s, "below 3")
    compare("s by default, likewise", found["default"]["wall_s"], alone_s, "none")


PARTS: dict[str, Callable[[Bench, int], None]] = {
    "ncu": beside_ncu,
    "faults": faults,
    "matmul": matmul,
    "train": train,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--gpuscope", default=str(SOURCES.parent / "target/release/gpuscope"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the profiles there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.gpuscope, arguments.keep or Path(scratch, "profiles"), Path(scratch))
        bench.folder.mkdir(parents=True, exist_ok=True)
        output_of(
            ["make", "-j", "-C", str(SOURCES), f"BUILD={scratch}", f"{scratch}/kernels", f"{scratch}/slips"]
        )
        for part in arguments.parts or PARTS:
            PARTS[part](bench, arguments.rounds)
    sys.exit(1 if bench.failures else 0)


if __name__ == "__main__":
    main()
