"""Checks the findings against workloads/faults.cu on a GPU, and prints the table for docs/findings.md.

The gain is measured without a profiler. The exit status is 1 if a rule misses. Needs nvcc.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from measuring import measure, output_of, take_turns

ROOT = Path(__file__).resolve().parents[1]
MOST_ERROR_PCT = 30


def findings(gpuscope: str, run: Path, command: list[str]) -> list[dict[str, Any]]:
    output_of([gpuscope, "record", "--quiet", "--force", "-o", str(run), "--", *command])
    rows: list[dict[str, Any]] = json.loads(
        output_of([gpuscope, "report", str(run), "--table", "findings", "--format", "json"])
    )
    return rows


def check(arguments: argparse.Namespace, faults: str, rule: str, runs: Path) -> tuple[str, bool]:
    """A row of the table, and whether the rule holds."""
    commands = {twin: [faults, rule, twin] for twin in ["faulty", "fixed"]}
    times = take_turns(arguments.rounds, {twin: partial(measure, commands[twin]) for twin in commands})
    faulty_ms, fixed_ms = (times[twin]["work_us"] / 1e3 for twin in commands)
    faulty, fixed = (
        findings(arguments.gpuscope, runs / f"{rule}-{twin}", commands[twin]) for twin in commands
    )
    is_first = [row["rule"] for row in faulty[:1]] == [rule]
    is_silent = all(row["rule"] != rule for row in fixed)
    gain_ms = faulty_ms - fixed_ms
    (runs / f"{rule}.gain_us").write_text(f"{gain_ms * 1e3:.0f}\n")
    estimate_ms = next((row["saving_ns"] / 1e6 for row in faulty if row["rule"] == rule), None)
    error_pct = None if estimate_ms is None or gain_ms <= 0 else (estimate_ms / gain_ms - 1) * 100
    cells = [
        f"`{rule}`",
        *("-" if ms is None else f"{ms:.0f} ms" for ms in [faulty_ms, fixed_ms, gain_ms, estimate_ms]),
        "-" if error_pct is None else f"{error_pct:+.0f}%",
        *("yes" if holds else "no" for holds in [is_first, is_silent]),
    ]
    is_close = error_pct is not None and abs(error_pct) <= MOST_ERROR_PCT
    return f"| {' | '.join(cells)} |", is_first and is_silent and is_close


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", metavar="RULE", help="default: all that have twins")
    parser.add_argument("--gpuscope", default=str(ROOT / "target/release/gpuscope"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the recordings and gains there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        faults, runs = f"{scratch}/faults", arguments.keep or Path(scratch)
        runs.mkdir(parents=True, exist_ok=True)
        output_of(["make", "-C", str(ROOT / "workloads"), f"BUILD={scratch}", faults])
        rows = [
            check(arguments, faults, rule, runs) for rule in arguments.rules or output_of([faults]).split()
        ]
    print(
        "\n| Rule | Faulty | Fixed | Gain | Estimate | Error | First | Silent when fixed |\n"
        + "|---" * 8
        + "|"
    )
    print(*(row for row, _ in rows), sep="\n")
    sys.exit(0 if all(holds for _, holds in rows) else 1)


if __name__ == "__main__":
    main()
