//! Steps that are found without annotations.

use serde_json::json;

use super::assert_near;
use super::machine::{MS, Machine, US};
use crate::bench::{Bench, by, columns, run};

/// A model of four layers, whose first step also sets up an optimizer and whose step 12 stalls.
fn training(machine: &mut Machine) {
    (0..7).for_each(|_| machine.launch("fill", 5 * US));
    for step in 0..30 {
        machine.range("load", |machine| machine.compute(if step == 12 { 9 * MS } else { MS }));
        machine.launch("embed", 100 * US);
        (0..4).for_each(|_| {
            ["gemm", "add", "gemm", "norm"].into_iter().for_each(|name| machine.launch(name, 100 * US))
        });
        machine.launch("loss", 100 * US);
        (0..4).for_each(|_| ["gemm", "grad"].into_iter().for_each(|name| machine.launch(name, 100 * US)));
        if step == 0 {
            machine.compute(50 * MS);
            (0..20).for_each(|_| machine.launch("fill", 5 * US));
        }
        machine.launch("update", 100 * US);
        machine.launch("add", 100 * US);
        machine.wait();
    }
    machine.compute(20 * MS);
    machine.launch("save", 100 * US);
}

#[test]
fn steps_have_their_time_spread_and_slow_ones() {
    let bench = Bench::with_program(training);
    let usual_ns = MS + 28 * 100 * US + 27 * 500 + 12_500;
    assert_eq!(
        columns(
            &bench.table("loops"),
            &["steps", "warm_up_steps", "slow_steps", "operations", "median_ns", "min_ns", "max_ns"]
        ),
        json!([[30, 1, 1, 28, usual_ns, usual_ns, usual_ns + 8 * MS]])
    );
    assert_near(&bench.table("loops")[0]["deviation_ns"], (8e6 / 29f64.sqrt()) as i64, 1);
    let slow = bench.table("steps").into_iter().filter(|row| row["slow"] == true).collect();
    assert_eq!(
        columns(&slow, &["step", "phase", "operations", "cause", "range"]),
        json!([[0, "startup", 48, "host", null], [12, "steady", 28, "host", "load"]])
    );
    let report = run(&mut bench.gpuscope("report run")).exits(0).stdout;
    assert!(
        report.split_once("Slowest steps").unwrap().1.lines().nth(2).unwrap().contains("load"),
        "{report}"
    );
}

#[test]
fn start_up_is_kept_apart_from_the_steady_state() {
    let bench = Bench::with_program(training);
    let idle = bench.table("idle");
    assert_eq!(by(&idle, "cause", "steady_ns")["host"], 29 * MS + 8 * MS);
    assert_eq!(by(&idle, "cause", "after_ns")["host"], 20 * MS);
    assert_near(&by(&idle, "cause", "startup_ns")["host"], 49 * MS, 2);
    let findings = bench.table("findings");
    // Without the waits, each load hides behind the step before it. The slow one does so only in part.
    assert_eq!(columns(&findings, &["rule"]), json!([["frequent_waits"]]));
    assert_near(&findings[0]["saving_ns"], 28 * MS + 2800 * US, 8);
}

#[test]
fn a_loop_goes_on_beyond_the_operations_in_which_it_is_found() {
    let bench = Bench::with_program(|machine| {
        machine.launch("x", US);
        let (template, mut start_ns) = (machine.kernels[0], machine.now_ns + MS);
        machine.kernels.clear();
        for name in ["a", "b", "c"].into_iter().cycle().take(300_000).chain(["d"]) {
            start_ns += 2 * US;
            let work = gpuscope_model::events::Work { start_ns: Some(start_ns), ..template.work };
            machine.add_kernel(name, template.shape, work);
        }
    });
    assert_eq!(columns(&bench.table("loops"), &["steps", "median_ns"]), json!([[100_000, 6 * US]]));
}

#[test]
fn without_a_loop_there_are_no_steps_and_no_phases() {
    let bench =
        Bench::with_program(|machine| ["a", "b", "c"].into_iter().for_each(|name| machine.launch(name, MS)));
    assert_eq!((bench.table("loops").len(), bench.table("steps").len()), (0, 0));
    assert_eq!(columns(&bench.table("gaps"), &["phase"]), json!([[null], [null]]));
    assert_eq!(columns(&bench.table("idle"), &["cause", "steady_ns"]), json!([["queued", null]]));
}
