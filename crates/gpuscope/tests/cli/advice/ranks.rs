//! Findings of jobs with several processes.

use serde_json::json;

use super::assert_near;
use super::machine::{ALL_REDUCE, JOB_STEPS, MS, Machine, SMS, US, grid};
use crate::bench::{Bench, columns};

fn job(rank_count: u32, transfer_ns: i64, is_mpi: bool, step: impl Fn(&mut Machine)) -> Bench {
    Bench::with_model(&gpuscope_synthetic::gpu::job(rank_count, transfer_ns, is_mpi, step))
}

#[test]
fn the_straggler_is_the_rank_that_waits_least() {
    for is_mpi in [false, true] {
        let compute_ns = |rank| [10 * MS, 11 * MS, 16 * MS, 10 * MS][rank as usize];
        let bench = job(4, 100 * US, is_mpi, |machine| machine.launch("work", compute_ns(machine.rank)));
        let findings = bench.table("findings");
        assert_eq!(columns(&findings, &["rule", "ranks"]), json!([["straggler_rank", "2"]]));
        // Until rank 1 sets the pace.
        assert_near(&findings[0]["saving_ns"], JOB_STEPS * 5 * MS, 6);
    }
}

#[test]
fn a_fault_of_one_rank_is_told_once_with_its_place() {
    let bench = job(4, 100 * US, false, |machine| {
        machine.range("read_input", |machine| machine.compute(if machine.rank == 3 { 6 * MS } else { 0 }));
        machine.launch("work", 10 * MS);
    });
    let findings = bench.table("findings");
    assert_eq!(
        columns(&findings, &["rule", "ranks", "range"]),
        json!([["straggler_rank", "3", "read_input"]])
    );
    assert_near(&findings[0]["saving_ns"], JOB_STEPS * 6 * MS, 6);
}

#[test]
fn a_fault_of_all_ranks_saves_its_time_once() {
    let bench = job(4, 100 * US, false, |machine| {
        machine.launch_shaped("narrow", grid(SMS / 4), 10 * MS);
    });
    let findings = bench.table("findings");
    assert_eq!(columns(&findings, &["rule", "ranks"]), json!([["small_grid", "0-3"]]));
    assert_near(&findings[0]["saving_ns"], JOB_STEPS * 7500 * US, 2);
}

#[test]
fn a_fault_of_a_rank_that_waits_anyway_saves_nothing() {
    let bench = job(2, 100 * US, false, |machine| match machine.rank {
        0 => machine.launch("work", 10 * MS),
        _ => machine.launch_shaped("narrow", grid(2), 9800 * US),
    });
    assert_eq!(bench.rules(), [""; 0]);
}

#[test]
fn communication_can_hide_only_behind_as_much_computing() {
    for (compute_ns, hidden_ns) in [(10 * MS, 4 * MS), (MS, MS)] {
        let findings = job(2, 4 * MS, false, |machine| machine.launch("work", compute_ns)).table("findings");
        assert_eq!(columns(&findings, &["rule", "name"]), json!([["exposed_communication", ALL_REDUCE]]));
        assert_near(&findings[0]["saving_ns"], JOB_STEPS * hidden_ns, 2);
    }
}

#[test]
fn devices_split_time_into_compute_communication_and_their_overlap() {
    let bench = Bench::with_program(|machine| {
        machine.stream = 20;
        machine.launch_shaped("work", grid(100), 10 * MS);
        machine.compute(7 * MS - 7500);
        machine.stream = 21;
        machine.launch_shaped(ALL_REDUCE, grid(8), 12 * MS);
    });
    assert_eq!(
        columns(
            &bench.table("devices"),
            &["compute_ns", "communication_ns", "overlap_ns", "overlap_pct", "transfer_ns"]
        ),
        json!([[10 * MS, 12 * MS, 3 * MS, 25.0, 0]])
    );
}

#[test]
fn ranks_that_take_turns_on_one_gpu() {
    let rank = |rank: u32, uuid: &str| {
        Machine::run(|machine| {
            (machine.rank, machine.uuid) = (rank, Some(uuid.into()));
            // The driver's time slices make each kernel take twice as long.
            (0..20).for_each(|_| machine.launch("work", 10 * MS));
            machine.wait();
        })
    };
    let findings = Bench::with_model(&[rank(0, "GPU-a"), rank(1, "GPU-a")]).table("findings");
    assert_eq!(columns(&findings, &["rule", "ranks"]), json!([["shared_gpu", "0-1"]]));
    assert_near(&findings[0]["saving_ns"], 100 * MS, 1);
    assert_eq!(Bench::with_model(&[rank(0, "GPU-a"), rank(1, "GPU-b")]).rules(), [""; 0]);
}

#[test]
fn processes_that_follow_each_other_share_nothing_and_their_savings_add() {
    let process = |delay_ns| {
        Machine::run(|machine| {
            machine.uuid = Some("GPU-a".into());
            machine.compute(delay_ns);
            (0..10).for_each(|_| machine.launch_shaped("narrow", grid(SMS / 4), 10 * MS));
            machine.wait();
        })
    };
    let findings = Bench::with_model(&[process(0), process(200 * MS)]).table("findings");
    assert_eq!(columns(&findings, &["rule"]), json!([["small_grid"]]));
    assert_near(&findings[0]["saving_ns"], 150 * MS, 1);
}
