//! Each fault is named with its gain, and its healthy twin is left alone.

use serde_json::{Value, json};

use super::*;
use crate::bench::columns;
use crate::imports::imported;

#[track_caller]
fn savings(launch: Launch) -> Value {
    by(&Profiled::of([launch]).bench().table("findings"), "rule", "saving_ns")
}

#[test]
fn the_planted_faults_are_named_and_no_others() {
    let bench = imported(KERNELS);
    assert_eq!(
        columns(&bench.table("findings"), &["rule", "name", "saving_ns"]),
        json!([
            ["small_grid", "sweep(double *, int, int)", 1_263_377],
            ["bank_conflicts", "bank_conflicts(float *)", 513_725],
            ["uncoalesced_access", "sweep(double *, int, int)", 177_155],
            ["uncoalesced_access", "strided_read(const float *, float *)", 26_567],
        ])
    );
    let report = printed(&bench, "report run");
    assert!(report.find("What to fix").unwrap() < report.find("Speed of light").unwrap());
    assert_says(
        &report,
        &[
            "It has 16 blocks for 132 SMs.",
            "conflict 32.0-way",
            "loads take 32.0 sectors a request where 4.0 would do",
        ],
    );
    assert_eq!(bench.table("findings --name uncoalesced").len(), 2);
    assert_eq!(
        columns(&bench.table("findings --name strided"), &["name"]),
        json!([["strided_read(const float *, float *)"]])
    );
}

#[test]
fn the_estimate_for_sweep_is_what_fixing_it_gained() {
    let estimated_ns: f64 = imported(KERNELS)
        .table("findings --name sweep")
        .iter()
        .map(|row| row["saving_ns"].as_f64().unwrap())
        .sum();
    let fixed = imported(COLLAPSED);
    let gained_ns = 1_499_584.0 - figures(&fixed, "sweep")["duration_ns"].as_f64().unwrap();
    assert!((estimated_ns / gained_ns - 1.0).abs() < 0.01, "{estimated_ns} for {gained_ns}");
    assert_eq!(fixed.table("findings --name sweep").len(), 0);
}

#[test]
fn a_small_grid_gains_until_the_sms_are_full_or_a_unit_is_at_its_peak() {
    let with_blocks = |blocks, memory_pct| Launch { blocks, ..kernel(1.0, memory_pct) };
    assert_eq!(savings(with_blocks(25, 10.0)), json!({"small_grid": 750_000}));
    assert_eq!(savings(with_blocks(25, 40.0)), json!({"small_grid": 600_000}));
    assert_eq!(savings(with_blocks(200, 10.0)), json!({"small_grid": 750_000}));
    assert_eq!(savings(launch("k", 25, 256, 1e6)), json!({"small_grid": 750_000}));
    for healthy in
        [with_blocks(25, 70.0), with_blocks(96, 40.0), with_blocks(800, 10.0), launch("k", 1, 32, 3e3)]
    {
        assert_eq!(savings(healthy), json!({}));
    }
}

#[test]
fn uncoalesced_access_counts_only_sectors_that_cost_time() {
    let loading = |dram_bytes, accesses| {
        kernel(5.0, 80.0)
            .with(&[(DRAM, 80.0), ("dram__bytes.sum", dram_bytes)])
            .accessing("global", "ld", accesses)
    };
    assert_eq!(savings(loading(1024e6, [1e6, 32e6, 8.0])), json!({"uncoalesced_access": 600_000}));
    // Without the bytes used, the threads may be taking 16 each.
    assert_eq!(savings(loading(1024e6, [1e6, 32e6, 0.0])), json!({"uncoalesced_access": 400_000}));
    let (wide, broadcast) = (loading(512e6, [1e6, 16e6, 32.0]), loading(32e6, [1e6, 1e6, 4.0]));
    let caught_by_the_caches = loading(256e6, [1e6, 32e6, 8.0]).with(&[(DRAM, 92.0)]);
    let busy_computing = loading(1024e6, [1e6, 32e6, 8.0]).with(&[(COMPUTE, 95.0)]);
    for healthy in [wide, broadcast, caught_by_the_caches, busy_computing] {
        assert_eq!(savings(healthy), json!({}));
    }
}

