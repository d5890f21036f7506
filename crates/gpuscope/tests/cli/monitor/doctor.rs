//! `doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::machine::Machine;
use crate::bench::{Rows, STANDIN, run};
use crate::expect::assert_has;

/// With only the machine's own `bin` on `PATH`.
fn examine(machine: &Machine, status: i32) -> Rows {
    let ran = run(machine.gpuscope("doctor --format json").env("PATH", machine.0.path("bin"))).exits(status);
    let rows: Rows = serde_json::from_str(&ran.stdout).unwrap();
    assert!(rows.iter().all(|row| (row["status"] == "ok") == row["fix"].is_null()), "{}", ran.stdout);
    rows
}

#[track_caller]
fn expect(rows: &Rows, check: &str, status: &str, phrase: &str) {
    let row: &Value = rows.iter().find(|row| row["check"] == check).unwrap();
    assert_eq!(row["status"], status, "{row}");
    assert_has(&format!("{} {}", row["detail"], row["fix"]), &[phrase]);
}

fn install(machine: &Machine, name: &str, script: &str) {
    machine.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(machine.0.path(&format!("bin/{name}")), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_machine_on_which_all_works() {
    let machine = Machine::with_gpus(2);
    machine.link("lib/libcupti.so.13", &STANDIN.library);
    machine.write("proc/driver/nvidia/params", "ResmanDebugLevel: 4294967295\nRmProfilingAdminOnly: 0\n");
    install(&machine, "mpirun", "echo 'mpirun (Open MPI) 4.1.6'");
    install(&machine, "gdb", "echo 'GNU gdb 13.1'");
    install(&machine, "cuda-gdb", "echo 'exec:'; echo 'cuda-gdb 13.0'");
    let rows = examine(&machine, 0);
    for (check, phrase) in [
        ("driver", "580.178.04 runs CUDA up to 13.0"),
        ("gpus", "2 x NVIDIA H200"),
        ("cuda", "sees 2 devices"),
        ("gpm", "SM activity can be read"),
        ("cupti", "libcupti.so.13 is of CUDA 13"),
        ("counters", "every user"),
        ("dcgm", "Neither DCGM"),
        ("ptrace", "may attach"),
        ("mpi", "(Open MPI) 4.1.6"),
        ("gdb", "GNU gdb 13.1"),
        ("gpu_debugger", "cuda-gdb 13.0"),
    ] {
        expect(&rows, check, "ok", phrase);
    }
    let has_perf = gpuscope_sys::cpu_clock::open(0, 1_000_000).is_ok();
    expect(&rows, "perf_event", if has_perf { "ok" } else { "no" }, "");
    assert!(!machine.calls().iter().any(|call| call.contains("Ctx")));
}

#[test]
fn each_lack_has_its_cause_and_its_fix() {
    let machine = Machine::with_gpus(2);
    machine.set(1, "HasGpm 0").set("sys", "cuInit !34");
    machine.link("lib/libcupti.so.13", &STANDIN.library);
    machine.link("proc/self/ns/pid", "pid:[4026532777]");
    machine.write("proc/driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
    machine.write("proc/sys/kernel/yama/ptrace_scope", "1\n");
    machine.write("proc/55/comm", "nv-hostengine\n");
    install(&machine, "gdb", "exit 3");
    let rows = examine(&machine, 0);
    expect(&rows, "cuda", "no", "stubs folder out of LD_LIBRARY_PATH");
    expect(&rows, "gpm", "limited", "GPU 1: needs GPM");
    expect(&rows, "processes", "limited", "--pid=host");
    expect(&rows, "counters", "no", "NVreg_RestrictProfilingToAdminUsers=0");
    expect(&rows, "dcgm", "limited", "dcgmi profile --pause");
    expect(&rows, "ptrace", "limited", "kernel.yama.ptrace_scope=0");
    expect(&rows, "mpi", "no", "openmpi-bin");
    expect(&rows, "gdb", "no", "exit status: 3");
    assert_has(
        &machine.output("doctor"),
        &["no counters The driver allows", "record --gpu-metrics. Fix: Profile as root"],
    );

    machine.write("proc/self/status", "CapEff:\t000001ffffffffff\n");
    machine.set(0, "* !15").set("sys", "CudaDriverVersion 14000");
    let rows = examine(&machine, 1);
    expect(&rows, "gpus", "no", "GPU 0: the GPU has fallen off the bus");
    expect(&rows, "cupti", "limited", "too old for the counters");
    expect(&rows, "counters", "ok", "capability");
    expect(&rows, "ptrace", "ok", "CAP_SYS_PTRACE");
}

#[test]
fn a_prohibited_gpu_runs_no_program() {
    let machine = Machine::with_gpus(1);
    machine.set(0, "ComputeMode 2");
    expect(&examine(&machine, 0), "cuda", "no", "Prohibited");
}
