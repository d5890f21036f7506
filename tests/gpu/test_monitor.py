"""The monitor on a real GPU, beside nvidia-smi. Start it with tests/gpu/run. The first GPU must be idle."""

import fcntl
import itertools
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
import unittest
import urllib.request
from pathlib import Path

import test_record
from test_record import EDGES, GPUSCOPE, SOURCES, TIMEOUT_S, ZOO, needs

SPIN = str(Path(os.environ["WORKLOADS"]) / "spin")
RANK_3 = ["env", "RANK=3", "WORLD_SIZE=4", "SLURM_JOB_ID=4711"]
# These move between one reading and the next, by up to so much.
DRIFTS = {"power.draw": 30, "utilization.gpu": 2, "temperature.": 3}

needs_spin = unittest.skipUnless(Path(SPIN).exists(), "WORKLOADS lacks spin")


def run(*command, **variables):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_S, env=os.environ | variables
    )


class Case(test_record.Case):
    def output(self, *arguments, **variables):
        done = run(GPUSCOPE, *arguments, **variables)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def json(self, *arguments, **variables):
        return json.loads(self.output(*arguments, "--format", "json", **variables))

    def first_gpu(self, fields):
        return self.json("query", "-i", "0", f"--query-gpu={fields}")[0]

    def load(self, *command):
        job = self.start([*RANK_3, "CUDA_DEVICE_ORDER=PCI_BUS_ID", *command])
        self.addCleanup(lambda: (job.kill(), job.communicate()))
        self.assertEqual(job.stdout.readline(), "ready\n")
        time.sleep(1.5)
        return job

    def assert_same(self, *arguments):
        theirs, ours = run("nvidia-smi", *arguments), run(GPUSCOPE, "query", *arguments)
        self.assertEqual((ours.stdout, ours.returncode), (theirs.stdout, theirs.returncode), arguments)

    def open_screen(self, awaited, *flags):
        """Gives `top` and its terminal, once it has drawn these words."""
        ours, theirs = pty.openpty()
        self.addCleanup(lambda: (os.close(ours), os.close(theirs)))
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        command, environment = [GPUSCOPE, "top", "-i", "0", *flags], os.environ | {"TERM": "xterm"}
        top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment)
        self.addCleanup(lambda: (top.kill(), top.wait()))
        drawn, words, deadline = b"", "", time.monotonic() + 10
        while awaited not in words and time.monotonic() < deadline:
            if select.select([ours], [], [], 1)[0]:
                drawn += os.read(ours, 1 << 16)
                words = " ".join(re.sub(r"\x1b\[[\d;?]*\w", " ", drawn.decode(errors="replace")).split())
        self.assertIn(awaited, words)
        return top, ours

    def need_gpm(self):
        reason = self.first_gpu("sm.active").get("missing", {}).get("sm.active", "")
        if "needs GPM" in reason:
            self.skipTest(f"SM activity {reason}")


