"""`profile` on a real GPU, against the answers in workloads/README.md. Start it with tests/gpu/run."""

import os
import shutil
import signal
import subprocess
import sys
import unittest
from collections import Counter, defaultdict
from pathlib import Path

import test_record
from test_record import GPUSCOPE, MIB, SOURCES, ZOO, needs

KERNELS, HALVES, REPLAYS = (
    str(Path(os.environ["WORKLOADS"]) / name) for name in ["kernels", "halves", "replays"]
)
INSTRUCTIONS = "smsp__inst_executed.sum"
QUICK = ["--metrics", f"{INSTRUCTIONS},dram__bytes_read.sum,lts__t_sector_hit_rate.pct"]


class Case(test_record.Case):
    def recorder(self, *command, flags=()):
        return [GPUSCOPE, "profile", "--force", "-o", self.recording, *flags, "--", *command]

    def profile_unharmed(self, *command, flags=QUICK):
        alone = subprocess.run(command, capture_output=True, text=True, check=True)
        self.record(*command, flags=flags)
        self.assertEqual(self.stdout, alone.stdout, self.stderr)

    def metrics(self):
        """By kernel, of its last launch."""
        found = defaultdict(dict)
        for row in self.table("metrics"):
            found[row["short_name"]][row["metric"]] = row["value"]
        return found

    def measured(self):
        """How many launches of each kernel have counters."""
        return Counter(row["short_name"] for row in self.table("metrics") if row["metric"] == INSTRUCTIONS)


