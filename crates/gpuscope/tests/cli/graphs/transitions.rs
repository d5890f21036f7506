//! Which kernel started after which.

use serde_json::{Value, json};

use crate::bench::{Bench, STANDIN, columns, run};
use crate::compatibility::ZOO_V1;

fn pairs(bench: &Bench, flags: &str) -> Value {
    columns(&bench.table(&format!("transitions {flags}")), &["from_short_name", "to_short_name", "count"])
}

#[test]
fn every_kernel_but_the_first_follows_one() {
    let bench = Bench::with_recording(ZOO_V1);
    let rows = bench.table("transitions");
    assert_eq!(rows.iter().map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), 24);
    assert_eq!(columns(&rows, &["from", "to", "count"])[0], json!(["even_step()", "odd_step()", 3]));
    let overlapping = rows.iter().find(|row| row["from"] == "slow_lane()").unwrap();
    assert_eq!((&overlapping["to"], &overlapping["gap_ns"]), (&json!("fast_lane()"), &json!(0)));
}

#[test]
fn a_name_keeps_its_real_neighbours() {
    assert_eq!(
        pairs(&Bench::with_recording(ZOO_V1), "--name even_step"),
        json!([["even_step", "odd_step", 3], ["odd_step", "even_step", 2], ["prepare", "even_step", 1]])
    );
}

#[test]
fn nothing_follows_across_processes_windows_or_a_kernel_without_times() {
    let bench = Bench::new();
    let script = "$player launch:2:a launch:1:b && $player launch:2:a stuck:c";
    run(bench.gpuscope("record -o run -- sh -c").arg(script).env("player", &STANDIN.player)).exits(0);
    assert_eq!(pairs(&bench, ""), json!([["a", "a", 2], ["a", "b", 1]]));

    let step = "push:step launch:1:a launch:1:b pop launch:1:outside";
    bench.record("--force --range step", &format!("launch:1:outside {step} {step}"));
    assert_eq!(pairs(&bench, ""), json!([["a", "b", 2]]));
}

#[test]
fn a_graph_that_was_traced_whole_stands_for_its_kernels() {
    let bench = Bench::new();
    bench.record("--graphs whole", "tape:zoo-whole");
    assert_eq!(
        pairs(&bench, "--name graph"),
        json!([["graph 2", "graph 2", 2], ["fast_lane", "graph 2", 1], ["graph 2", "parent", 1]])
    );
}
