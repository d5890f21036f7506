"""`debug` with cuda-gdb on a real GPU. Start it with tests/gpu/run."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from test_record import GPUSCOPE, TIMEOUT_S

AXPY = Path(os.environ["WORKLOADS"]) / "axpy_mpi"
CRASH = AXPY.with_name("crash")
SIGNALLED = AXPY.with_name("signalled")
OPEN_MPI = ["ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"]
SCRIPT = """break axpy_mpi.cu:8
continue
list
0 cuda block 29 thread 128
output i
status
where
kernels
contexts
dump x[0]@1000
dump --npy x[0]@n
stats x[0]@16384
plot x[0]@16384
plot i
delete
continue
"""


@unittest.skipUnless(
    shutil.which("cuda-gdb") and AXPY.exists(), "it needs cuda-gdb, and axpy_mpi in WORKLOADS"
)
class Kernel(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def debug(self, script, *arguments, status=0):
        """What each command's ranks said, and stderr."""
        (self.folder / "steps.mdb").write_text(script)
        done = subprocess.run(
            [
                # SIGTERM makes it print the stacks.
                *["timeout", "--foreground", str(TIMEOUT_S)],
                GPUSCOPE,
                "debug",
                "-b",
                "cuda-gdb",
                "--batch",
                "-x",
                "steps.mdb",
                "--format",
                "json",
                *arguments,
            ],
            cwd=self.folder,
            env=os.environ | {f"OMPI_{name}": "1" for name in OPEN_MPI},
            capture_output=True,
            text=True,
            timeout=2 * TIMEOUT_S,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        lines = [json.loads(line) for line in done.stdout.splitlines()]
        said = {line["command"]: {each["ranks"]: each["output"] for each in line["groups"]} for line in lines}
        return said, done.stderr

    def test_an_interrupt_finds_the_kernel_that_runs(self):
        said, _ = self.debug(
            "continue &\nwait 8s\ninterrupt\nstatus\nthread 1\nwhere\n", "--", CRASH, "endless"
        )
        self.assertIn("focus kernel", said["status"]["0"])
        self.assertEqual(said["where"]["0"], "main at crash.cu:27\ncudaDeviceSynchronize")

    def test_an_illegal_address_is_held_in_its_block(self):
        said, _ = self.debug("continue\n", "--", CRASH, "address", status=1)
        self.assertRegex(said["continue"]["0"], r"(?s)Illegal Address.*block \(2,0,0\)")
        self.assertEqual(said["0 where"], {"0": "address at crash.cu:8"})

    def test_a_failed_assertion_is_held_in_its_thread(self):
        said, _ = self.debug("continue\n", "--", CRASH, "assert", status=1)
        self.assertIn("block (1,0,0) thread (6,0,0)", said["continue"]["0"])

    def test_stacks_finds_a_host_that_waits_for_a_kernel(self):
        job = subprocess.Popen([CRASH, "endless"])
        self.addCleanup(lambda: (job.kill(), job.wait()))
        time.sleep(2)
        (stack,) = json.loads(subprocess.check_output([GPUSCOPE, "stacks", str(job.pid), "--format", "json"]))
        self.assertEqual((stack["frames"], stack["stuck"]), (["main", "cudaDeviceSynchronize"], "0"))

    def test_looking_at_a_running_rank_loses_no_breakpoint(self):
        script = "break axpy_mpi.cu:8\ncontinue &\n" + "wait 50ms\nwhere\n" * 40 + "wait 20s\nstatus\n"
        said, _ = self.debug(script, "-n", "2", "--", AXPY)
        for rank in "01":
            self.assertRegex(said["status"][rank], "^stopped.*in axpy at axpy_mpi.cu:8")

    def test_looking_at_ranks_that_start_cuda_hangs_none(self):
        script = "continue &\n" + "wait 50ms\nwhere\n" * 40 + "wait 20s\nstatus\n"
        said, stderr = self.debug(script, "-n", "2", "--", AXPY)
        self.assertIn("[0] total=6", stderr)
        for state in said["status"].values():
            self.assertIn("exited with status 0", state)

    def test_a_stop_at_every_launch_counts_as_a_breakpoint(self):
        script = "set cuda break_on_launch application\ncontinue\ncontinue &\nwhere\n"
        said, _ = self.debug(script, "--", CRASH, "endless")
        self.assertIn("while it has breakpoints", said["where"]["0"])

    def test_a_program_that_blocks_sigint_is_stopped_on_the_host(self):
        said, _ = self.debug("continue &\nwait 5s\ninterrupt\nstatus\nwhere\n", "--", SIGNALLED, "blocked")
        self.assertRegex(said["status"]["0"], "^stopped")
        self.assertEqual(said["where"]["0"], "main at signalled.cu:31\ncudaDeviceSynchronize")

    def test_a_breakpoint_that_had_to_wait_is_set_once_there_is_calm(self):
        script = "continue &\nwait 2s\nbreak never\nwait 14s\nwhere\n"
        said, _ = self.debug(script, "--", SIGNALLED, "ticks")
        self.assertIn("takes this when it stops", said["break never"]["0"])
        self.assertIn("while it has breakpoints", said["where"]["0"])

    def test_a_batch_run_ends_though_the_rank_that_was_abandoned_is_never_safe_to_pause(self):
        source = Path(__file__).parents[1] / "host/signals.c"
        subprocess.run(["mpicc", "-g", "-pthread", source, "-o", self.folder / "signals"], check=True)
        said, stderr = self.debug("break never\ncontinue\n", "-n", "2", "--", "./signals", "timer", status=1)
        self.assertIn("the others wait for them in MPI", stderr)
        self.assertIn("MPI_Barrier", str(said))

    def test_another_radix_holds_in_a_kernel(self):
        script = "break axpy_mpi.cu:8\nset radix 16\ncontinue\n0 cuda block 29 thread 128\noutput i\nlocals\n"
        said, _ = self.debug(script + "stats x[0]@0t1000\n", "-n", "2", "--", AXPY)
        self.assertEqual(said["output i"], {"0": "0x1d80", "1": "0x0"})
        self.assertIn("n = 0x4000", said["locals"]["0"])
        self.assertIn("count 1000;", said["stats x[0]@0t1000"]["0"])

    def test_where_finds_the_kernel_of_a_rank_that_runs(self):
        said, _ = self.debug("continue &\nwait 3s\nwhere\nstatus\n", "--", CRASH, "endless")
        self.assertRegex(said["where"]["0"], "^endless at crash.cu:1[45]$")
        self.assertIn("running", said["status"]["0"])

    def test_two_ranks_stop_inside_axpy(self):
        folder, (said, stderr) = self.folder, self.debug(SCRIPT, "-n", "2", "--", AXPY)
        self.assertIn("y[i] += a * x[i];", said["list"]["0-1"])
        self.assertEqual(said["output i"], {"0": "7552", "1": "0"})
        self.assertIn("GPU 0; focus kernel 0 block (29,0,0) thread (128,0,0)", said["status"]["0"])
        self.assertEqual(said["where"], {"0-1": "axpy at axpy_mpi.cu:8"})
        self.assertIn("axpy(n=16384, a=2,", "".join(said["kernels"].values()))
        self.assertIn("active", "".join(said["contexts"].values()))
        for rank in [0, 1]:
            values = struct.unpack("1000f", (folder / f"x[0]@1000.dmp.{rank}").read_bytes())
            self.assertEqual(list(values), [rank + index / 1024 for index in range(1000)])
            self.assertEqual((folder / f"x[0]@n.{rank}.npy").stat().st_size, 128 + 4 * 16384)
            self.assertIn(f"count 16384; min {rank}.0;", said["stats x[0]@16384"][str(rank)])
        self.assertIn("+ rank 1", said["plot x[0]@16384"]["0-1"])
        self.assertIn("max 7552", said["plot i"]["0-1"])
        self.assertIn("[0] total=6", stderr)
