//! What each pass finds, and what is made of the passes.

use std::fs;

use serde_json::json;

use super::*;
use crate::bench::{NO_PROBLEMS, by};

/// After the guards, each pass has one probe of the kernel's input and one of the cache.
const PROBES: &str = "--metrics probe__input_a.sum,probe__cache_a.sum,dram__bytes_read.sum,probe__input_b.sum,\
                      probe__cache_b.sum,dram__bytes_write.sum,probe__input_c.sum,probe__cache_c.sum";
const FLUSHED: f64 = 0.0;
const WARM: f64 = 1.0;

#[test]
fn a_launch_has_its_counters_and_its_statistics() {
    let bench = Bench::new();
    bench.profile("", "blocks:8 run:1:_Z5scalePf").says("scale<<<8, 128>>>: 8.00 us");
    let rows = bench.table("metrics");
    let (values, units) = (by(&rows, "metric", "value"), by(&rows, "metric", "unit"));
    for (name, value, unit) in [
        (DURATION, 8000, "ns"),
        ("sm__cycles_active.avg", 1500, "cycle"),
        ("dram__bytes_read.sum", 4096, "byte"),
        ("launch__registers_per_thread", 32, "register/thread"),
        ("launch__sm_count", 4, "SM"),
    ] {
        assert_eq!((&values[name], &units[name]), (&json!(value), &json!(unit)), "{name}");
    }
    // The guards were not asked for.
    assert!(bench.values("lts__").is_empty());
}

#[test]
fn every_pass_finds_the_same_memory_and_flushed_caches() {
    let bench = Bench::new();
    bench.profile(PROBES, "run:2:add").shows("device=2 runs=8");
    assert_eq!(bench.values("probe__input"), [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
    assert_eq!(bench.values("probe__cache"), [FLUSHED; 6]);
}

#[test]
fn caches_are_warm_on_request_and_flushed_without_replay_too() {
    for (flags, expected) in
        [("--warm-caches", WARM), ("--replay none", FLUSHED), ("--replay none --warm-caches", WARM)]
    {
        let bench = Bench::new();
        bench.profile(&format!("{PROBES} {flags} --launch-skip 1 --launches-each 1"), "run:4:add");
        assert_eq!(bench.values("probe__cache"), [expected; 3], "{flags}");
    }
}

#[test]
fn without_replay_nothing_runs_again_and_merged_values_are_marked() {
    let bench = Bench::new();
    let ran = bench.profile(&format!("--replay none {PROBES}"), "run:5:add").shows("device=5 runs=5");
    assert!(ran.stderr.contains("merged"), "{}", ran.stderr);
    assert_eq!(bench.values("probe__input"), [0.0, 1.0, 2.0]);
    assert_eq!(bench.metric(BYTES_WRITTEN, &["merged_launches"]), json!([[3]]));
    assert_eq!(bench.metric("launch__grid_size", &["merged_launches"]), json!([[null]]));
    assert_eq!(bench.problems(), NO_PROBLEMS);
}

#[test]
fn without_replay_a_kernel_with_too_few_launches_lacks_counters_and_that_is_said() {
    let bench = Bench::new();
    let steps = format!("run:1:once {}", "run:1:even run:1:odd ".repeat(4));
    bench.profile("--replay none", &steps).says("missing for once: without replay, all take 2 launches");
    assert_eq!(bench.measured(), "even odd");
    assert_eq!(bench.values(DURATION).len(), 3);
}

#[test]
fn the_full_set_samples_each_kernel_once_and_keeps_its_lines() {
    let bench = Bench::new();
    fs::write(bench.path("kernel.cu"), "// A kernel.\ntotal += 1;\n").unwrap();
    bench.profile("--set full", "target:variable run:3:add").shows("variable=3 runs=9");
    fs::remove_file(bench.path("kernel.cu")).unwrap();
    let report = run(&mut bench.gpuscope("report run")).exits(0).stdout;
    assert!(
        report.contains("kernel.cu:2  long_scoreboard 70%, wait 30%") && report.contains("total += 1;"),
        "{report}"
    );
    assert_eq!(bench.problems(), NO_PROBLEMS);
}

#[test]
fn a_failure_of_sampling_costs_only_the_hot_lines() {
    for function in ["cuptiPCSamplingEnable", "cuptiPCSamplingStart", "cuptiPCSamplingGetData"] {
        let bench = Bench::new();
        let ran = bench.profile_failing(&format!("{function}:1:999"), "--set full", "run:2:add");
        assert!(ran.stdout.starts_with("device=2 "), "{function}: {}", ran.stdout);
        ran.says(&format!("No hot lines for add: {function} gave"));
        assert_eq!(bench.measured(), "add add");
    }
}

/// Each waits for the other while it has the counters, so it must give them up meanwhile.
#[test]
fn processes_on_one_gpu_take_turns() {
    let bench = Bench::new();
    let programs = "$player run:1:first touch:1 await:2 run:1:third touch:3 & \
                    $player await:1 run:1:second touch:2 await:3 run:1:fourth; wait";
    let mut command = bench.shell(r#"$gpuscope profile -o run -- sh -c "$programs""#);
    run(command.env("programs", programs).env("STANDIN_UUID", "1")).exits(0);
    let expected = json!({"first": 32, "second": 32, "third": 32, "fourth": 32});
    let rows = bench.table("metrics").into_iter().filter(|row| row["metric"] == BYTES_WRITTEN).collect();
    assert_eq!(by(&rows, "short_name", "value"), expected);
    assert_eq!(bench.problems(), NO_PROBLEMS);
}
