//! Profiles that `gpuscope profile` made on a GPU.

use serde_json::json;

use crate::bench::{Bench, by, columns};

#[test]
fn each_planted_fault_is_named_and_the_fixed_kernels_have_none() {
    let bench = Bench::with_profiles();
    let rules = |run: &str| {
        let mut rows = bench.rows_of(&format!("report {run} --table findings"));
        rows.sort_by_key(|row| (row["name"].to_string(), row["rule"].to_string()));
        columns(&rows, &["rule"])
    };
    let of_others = [["bank_conflicts"], ["uncoalesced_access"]];
    assert_eq!(rules("kernels"), json!([of_others[0], of_others[1], ["small_grid"], ["uncoalesced_access"]]));
    assert_eq!(rules("kernels-collapsed"), json!(of_others));
    assert_eq!(rules("slips"), json!([["divergence"], ["unintended_fp64"], ["register_spills"]]));
    assert_eq!((rules("slips-fixed"), rules("matmul")), (json!([]), json!([])));
}

#[test]
fn the_hottest_line_is_the_one_that_does_the_work() {
    let mut lines = Bench::with_profiles().rows_of("report kernels --table gpu_lines");
    // Of each kernel's lines, the last one stays.
    lines.reverse();
    assert_eq!(
        by(&lines, "short_name", "line"),
        json!({"stream_copy": 8, "fma_chain": 15, "strided_read": 22, "bank_conflicts": 30, "sweep": 36, "increment": 39})
    );
}

#[test]
fn a_matrix_product_is_bound_by_its_tensor_cores() {
    let bench = Bench::with_profiles();
    assert_eq!(columns(&bench.rows_of("report matmul --table counters"), &["bound"]), json!([["compute"]]));
    let roofline = bench.rows_of("report matmul --table roofline");
    assert_eq!(columns(&roofline, &["precision", "roof"]), json!([["tensor_bf16", "compute"]]));
    let report = crate::bench::run(&mut bench.gpuscope("report matmul")).stdout;
    assert!(!report.lines().any(|line| line.contains("FP16 ") && line.contains('█')), "{report}");
}

#[test]
fn fp16_work_is_arithmetic_and_not_the_moves_that_borrow_its_instructions() {
    let bench = Bench::with_profiles();
    let points = bench.rows_of("report halves --table roofline");
    assert_eq!(
        columns(&points, &["short_name", "precision"]),
        json!([["half_chain", "fp16"], ["no_halves", "fp64"], ["half_axpy", "fp16"], ["widen", "fp32"]])
    );
    assert_eq!(points[2]["flops"], 4 * 4224 * 256);
    let busy = bench.rows_of("report halves --table sections --name half_chain");
    let busy_pct = by(&busy, "figure", "value")["pipe_fp16_pct"].as_f64().unwrap();
    assert!((points[0]["roof_pct"].as_f64().unwrap() - busy_pct).abs() < 1.0, "{busy_pct}");
    // These profiles say nothing of the code.
    for run in ["kernels", "kernels-collapsed"] {
        let sweep = bench.rows_of(&format!("report {run} --table counters --name sweep"));
        assert_eq!(sweep[0]["flops"], 2 * 4096 * 4096);
    }
}

#[test]
fn runs_that_profiled_more_or_fewer_launches_compare_by_all_launches() {
    let bench = Bench::with_profiles();
    let rows = bench.rows_of("diff train merged");
    let all =
        |metric: &str| rows.iter().find(|row| row["name"] == "kernels" && row["metric"] == metric).unwrap();
    assert_eq!(all("run_count")["base"], all("run_count")["new"]);
    assert!(all("run_ns")["change_pct"].as_f64().unwrap().abs() < 10.0, "{}", all("run_ns"));
    let wide = bench.rows_of("report train --table profiled --name nvjet");
    assert!(!wide.is_empty() && wide.iter().all(|row| row["bound"] != "small_grid"), "{wide:?}");
}