#[test]
fn bank_conflicts_gain_the_needless_turns() {
    assert_eq!(savings(conflicting(kernel(10.0, 80.0), 80e6, 60e6)), json!({"bank_conflicts": 600_000}));
    assert_eq!(savings(conflicting(kernel(10.0, 80.0), 80e6, 20e6)), json!({}));
    assert_eq!(savings(conflicting(kernel(10.0, 80.0), 4e6, 3e6)), json!({}));
}

#[test]
fn spills_gain_their_share_of_the_memory_path() {
    let spilling = |sectors| {
        kernel(10.0, 80.0).accessing("global", "ld", [1e6, 4e6, 32.0]).accessing(
            "local",
            "st",
            [sectors / 4.0, sectors, 32.0],
        )
    };
    assert_eq!(savings(spilling(12e6)), json!({"register_spills": 600_000}));
    assert_eq!(savings(spilling(1e5)), json!({}));
}

#[test]
fn divergence_is_not_small_blocks_or_one_thread_driving_the_tensor_cores() {
    let working = |threads| kernel(80.0, 5.0).with(&[(WORKING_THREADS, threads), (ISSUE, 80.0)]);
    assert_eq!(savings(working(8.0)), json!({"divergence": 600_000}));
    let driving = working(8.0).with(&[(COMPUTE, 92.0), (ISSUE, 20.0)]).with_pipe("tensor", 92.0);
    for healthy in [working(28.0), Launch { threads: 8, ..working(8.0) }, driving] {
        assert_eq!(savings(healthy), json!({}));
    }
}

#[test]
fn fp64_is_unintended_only_beside_floats() {
    let peak = |letter| format!("sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained");
    let storing = |sectors| {
        let doubles =
            kernel(80.0, 5.0).with(&[(peak('d'), 400.0), (peak('f'), 12_800.0)]).with(&[(SM_HZ, 2e9)]);
        doubles.executing("dfma", 6e8).executing("ffma", 0.0).with_pipe("fp64", 80.0).accessing(
            "global",
            "st",
            [1e4, sectors, 32.0],
        )
    };
    assert_eq!(savings(storing(4e4)), json!({"unintended_fp64": 775_000}));
    assert_eq!(savings(storing(16e4).executing("ffma", 6e8)), json!({"unintended_fp64": 775_000}));
    assert_eq!(savings(storing(8e4)), json!({}));
    assert_eq!(savings(storing(8e4).executing("conversion", 6e8)), json!({}));
    assert_eq!(savings(storing(4e4).with(&[(MEMORY, 95.0)])), json!({}));
}

#[test]
fn two_faults_never_save_the_same_time() {
    let both = conflicting(kernel(5.0, 90.0), 90e6, 81e6)
        .with(&[(DRAM, 5.0), ("lts__throughput.avg.pct_of_peak_sustained_elapsed", 60.0)]);
    // The banks' fix stops at the 60% that L2 needs, and coalescing at the 90% that the banks needed before it.
    assert_eq!(savings(both.accessing("global", "ld", [1e6, 32e6, 4.0])), json!({"bank_conflicts": 400_000}));
}

#[test]
fn a_saving_is_of_all_launches_of_one_rank() {
    let rank = Profiled::of(vec![launch("k", 25, 256, 1e6); 4]);
    let bench = Bench::new();
    save(&bench, "run", &[rank.clone(), rank]);
    assert_eq!(
        columns(&bench.table("findings"), &["saving_ns", "saving_pct", "ranks"]),
        json!([[3_000_000, 75.0, "0-1"]])
    );
}