class Query(Case):
    def shared_fields(self):
        """Every name and alias that both programs have."""
        theirs = set(re.findall(r'"([\w.]+)"', run("nvidia-smi", "--help-query-gpu").stdout))
        ours = re.sub(r" \[.*?\]", "", self.output("query", "--help-query-gpu")).replace(", or", "").split()
        return [name for name in ours if name in theirs and name != "timestamp"]

    @needs_spin
    def test_every_shared_field_is_the_same_under_a_steady_load(self):
        self.load(SPIN)
        fields = self.shared_fields()
        self.assertGreater(len(fields), 100)
        for form in ["csv", "csv,nounits"]:
            arguments = ["-i", "0", f"--query-gpu={','.join(fields)}", f"--format={form}"]
            theirs = run("nvidia-smi", *arguments).stdout.splitlines()
            ours = self.output("query", *arguments).splitlines()
            self.assertEqual(ours[0], theirs[0])
            for field, our, their in zip(fields, ours[1].split(", "), theirs[1].split(", "), strict=True):
                drift = next((most for start, most in DRIFTS.items() if start in field), 0)
                with self.subTest(field):
                    if drift and our[0].isdigit():
                        self.assertEqual(re.sub(r"\d+", "0", our), re.sub(r"\d+", "0", their))
                        self.assertAlmostEqual(float(our.split()[0]), float(their.split()[0]), delta=drift)
                    else:
                        self.assertEqual(our, their)

    @needs_spin
    def test_processes_and_the_list_are_the_same(self):
        self.assert_same("-L")
        fields = "--query-compute-apps=gpu_name,gpu_bus_id,gpu_serial,gpu_uuid,pid,process_name,used_memory"
        self.assert_same(fields, "--format=csv")
        self.load(SPIN)
        self.assert_same(fields, "--format=csv")
        self.assert_same(fields, "--format=csv,noheader,nounits")

    def test_gpus_are_named_alike_and_errors_have_the_same_status(self):
        for name in self.first_gpu("index,uuid,pci.bus_id").values():
            self.assert_same("-i", str(name), "--query-gpu=index,name,memory.total", "--format=csv,noheader")
        for flags in [
            "--query-gpu=bogus",
            "--query-gpu=index -i 99",
            "--query-gpu=index -i 0,99",
            "--query-gpu=index -l 0",
        ]:
            arguments = [*flags.split(), "--format=csv"]
            statuses = [run(*start, *arguments).returncode for start in [["nvidia-smi"], [GPUSCOPE, "query"]]]
            self.assertEqual(*statuses, flags)

    def test_a_loop_looks_and_ends_the_same(self):
        arguments = ["-i", "0", "--query-gpu=timestamp,index", "--format=csv", "-lms", "100"]
        shapes = []
        for start in [["nvidia-smi"], [GPUSCOPE, "query"]]:
            loop = self.start([*start, *arguments])
            time.sleep(1)
            loop.send_signal(signal.SIGINT)
            shapes.append((re.sub(r"\d", "0", loop.communicate()[0]).splitlines()[:4], loop.returncode))
        self.assertEqual(*shapes)


class Loads(Case):
    FIELDS = "utilization.gpu,sm.count,sm.active,sm.occupancy,tensor.active,dram.active"

    @needs_spin
    def test_one_thread(self):
        self.need_gpm()
        self.load(SPIN)
        row = self.first_gpu(self.FIELDS)
        self.assertGreaterEqual(row["utilization.gpu"], 99)
        self.assertAlmostEqual(row["sm.active"], 100 / row["sm.count"], delta=0.1)
        self.assertLess(max(row["sm.occupancy"], row["tensor.active"], row["dram.active"]), 0.1)
        self.assertRegex(self.output("top"), rf"(99|100)% busy, but about 1 of {row['sm.count']} SMs works")

    @needs("torch")
    def test_matrix_products(self):
        self.need_gpm()
        self.load(sys.executable, str(SOURCES / "steady.py"), "products", "30")
        row = self.first_gpu(self.FIELDS)
        self.assertGreater(min(row["utilization.gpu"], row["sm.active"], row["tensor.active"]), 80, row)
        self.assertTrue(5 < row["sm.occupancy"] < 30 and 5 < row["dram.active"] < 40, row)
        self.assertIn("% busy, tensor-bound", self.output("top"))

    @needs_spin
    def test_a_process_has_its_name_rank_and_job(self):
        job = self.load(SPIN)
        (row,) = self.json("query", "-i", "0", "--query-compute-apps=pid,command,rank,slurm_job,utilization")
        if row["pid"] != job.pid:
            self.assertEqual(row["missing"]["command"], "outside this PID namespace")
            self.skipTest("the driver gives the pids of another namespace")
        self.assertEqual((row["command"], row["rank"], row["slurm_job"]), (SPIN, 3, "4711"))
        self.assertGreater(row["utilization"], 80)

    @needs_spin
    def test_the_screen_shows_the_verdict_and_ends_well(self):
        self.need_gpm()
        self.load(SPIN)
        top, ours = self.open_screen("1 of")
        os.write(ours, b"q")
        self.assertEqual(top.wait(TIMEOUT_S), 0)


