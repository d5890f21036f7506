//! `gpuscope diff`.

use gpuscope_model::events::CopyKind::HostToDevice;
use gpuscope_model::events::MemoryKind::Pinned;
use serde_json::{Value, json};

use super::machine::{MIB, MS, Machine, SMS, US, grid};
use crate::bench::{Bench, Ran, Rows, columns, repository, run};

/// Each kernel runs 50 times, for its time with a jitter of 1%.
fn kernels(list: &[(&str, i64)]) -> Machine {
    Machine::run(|machine| {
        for step in 0..50 {
            list.iter().for_each(|(name, ns)| machine.launch(name, ns + ns / 100 * (step % 2 * 2 - 1)));
        }
        machine.wait();
    })
}

pub fn pair(base: Machine, new: Machine) -> Bench {
    let bench = Bench::with_model(&[new]);
    bench.add_model("base", &[base]);
    bench
}

fn of_metric(bench: &Bench, metric: &str, wanted: &[&str]) -> Value {
    columns(
        &bench.rows("diff base").into_iter().filter(|row| row["metric"] == metric).collect::<Rows>(),
        wanted,
    )
}

pub fn gate(bench: &Bench, flags: &str) -> Ran {
    run(&mut bench.gpuscope(&format!("diff base run --fail-above {flags}")))
}

#[test]
fn kernels_are_compared_with_the_largest_change_first() {
    let bench = pair(
        kernels(&[("same", MS), ("slower", MS), ("jitter", MS), ("gone", 100 * US)]),
        kernels(&[("same", MS), ("slower", 1250 * US), ("jitter", 1010 * US), ("come", 50 * US)]),
    );
    assert_eq!(
        of_metric(&bench, "total_ns", &["name", "base", "new", "change_pct", "within_noise"]),
        json!([
            ["slower", 50 * MS, 62_500 * US, 25.0, false],
            ["gone", 5 * MS, null, null, null],
            ["come", null, 2500 * US, null, null],
            ["jitter", 50 * MS, 50_500 * US, 1.0, true],
            ["same", 50 * MS, 50 * MS, 0.0, true],
        ])
    );
    let text = run(&mut bench.gpuscope("diff base run")).exits(0).stdout;
    for (name, words) in
        [("slower", "+25.0%  slower"), ("jitter", "noise"), ("gone", "removed"), ("come", "added")]
    {
        assert!(text.lines().any(|line| line.ends_with(name) && line.contains(words)), "{text}");
    }
    gate(&bench, "24.9")
        .exits(1)
        .says("slower grew by 25.0%, from 50.0 ms to 62.5 ms, which is more than 24.9%");
    gate(&bench, "25").exits(0);
    gate(&bench, "0.5 --name jitter").exits(0);
    gate(&bench, "0.5 --name jitter --ignore-noise").exits(0);
}

#[test]
fn the_gate_is_not_passed_by_renaming_or_by_running_nothing() {
    gate(&pair(kernels(&[("old", MS)]), kernels(&[("new", 2 * MS)])), "5")
        .exits(1)
        .says("the time of all kernels grew");
    gate(&pair(kernels(&[("old", MS)]), kernels(&[])), "5").exits(1).says("nothing to compare");
}

#[test]
fn generated_names_are_matched_even_when_their_numbers_shift() {
    let bench = pair(
        kernels(&[("triton_poi_fused_add_1", MS), ("triton_poi_fused_add_2", 3 * MS), ("jacobi_42_gpu", MS)]),
        kernels(&[
            ("triton_poi_fused_add_2", MS),
            ("triton_poi_fused_add_3", 3 * MS),
            ("jacobi_45_gpu", 2 * MS),
        ]),
    );
    assert_eq!(
        of_metric(&bench, "total_ns", &["base_name", "name", "change_pct"]),
        json!([
            ["jacobi_42_gpu", "jacobi_45_gpu", 100.0],
            ["triton_poi_fused_add_1", "triton_poi_fused_add_2", 0.0],
            ["triton_poi_fused_add_2", "triton_poi_fused_add_3", 0.0],
        ])
    );
}