class Figures(Case):
    def test_kernels(self):
        self.profile_unharmed(KERNELS, flags=["--set", "full"])
        self.assert_problems()
        counters, metrics = self.table("counters", "short_name"), self.metrics()
        bounds = {name: counters[name]["bound"] for name in ["stream_copy", "fma_chain", "sweep"]}
        self.assertEqual(bounds, {"stream_copy": "memory", "fma_chain": "compute", "sweep": "small_grid"})
        self.assertAlmostEqual(metrics["stream_copy"]["dram__bytes_read.sum"], 256 * MIB, delta=MIB)
        self.assertEqual(counters["fma_chain"]["flops"] // 10**8, 2 * 17_716_740_096 // 10**8)
        # The kernel before it leaves a cache full of lines to write back.
        self.assertLess(metrics["fma_chain"]["dram__bytes_write.sum"], MIB)

    def test_fp16(self):
        self.record(HALVES, flags=["--set", "full"])
        points = {row["short_name"]: row for row in self.table("roofline") if row["precision"] == "fp16"}
        self.assertEqual(set(points), {"half_chain", "half_axpy"})
        # Kernels of 5 us ran at the clock of the long one.
        clocks = [row["value"] for row in self.table("sections") if row["figure"] == "sm_hz"]
        self.assertLess(max(clocks) / min(clocks), 1.03, clocks)
        self.assertEqual(points["half_axpy"]["flops"], 4 * 4224 * 256)
        self.assertAlmostEqual(points["half_chain"]["flops"] / (4 * 17_716_740_096), 1, delta=0.001)
        busy_pct = self.table("counters", "short_name")["half_chain"]["compute_pct"]
        self.assertAlmostEqual(points["half_chain"]["roof_pct"], busy_pct, delta=3)

    def test_warm_caches(self):
        read_bytes = []
        for flags in [[], ["--warm-caches"]]:
            self.record(REPLAYS, "small", flags=[*QUICK, *flags])
            read_bytes.append(self.metrics()["scale"]["dram__bytes_read.sum"])
        self.assertGreaterEqual(read_bytes[0], 4 * MIB)
        self.assertLess(read_bytes[1], MIB)

    def test_without_replay(self):
        self.profile_unharmed(REPLAYS, "loop", flags=["--replay", "none"])
        merged = self.table("counters", "short_name")["scale"]
        self.assert_problems("not_profiled")
        self.record(REPLAYS, "loop", flags=["--kernel", "scale", "--launch-count", "1"])
        (replayed,) = self.table("counters")
        self.assertAlmostEqual(merged["memory_pct"], replayed["memory_pct"], delta=3)
        self.assertAlmostEqual(merged["compute_pct"], replayed["compute_pct"], delta=3)

    @unittest.skipUnless(os.environ.get("CUPTI_12"), "CUPTI_12 names no libcupti of 12.6 to 12.8")
    def test_a_cupti_older_than_the_driver(self):
        self.record(KERNELS, flags=[*QUICK, "--cupti", os.environ["CUPTI_12"]])
        self.assertIn("too old", self.stderr)
        self.record("env", f"LD_PRELOAD={os.environ['CUPTI_12']}", KERNELS, flags=QUICK)
        self.assert_problems()


class Choosing(Case):
    def test_a_few_of_each_and_none_that_communicate(self):
        self.profile_unharmed(REPLAYS, "loop")
        self.assertEqual(self.measured(), {"add_one": 2, "scale": 2})
        self.assertIn("No counters for ncclDevKernel_AllReduce", self.stderr)
        self.assertEqual(self.table("profiled", "short_name")["scale"]["count"], 40)

    def test_range_skip_and_count(self):
        self.record(
            REPLAYS, "loop", flags=[*QUICK, "--range", "early", "--launch-skip", "7", "--launch-count", "9"]
        )
        self.assertEqual(self.measured(), {"scale": 3})

    def test_graph_nodes(self):
        self.profile_unharmed(REPLAYS, "graph")
        self.assertEqual(self.measured(), {"add_one": 2, "scale": 2, "add_to_module": 2})
        self.assertAlmostEqual(self.metrics()["scale"]["dram__bytes_read.sum"], 64 * MIB, delta=MIB)

    def test_copies_and_memsets_in_a_graph(self):
        stores = "smsp__inst_executed_op_global_st.sum"
        self.profile_unharmed(REPLAYS, "graph_copies", flags=["--metrics", stores])
        found = {name: values.get(stores) for name, values in self.metrics().items()}
        self.assertEqual(found, {"repeat<0>": 257, "repeat<1>": 100_000, "add_one": 0}, self.stderr)

    def test_two_contexts_and_dynamic_parallelism(self):
        self.record(ZOO, flags=[*QUICK, "--launches-each", "1"])
        self.assertEqual(set(self.measured()), {*test_record.ZOO_SPIN_US, "scale<float, 3>"}, self.stderr)
        self.assertEqual(self.measured()["finish"], 2)
        self.assertIn("Each launch of parent gave one pass", self.stderr)

    @unittest.skipUnless(shutil.which("mpirun"), "mpirun is not installed")
    def test_ranks_take_turns(self):
        self.record("mpirun", "--allow-run-as-root", "-n", "2", KERNELS, flags=QUICK)
        self.assertEqual(self.stdout, "counter=1000\n" * 2)
        self.assertEqual(set(self.measured().values()), {2}, self.stderr)

    @needs("cupy")
    def test_child_processes_and_driver_launches(self):
        self.record(sys.executable, str(SOURCES / "children.py"), "spawn", flags=[*QUICK, "--kernel", "tick"])
        self.assertGreaterEqual(self.measured()["tick"], 4, self.stderr)

    def test_an_unknown_metric_stops_it_before_the_program(self):
        self.record(KERNELS, flags=["--metrics", "dram__bytes_raed.sum"], status=2)
        self.assertIn("did you mean dram__bytes_read.sum", self.stderr)
        self.assertEqual(self.stdout, "")


class NoHarm(Case):
    def test_every_kind_of_memory(self):
        self.profile_unharmed(REPLAYS, "memories")
        self.assertEqual(set(self.measured()) - {"say"}, {"add_to_module", "add_to_managed", "add_to_pool"})
        self.assertIn("Each launch of say gave one pass", " ".join(self.stderr.split()))

    def test_a_graph_that_copies_to_a_constant(self):
        self.profile_unharmed(REPLAYS, "graph_constants")
        self.assertEqual(self.stdout, "counter=306\n")
        self.assertEqual(self.measured(), {"add_step": 3})

    def test_pageable_memory(self):
        self.profile_unharmed(REPLAYS, "pageable")
        if self.stdout == "counter=0\n":
            self.skipTest("kernels cannot use pageable memory here")

    def test_writes_of_other_threads(self):
        for case in ["pinned_writer", "managed_writer"]:
            self.profile_unharmed(REPLAYS, case)
            self.assertEqual(self.stdout, "counter=750 undone=0\n")

    def test_threads_that_launch(self):
        self.profile_unharmed(REPLAYS, "threads")
        self.assertEqual(self.measured(), {"add_one": 8})

    def test_a_kernel_that_waits_for_the_host(self):
        self.profile_unharmed(REPLAYS, "handshake")
        self.assert_problems("not_profiled")

    def test_a_kernel_that_stays_running_lets_the_others_pass(self):
        self.profile_unharmed(
            REPLAYS, "resident", flags=[*QUICK, "--patience", "1s", "--kernel", "scale|add_one"]
        )
        self.assertIn("did not become idle", " ".join(self.stderr.split()))

    def test_a_kernel_that_waits_for_a_later_one_is_left_to_run(self):
        self.profile_unharmed(REPLAYS, "resident", flags=[*QUICK, "--patience", "1s"])
        self.assertIn("No counters for wait_for_flag: it had not ended", " ".join(self.stderr.split()))
        self.assertEqual(self.measured()["wait_for_flag"], 1, self.stderr)
        self.profile_unharmed(REPLAYS, "resident", flags=[*QUICK, "--patience", "1s", "--replay", "none"])

    def test_pointers_inside_data(self):
        for way in "0123":
            with self.subTest(way=way):
                self.record(REPLAYS, "borrowed", way, flags=[*QUICK, "--kernel", "add_through"])
                self.assertEqual(self.stdout, "counter=1000\n", self.stderr)

    def test_a_crash_or_a_fault_keeps_what_was_done(self):
        self.record(REPLAYS, "crash", flags=QUICK, status=-signal.SIGSEGV)
        self.assertEqual(self.measured(), {"add_one": 1})
        self.profile_unharmed(REPLAYS, "fault")
        self.assertEqual(self.measured(), {"add_one": 1})

    @needs("torch")
    def test_torch(self):
        script = """if True:
            import torch
            torch.manual_seed(0)
            values = torch.randn(512, 512, device="cuda")
            for _ in range(3):
                values = (values @ values).softmax(0).add_(1)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                values.mul_(3).cos_()
            graph.replay()
            print(values.sum().item())"""
        self.addCleanup(os.environ.pop, "PYTORCH_CUDA_ALLOC_CONF")
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        self.profile_unharmed(sys.executable, "-c", script, flags=["--set", "full", "--launches-each", "1"])
        self.assert_problems()
        self.assertTrue(any("cos" in name for name in self.measured()), self.measured())
