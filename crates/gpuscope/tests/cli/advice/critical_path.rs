//! What must not be advised: time that is hidden, that is spent once, or that another rule has counted.

use gpuscope_model::events::CopyKind::*;
use gpuscope_model::events::MemoryKind::*;
use gpuscope_model::events::Shape;
use serde_json::json;

use super::machine::{MIB, MS, Machine, SMS, US, grid};
use crate::bench::{Bench, by, run};

const NOTHING: [&str; 0] = [];

#[test]
fn a_healthy_program_has_nothing_large_to_fix() {
    let bench = Bench::with_program(|machine| {
        machine.call("cuDevicePrimaryCtxRetain", 130 * MS);
        machine.call("cuModuleLoadData", 20 * MS);
        for _ in 0..3 {
            machine.call("cudaMalloc", 200 * US);
            machine.compute(15 * MS);
            machine.copy(HostToDevice, Pageable, 64 * MIB, false);
        }
        for _ in 0..50 {
            ["a", "b", "c"].into_iter().for_each(|name| machine.launch(name, MS));
            machine.copy(DeviceToHost, Pageable, 4, false);
        }
        machine.copy(DeviceToHost, Pageable, 64 * MIB, false);
        machine.blocking_call("cudaFree", 200 * US);
    });
    assert_eq!(bench.rules(), NOTHING);
    for command in ["report run", "report run --table findings"] {
        assert!(run(&mut bench.gpuscope(command)).exits(0).stdout.contains("nothing large to fix"));
    }
}

#[test]
fn faults_hidden_behind_other_gpu_work_save_nothing() {
    let bench = Bench::with_program(|machine| {
        for _ in 0..20 {
            machine.stream = 20;
            machine.launch_shaped("long", grid(SMS - 8), 10 * MS);
            machine.stream = 21;
            machine.launch_shaped("narrow", grid(2), 4 * MS);
            machine.copy(HostToDevice, Pageable, 32 * MIB, false);
            machine.call("cudaMalloc", 500 * US);
            machine.wait();
        }
    });
    assert_eq!(bench.rules(), NOTHING);
}

#[test]
fn a_faster_kernel_saves_nothing_while_the_host_sets_the_pace() {
    let bench = Bench::with_program(|machine| {
        for _ in 0..50 {
            machine.launch_shaped("narrow", grid(2), 1400 * US);
            machine.compute(2 * MS);
        }
        machine.wait();
    });
    assert_eq!(bench.rules(), ["host_work"]);
}

#[test]
fn a_faster_kernel_saves_only_what_the_host_waits() {
    let bench = Bench::with_program(|machine| {
        for _ in 0..50 {
            machine.launch_shaped("narrow", grid(2), 2 * MS);
            machine.compute(1200 * US);
            machine.wait();
            machine.compute(MS);
        }
    });
    let savings = by(&bench.table("findings"), "rule", "saving_ns");
    super::assert_near(&savings["small_grid"], 50 * 800 * US, 5);
    // The wait is used up, so that removing it is not advised as well.
    assert_eq!(savings["frequent_waits"], json!(null));
}

#[test]
fn library_kernels_and_single_waves_keep_their_occupancy() {
    let heavy = |blocks| Shape { dynamic_shared_bytes: Some(150 << 10), ..grid(blocks) };
    let tiled = Shape { registers: Some(168), ..heavy(10 * SMS) };
    for (name, shape) in
        [("sm90_xmma_gemm_bf16", heavy(10 * SMS)), ("attention", tiled), ("persistent", heavy(SMS))]
    {
        let bench = Bench::with_program(|machine| {
            (0..20).for_each(|_| machine.launch_shaped(name, shape, MS));
            machine.wait();
        });
        assert_eq!(bench.rules(), NOTHING, "{name}");
    }
}

#[test]
fn unified_memory_that_moves_once_is_no_thrashing() {
    let bench = Bench::with_program(|machine| {
        machine.launch("first", 10 * MS);
        machine.migrate(UnifiedHostToDevice, machine.now_ns, 48);
        machine.wait();
        machine.migrate(UnifiedDeviceToHost, machine.now_ns, 48);
    });
    assert_eq!(bench.rules(), NOTHING);
}

#[test]
fn two_faults_in_one_copy_add_up_to_what_fixing_both_gains() {
    let program = |machine: &mut Machine, is_fixed: bool| {
        for index in 0..40 {
            machine.stream = if is_fixed { 20 + index % 2 } else { 20 };
            machine.copy(HostToDevice, if is_fixed { Pinned } else { Pageable }, 64 * MIB, is_fixed);
            machine.launch("work", 2 * MS);
        }
        machine.wait();
    };
    let [faulty, fixed] = [false, true].map(|is_fixed| Machine::run(|machine| program(machine, is_fixed)));
    let gain_ns = faulty.elapsed_ns() - fixed.elapsed_ns();
    let bench = Bench::with_model(&[faulty]);
    assert_eq!(bench.rules(), ["pageable_copies", "copy_overlap"]);
    let sum_ns: i64 = bench.table("findings").iter().map(|row| row["saving_ns"].as_i64().unwrap()).sum();
    super::assert_near(&sum_ns.into(), gain_ns, 3);
}

#[test]
fn idle_time_without_a_visible_cause_is_not_called_healthy_in_silence() {
    let bench = Bench::with_program(|machine| {
        (0..20).for_each(|_| machine.launch("work", MS));
        for (index, kernel) in machine.kernels.iter_mut().enumerate() {
            kernel.work.start_ns = kernel.work.start_ns.map(|ns| ns + index as i64 * MS);
        }
    });
    let report = run(&mut bench.gpuscope("report run")).exits(0).stdout;
    assert!(report.contains("For 49% of its span the GPU was idle for no cause"), "{report}");
}

#[test]
fn a_graph_launch_that_tracing_slowed_is_not_the_programs_fault() {
    let bench = Bench::with_program(|machine| {
        for _ in 0..50 {
            machine.launch_graph_taking(MS, "node", 600, 8 * US);
            machine.wait();
        }
    });
    assert_eq!(bench.rules(), NOTHING);
}

#[test]
fn a_pool_that_fills_before_the_loop_is_no_allocation_in_it() {
    let bench = Bench::with_program(|machine| {
        machine.launch("first", MS);
        machine.blocking_call("cudaFree", 20 * US);
        for _ in 0..5 {
            machine.call("cudaMalloc", 30 * MS);
            machine.launch("fill", 20 * US);
        }
        for _ in 0..50 {
            ["a", "b", "c"].into_iter().for_each(|name| machine.launch(name, MS));
        }
        machine.wait();
    });
    assert_eq!(bench.rules(), NOTHING);
}