#[test]
fn sizes_that_differ_within_a_run_are_no_noise_and_spread_within_one_size_is() {
    let program = |scale: i64, is_one_size: bool| {
        Machine::run(|machine| {
            for size in [1, 10].repeat(20) {
                machine.launch_shaped(
                    "k",
                    grid(SMS * if is_one_size { 1 } else { size }),
                    i64::from(size) * scale * US,
                );
            }
        })
    };
    for is_one_size in [false, true] {
        let bench = pair(program(100, is_one_size), program(110, is_one_size));
        assert_eq!(
            of_metric(&bench, "total_ns", &["change_pct", "within_noise"]),
            json!([[10.0, is_one_size]])
        );
    }
}

#[test]
fn copies_calls_ranges_and_idle_time_are_compared_too() {
    let program = |first_step: i64, factor: i64| {
        Machine::run(|machine| {
            for step in first_step..first_step + 10 {
                machine.range(&format!("ProfilerStep#{step}"), |machine| {
                    machine.copy(HostToDevice, Pinned, factor as u64 * MIB, false);
                    machine.call("cudaMalloc", factor * MS);
                    machine.launch("work", MS);
                    machine.wait();
                });
            }
        })
    };
    let bench = pair(program(1, 1), program(100, 3));
    let changed = |metric| of_metric(&bench, metric, &["name", "base", "new", "within_noise"])[0].clone();
    assert_eq!(changed("copy_bytes"), json!(["host_to_device", 10 * MIB, 30 * MIB, false]));
    assert_eq!(changed("api_ns"), json!(["cudaMalloc", 10 * MS, 30 * MS, false]));
    assert_eq!(changed("range_count"), json!(["ProfilerStep#N", 10, 10, true]));
    assert_eq!(changed("idle_ns"), json!(["allocation", 10 * MS, 30 * MS, false]));
    assert_eq!(
        of_metric(&bench, "run_ns", &["name"]),
        json!([["span"], ["step"], ["busy"], ["idle"], ["kernels"]])
    );
    gate(&bench, "1").exits(1).says("the step grew");
}

#[test]
fn a_recording_compares_with_a_trace_of_nsys() {
    let bench = Bench::with_recording(crate::compatibility::ZOO_V1);
    let trace = repository().join("tests/traces/zoo.nsys.sqlite.gz");
    let printed = run(bench.gpuscope("diff --format json").arg(trace).arg("run")).exits(0).stdout;
    let rows: Rows = serde_json::from_str(&printed).unwrap();
    let kernels: Rows = rows.into_iter().filter(|row| row["metric"] == "total_ns").collect();
    assert_eq!(kernels.len(), 12, "{kernels:#?}");
    assert!(kernels.iter().all(|row| row["change_pct"].is_number()), "{kernels:#?}");
}

#[test]
fn wrong_usage_is_told() {
    let bench = pair(kernels(&[("a", MS)]), kernels(&[("a", MS)]));
    for percent in ["-3", "many", "NaN"] {
        gate(&bench, percent).exits(2).says("expected a percentage");
    }
    gate(&bench, "5%").exits(0);
    run(&mut bench.gpuscope("diff base")).exits(2);
    run(&mut bench.gpuscope("diff base nowhere")).exits(1).says("nowhere does not exist");
}

#[test]
fn a_retuned_template_is_the_same_kernel_and_a_new_one_is_told() {
    let bench = pair(
        kernels(&[("big", 100 * MS), ("void k<128>()", MS)]),
        kernels(&[("big", 100 * MS), ("void k<256>()", 3 * MS), ("come", US)]),
    );
    gate(&bench, "5").exits(1).says("k<256> grew by 200.0%").says("1 kernel is only in the new run");
}

#[test]
fn a_shift_of_each_tiny_launch_is_noise() {
    let bench = pair(kernels(&[("tick", 1000)]), kernels(&[("tick", 1090)]));
    gate(&bench, "5").exits(0);
}
