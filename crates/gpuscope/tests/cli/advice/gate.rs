//! `diff --fail-above` judges the step, or else the run, and the kernels.

use std::fs;

use serde_json::json;

use super::diff::{gate, pair};
use super::machine::{MS, Machine, US};
use crate::bench::{Bench, run};

/// `host_ns` gives the time that the host takes before each step.
fn training(steps: i64, host_ns: impl Fn(i64) -> i64) -> Machine {
    Machine::run(|machine| {
        for step in 0..steps {
            machine.compute(host_ns(step));
            ["forward", "backward"].iter().for_each(|name| machine.launch(name, 500 * US));
            machine.wait();
        }
    })
}

#[test]
fn a_slower_step_fails_although_its_kernels_are_the_same() {
    let bench = pair(training(40, |_| MS), training(40, |_| 9 * MS));
    gate(&bench, "5").exits(1).says("the step grew by 397.");
    gate(&bench, "400").exits(0);
    gate(&bench, "5 --name .").exits(0);
}

#[test]
fn noise_and_what_lies_outside_the_steps_pass() {
    let usual = || training(40, |_| MS);
    gate(&pair(usual(), training(40, |_| 1150 * US)), "5").exits(0);
    gate(&pair(usual(), training(40, |step| if step < 2 { 500 * MS } else { MS })), "5").exits(0);
    gate(&pair(usual(), training(40, |step| if step == 20 { 500 * MS } else { MS })), "5").exits(0);
    gate(&pair(usual(), training(20, |_| MS)), "5").exits(0);
    gate(&pair(usual(), training(20, |_| 2 * MS)), "5").exits(1).says("the step grew");
}

#[test]
fn steps_that_vary_much_have_more_noise() {
    let uneven = |shift_ns| training(12, move |step| step * 7 % 12 * MS + shift_ns);
    gate(&pair(uneven(0), uneven(2 * MS)), "5").exits(0);
    gate(&pair(uneven(0), uneven(20 * MS)), "5").exits(1).says("the step grew");
}

#[test]
fn a_stall_in_every_eighth_step_fails() {
    let stalling = training(80, |step| if step % 8 == 7 { 40 * MS } else { MS });
    gate(&pair(training(80, |_| MS), stalling), "5").exits(1).says("the mean step grew");
}

#[test]
fn without_steps_the_run_is_judged() {
    let once = |pause_ns| {
        Machine::run(|machine| {
            machine.launch("first", MS);
            machine.compute(pause_ns);
            machine.launch("second", MS);
        })
    };
    gate(&pair(once(10 * MS), once(50 * MS)), "5").exits(1).says("the run grew");
    gate(&pair(once(10 * MS), once(10_500 * US)), "1").exits(0);
}

/// In `small_copies` the two runs have different loops, and the slower one has the shorter step.
#[test]
fn every_planted_fault_fails_and_its_fix_passes() {
    let bench = Bench::with_twins();
    let faulty = gpuscope_test_support::files_matching(&bench.path(""), "*-faulty");
    assert_eq!(faulty.len(), 13);
    for faulty in faulty.iter().map(|path| path.file_name().unwrap().to_str().unwrap()) {
        let fixed = faulty.replace("faulty", "fixed");
        run(&mut bench.gpuscope(&format!("diff {fixed} {faulty} --fail-above 5"))).exits(1).says("grew by");
        run(&mut bench.gpuscope(&format!("diff {faulty} {fixed} --fail-above 5"))).exits(0);
    }
}

#[test]
fn a_job_without_a_gpu_is_judged_by_its_length_and_must_not_fail() {
    let bench = Bench::new();
    let record =
        |name: &str, script| run(bench.gpuscope(&format!("record -qf -o {name} -- sh -c")).arg(script));
    record("base", "true").exits(0);
    record("run", "sleep 1").exits(0);
    for filter in ["", "--rank 0"] {
        gate(&bench, &format!("5 {filter}")).exits(1).says("the run grew");
        run(&mut bench.gpuscope(&format!("diff run base --fail-above 5 {filter}"))).exits(0);
    }
    gate(&bench, "5 --name gemm").exits(1).says("nothing to compare");
    record("run", "exit 3").exits(3);
    gate(&bench, "1000000").exits(1).says("it is incomplete. The program exited with status 3");
}

#[test]
fn a_trace_without_a_gpu_is_judged_by_its_length() {
    let bench = Bench::new();
    for (duration_us, status) in [(104_000, 0), (200_000, 1)] {
        for (name, us) in [("base", 100_000), ("run", duration_us)] {
            let event = json!({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "ts": 1, "dur": us});
            fs::write(bench.path(name), json!([event]).to_string()).unwrap();
        }
        gate(&bench, "2").exits(status);
    }
}