class Sampling(Case):
    def spread(self, printed, label):
        found = re.search(rf"{label} +min +(\S+)% +mean +(\S+)% +max +(\S+)%", printed)
        self.assertIsNotNone(found, printed)
        return [float(value.replace("<", "")) for value in found.groups()]

    def assert_counters_are_free(self):
        flags = ["--force", "-o", self.recording, "--launch-count", "1", "--metrics", "sm__cycles_active.avg"]
        self.finish(self.start([GPUSCOPE, "profile", *flags, "--", ZOO]))
        self.assertNotIn("counters_refused", self.table("diagnostics", "code"))
        self.assertGreater(self.table("metrics", "metric")["sm__cycles_active.avg"]["value"], 0)

    @needs_spin
    def test_one_thread(self):
        self.load(SPIN)
        printed = self.output("top", "--sm", "-i", "0")
        least, mean, most = self.spread(printed, "Active cycles")
        self.assertEqual(least, 0)
        self.assertAlmostEqual(mean, 100 / self.first_gpu("sm.count")["sm.count"], delta=0.1)
        self.assertGreaterEqual(most, 97)
        # One warp of the 32 to 64 that an SM holds.
        self.assertIn(self.spread(printed, "Active warps")[2], [2, 3], printed)

    @needs("torch")
    def test_matrix_products(self):
        self.load(sys.executable, str(SOURCES / "steady.py"), "products", "30")
        printed = self.output("top", "--sm", "-i", "0")
        least, mean, most = self.spread(printed, "Active cycles")
        self.assertTrue(80 < least <= mean <= most and mean > 90, printed)
        self.assertTrue(5 < self.spread(printed, "Active warps")[1] < 30, printed)
        self.assertTrue(5 < float(re.search(r"Issue rate +(\S+)%", printed)[1]) < 40, printed)
        self.assertIn("% busy, tensor-bound", printed)

    def test_the_counters_have_one_owner_and_are_given_back(self):
        top, _ = self.open_screen("Issue rate", "--sm", "-d", "500ms")
        self.assertNotIn(top.pid, [row["pid"] for row in self.json("query", "--query-compute-apps=pid")])
        self.assertIn("No SM counters, because", self.output("top", "--sm", "-i", "0"))
        top.terminate()
        self.assertEqual(top.wait(TIMEOUT_S), 128 + signal.SIGTERM)
        self.assert_counters_are_free()

    @needs_spin
    def test_a_recording_at_4_khz_lines_up_with_its_kernels(self):
        self.check_recording(4000)

    @needs_spin
    def test_a_recording_at_10_khz_lines_up_with_its_kernels(self):
        self.check_recording(10_000)

    def check_recording(self, rate_hz):
        period_ns = 1e9 / rate_hz
        self.record("sh", "-c", f"sleep 2; {SPIN} 1", flags=[f"--gpu-metrics={rate_hz}"])
        self.assert_problems()
        (used,) = (row["uuid"] for row in self.table("gpu_metrics") if row["used"])
        kernels = [row for row in self.rows("order") if row["kind"] == "kernel"]
        start_ns, end_ns = kernels[0]["start_ns"], kernels[-1]["start_ns"] + kernels[-1]["duration_ns"]
        samples = [
            row
            for row in self.table("gpu_samples")
            if row["uuid"] == used and start_ns - 1e6 < row["start_ns"] < end_ns + 1e6
        ]
        self.assertAlmostEqual(len(samples), (end_ns - start_ns + 2e6) / period_ns, delta=100)
        for one, following in itertools.pairwise(samples):
            self.assertAlmostEqual(one["start_ns"] + one["duration_ns"], following["start_ns"], delta=5000)
        active = [row for row in samples if row["sm_active_max_percent"] > 50]
        self.assertGreater(len(active), 0.98 * len(samples))
        self.assertAlmostEqual(active[0]["start_ns"], start_ns, delta=period_ns)
        self.assertAlmostEqual(active[-1]["start_ns"] + active[-1]["duration_ns"], end_ns, delta=period_ns)
        self.assert_counters_are_free()


