"""A profiler inside the program sees the same alone and recorded. Start it with tests/gpu/run."""

import os
import subprocess
import sys
import unittest
from functools import cache

from test_record import SOURCES, Case, needs

PROGRAM = [sys.executable, str(SOURCES / "own_profiler.py")]


@cache
def alone(case):
    return subprocess.run([*PROGRAM, case], capture_output=True, text=True, check=True).stdout


class OwnProfiler(Case):
    def check(self, case, marker, count, flags=(), also=()):
        self.record(*PROGRAM, case, flags=flags)
        self.assertIn(marker[1], alone(case))
        self.assertEqual(self.stdout, alone(case), self.stderr)
        (ours,) = [row for row in self.table("kernels") if marker[0] in row["name"]]
        self.assertEqual((ours["count"], ours["untimed"]), (count, 0), self.stderr)
        self.assertTrue(all(row["launch_ns"] for row in self.rows("order")))
        self.assert_problems("other_profiler", *also)

    @needs("torch")
    def test_torch(self):
        self.check("torch", ("erfc", "cos_kernel"), 14)

    @needs("torch")
    def test_torch_on_a_schedule_that_detaches_cupti(self):
        self.addCleanup(os.environ.pop, "TEARDOWN_CUPTI")
        os.environ["TEARDOWN_CUPTI"] = "1"
        self.record(*PROGRAM, "schedule")
        os.environ["TEARDOWN_CUPTI"] = "0"
        self.assertEqual(self.stdout, alone("schedule"), self.stderr)
        self.assert_problems("other_profiler")

    @needs("jax")
    def test_jax(self):
        self.check("jax", ("cos", "jit_"), 3, also=["no_symbols"])

    @needs("torch")
    @unittest.skipUnless(
        os.environ.get("OTHER_CUPTI"), "OTHER_CUPTI names no libcupti.so.13 besides PyTorch's"
    )
    def test_torch_is_imported_after_another_cupti_has_started(self):
        self.check("late_torch", ("erfc", "cos_kernel"), 14, flags=["--cupti", os.environ["OTHER_CUPTI"]])

    @needs("torch")
    @unittest.skipUnless(os.environ.get("FAULTY_CUPTI"), "FAULTY_CUPTI names no libcupti of 13.0.48")
    def test_a_cupti_with_known_faults(self):
        self.record(*PROGRAM, "late_torch", flags=["--cupti", os.environ["FAULTY_CUPTI"]])
        self.assertEqual(self.stdout, alone("late_torch"), self.stderr)
        self.assertIn("cupti_faulty", [row["code"] for row in self.table("diagnostics")])
