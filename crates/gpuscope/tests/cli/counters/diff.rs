//! Two profiles side by side.

use serde_json::json;

use super::*;
use crate::bench::{Rows, columns};

fn rows(bench: &Bench, arguments: &str) -> Rows {
    serde_json::from_str(&printed(bench, &format!("diff {arguments} --format json"))).unwrap()
}

#[test]
fn every_section_of_sweep_shows_its_change() {
    let (bench, files) = (Bench::new(), format!("{} {}", trace(KERNELS), trace(COLLAPSED)));
    assert_says(
        &printed(&bench, &format!("diff {files} --top 2")),
        &[
            "Base: sweep<<<16, 256>>>: 1.50 ms, grid too small New: sweep<<<65536, 256>>>: 69.8 us, memory-bound",
            "Findings in base: small_grid, uncoalesced_access. In new: none.",
            "Speed of light duration_ns 1.50 ms 69.8 us -95.3% compute_pct 1.1% 56.8% +55.7 points",
            "Launch blocks 16 65,536 x 4,096",
            "fp64_roof_pct 4.4% 72.0% +67.6 points",
            "│ ·····////////nN 100 GFLOP/s ┤··/////// │// b B",
            "load_sectors_per_request 32.0 8.00 -75.0%",
            "Pipes pipe_alu_pct 5.8% 45.0%",
            "Instructions instructions 16,126,720 40,894,464",
            "stall_long_scoreboard_pct 72.5% 58.0%",
            "Pipes: the same, within noise",
        ],
    );
    let sweep = rows(&bench, &format!("{files} --name sweep"));
    let changes = |metric: &str| {
        let found = sweep.iter().filter(|row| row["metric"] == metric).cloned().collect();
        columns(&found, &["kind", "base", "new", "change_pct", "within_noise"])
    };
    assert_eq!(changes("load_sectors"), json!([["counter", 16_777_216, 4_194_304, -75.0, false]]));
    assert_eq!(changes("registers"), json!([["counter", 28, 28, 0.0, true]]));
    assert_eq!(changes("total_ns")[0][2], 69_792);
}

#[test]
fn the_gate_goes_by_duration_alone() {
    let diff = |base, new| {
        run(&mut Bench::new().gpuscope(&format!("diff {} {} --fail-above 20", trace(base), trace(new))))
    };
    diff(KERNELS, COLLAPSED).exits(0);
    diff(COLLAPSED, KERNELS).exits(1).says("sweep grew by 2048.6%, from 69.8 us to 1.50 ms");
}

#[test]
fn equal_shapes_are_paired_first_and_a_missing_section_is_no_change() {
    let bench = Bench::new();
    let sized = |blocks, ns| launch("k", blocks, 256, ns);
    save(&bench, "base", &[Profiled::of([sized(800, 90e3), sized(1600, 10e3), launch("gone", 1, 1, 1e3)])]);
    save(&bench, "run", &[Profiled::of([sized(1600, 50e3).with_pipe("fma", 40.0), sized(3200, 30e3)])]);
    let mut found = rows(&bench, "base run");
    found.retain(|row| ["duration_ns", "pipe_fma_pct"].contains(&row["metric"].as_str().unwrap()));
    assert_eq!(
        columns(&found, &["shape", "base", "new"]),
        json!([
            ["<<<3200, 256>>>", 90_000, 30_000],
            ["<<<1600, 256>>>", 10_000, 50_000],
            ["<<<1600, 256>>>", null, 40]
        ])
    );
    assert_says(&printed(&bench, "diff base run"), &["Pipes: not measured in base"]);
}