class Serve(Case):
    def setUp(self):
        super().setUp()
        server = self.start([GPUSCOPE, "serve", "--port", "0", "-i", "0"])
        self.addCleanup(lambda: (server.kill(), server.communicate()))
        self.url = server.stdout.readline().strip()

    def scrape(self):
        time.sleep(1)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as response:
            samples = re.findall(r"(?m)^(\w+)\{.*\} (\S+)$", response.read().decode())
        return {name: float(value) for name, value in samples}

    @needs_spin
    def test_a_rate_covers_the_time_since_the_last_scrape(self):
        self.need_gpm()
        self.load(SPIN)
        self.assertLess(self.scrape()["DCGM_FI_PROF_GR_ENGINE_ACTIVE"], 0.99)
        values = self.scrape()
        self.assertGreater(values["DCGM_FI_PROF_GR_ENGINE_ACTIVE"], 0.99)
        self.assertAlmostEqual(
            values["DCGM_FI_PROF_SM_ACTIVE"] * values["gpuscope_gpu_multiprocessors"], 1, delta=0.1
        )
        self.assertAlmostEqual(
            values["DCGM_FI_DEV_FB_USED"], self.first_gpu("memory.used")["memory.used"], delta=1
        )

    def test_an_illegal_address_is_heard_as_an_xid(self):
        self.assertEqual(self.scrape()["DCGM_FI_DEV_XID_ERRORS"], 0)
        run(EDGES, "fault", CUDA_DEVICE_ORDER="PCI_BUS_ID")
        values = self.scrape()
        self.assertIn(values["DCGM_FI_DEV_XID_ERRORS"], [13, 31, 43])
        self.assertGreaterEqual(values["gpuscope_xid_errors_total"], 1)


class Devices(Case):
    def test_cuda_and_nvml_are_joined(self):
        row, gpu = (
            self.json("devices", CUDA_DEVICE_ORDER="PCI_BUS_ID")[0],
            self.first_gpu("uuid,sm.count,compute_cap"),
        )
        self.assertEqual((row["ordinal"], row["index"], row["can_create_context"]), (0, 0, True))
        self.assertEqual((row["uuid"], row["sm_count"], row["compute_capability"]), tuple(gpu.values()))
        self.assertGreater(self.json("devices", "--time-context")[0]["context_ns"], 1e6)

    def test_the_variable_is_explained_as_the_driver_reads_it(self):
        uuid = self.first_gpu("uuid")["uuid"]
        for value in ["0", "0,99,0", "-1,0", "0x", "0,0", "all", uuid, uuid[:8], f"{uuid},0", f"0,{uuid}"]:
            printed = run(
                GPUSCOPE, "devices", CUDA_VISIBLE_DEVICES=value, CUDA_DEVICE_ORDER="PCI_BUS_ID"
            ).stdout
            printed = " ".join(printed.split())
            with self.subTest(value):
                if "shows none" in printed:
                    self.assertIn("sees 0 devices", printed)
                else:
                    self.assertIn(f"sees {printed.count('becomes CUDA')} device", printed)
                    self.assertNotIn("does not show it", printed)

    @needs_spin
    def test_a_gpu_is_picked_until_it_is_used(self):
        uuid = self.first_gpu("uuid")["uuid"]
        time.sleep(1)
        self.assertEqual(self.output("devices", "--pick", CUDA_VISIBLE_DEVICES=uuid), f"{uuid}\n")
        self.load(SPIN)
        refused = run(GPUSCOPE, "devices", "--pick", CUDA_VISIBLE_DEVICES=uuid)
        self.assertEqual((refused.returncode, refused.stdout), (1, ""))

    def test_doctor(self):
        statuses = {row["check"]: row["status"] for row in self.json("doctor")}
        self.assertEqual(
            [statuses[check] for check in ["driver", "gpus", "cuda", "cupti"]], ["ok"] * 4, statuses
        )
