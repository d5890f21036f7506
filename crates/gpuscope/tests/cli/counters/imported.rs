//! The sections of ncu's profile of `kernels`, against the workload's known answers and ncu's own figures.

use serde_json::{Value, json};

use super::{KERNELS, assert_says, figures, printed};
use crate::bench::{Bench, columns, run};
use crate::imports::imported;

#[test]
fn counts_are_those_of_the_source() {
    let bench = imported(KERNELS);
    let [copy, strided, banks, chain] =
        ["stream_copy", "strided_read", "bank_conflicts", "fma_chain"].map(|name| figures(&bench, name));
    for figure in ["l1_read_bytes", "l1_written_bytes", "l2_read_bytes", "l2_written_bytes"] {
        assert_eq!(copy[figure], 256 << 20, "{figure}");
    }
    assert_eq!([&copy["load_sectors_per_request"], &copy["flops"], &copy["tensor_flops"]], [16, 0, 0]);
    assert_eq!(
        [
            &strided["load_sectors_per_request"],
            &strided["load_used_bytes_per_sector"],
            &strided["store_sectors_per_request"]
        ],
        [32, 4, 4]
    );
    assert_eq!(banks["bank_conflict_ways"].as_f64().unwrap().round(), 32.0);
    assert_eq!([&banks["shared_bytes"], &banks["bank_conflicts"]], [4096, 134_291_630]);
    // ncu gives this count as a rate with six decimals.
    assert!((chain["fp32_fma_thread_instructions"].as_f64().unwrap() / 17_716_740_096.0 - 1.0).abs() < 1e-6);
    assert_eq!(chain["load_sectors_per_request"], Value::Null);
}

#[test]
fn roofs_are_those_of_an_h200() {
    let points = imported(KERNELS).table("roofline");
    assert_eq!(
        columns(&points, &["short_name", "precision", "roof"]),
        json!([
            ["sweep", "fp64", "l2"],
            ["fma_chain", "fp32", "compute"],
            ["bank_conflicts", "fp32", "compute"]
        ])
    );
    let sweep = |column: &str| points[0][column].as_f64().unwrap();
    // 132 SMs with 64 FP64 units, and 1,504 bytes in a cycle of DRAM.
    assert_eq!(sweep("peak_flops_per_s"), 132.0 * 64.0 * 2.0 * 1_974_484_000.0);
    assert_eq!(sweep("dram_peak_bytes_per_s"), 1504.0 * 3_199_415_000.0);
    assert_eq!(sweep("flops"), 2.0 * 4096.0 * 4096.0);
    assert_eq!((points[1]["roof_pct"].as_f64().unwrap() * 10.0).round(), 953.0);
}

#[test]
fn the_report_draws_every_section() {
    let report = printed(&imported(KERNELS), "report run --top 1");
    let sweep = "
sweep<<<16, 256>>>: 1.50 ms, grid too small
  1 launch, 54.1% of the profiled time. NVIDIA H200, SMs at 1.97 GHz, DRAM at 3.20 GHz.
  To fix: small_grid (84% of its time), then uncoalesced_access (12% of its time).
  Speed of light                                    Launch
    Compute            ▎···················   1.1%    Occupancy          ██▌·················  12.5%
    Memory             ███▏················  15.8%      in theory        ████████████████████ 100.0%
";
    assert!(report.contains(sweep), "{report}");
    assert_says(
        &report,
        &[
            "FP64 22.4 GFLOP/s, 4.4% of the L2 roof, 0.137 FLOP/B of DRAM, 0.049 FLOP/B of L2",
            "│ SM │<── 512 MiB ──│ L1 │<── 135 MiB ──│ L2 │<── 128 MiB ──│ DRAM │",
            "│ │── 512 MiB ──>│ 85.3% hit │── 512 MiB ──>│ 86.7% hit │── 105 MiB ──>│ │",
            "Global loads: 524,288 requests, 32.0 sectors each, 8 of 32 B used",
            "16,126,720 executed, 0.34 a cycle on an SM",
            "long_scoreboard ██████████████▌····· 72.5%",
            "5 more kernels: choose with --name REGEX or --top N.",
            "Not measured: hot lines. To collect: gpuscope profile --set full -- COMMAND",
        ],
    );
    assert!(!report.contains("fma_chain<<<") && !report.contains("Over 100%"));
}

#[test]
fn a_share_over_100_is_shown_as_measured_and_explained() {
    let bench = imported(KERNELS);
    assert_says(
        &printed(&bench, "report run --name fma_chain"),
        &["100.2%! hit", "! Over 100%: the share is of counts from different runs"],
    );
    assert_eq!(figures(&bench, "fma_chain")["l2_hit_pct"], 100.151244);
}

#[test]
fn the_raw_page_gives_the_figures_that_ncu_prints_on_its_details_page() {
    let Some(samples) = gpuscope_test_support::samples() else { return };
    let (raw, details) = (imported(KERNELS), Bench::new());
    run(details.gpuscope("import -o run").arg(samples.join("own/kernels.ncu-details.csv"))).exits(0);
    let labels = [
        ("compute_pct", "Compute (SM) Throughput"),
        ("memory_pct", "Memory Throughput"),
        ("l1_pct", "L1/TEX Cache Throughput"),
        ("l2_pct", "L2 Cache Throughput"),
        ("dram_pct", "DRAM Throughput"),
        ("l1_hit_pct", "L1/TEX Hit Rate"),
        ("l2_hit_pct", "L2 Hit Rate"),
        ("occupancy_pct", "Achieved Occupancy"),
        ("theoretical_occupancy_pct", "Theoretical Occupancy"),
        ("waves", "Waves Per SM"),
        ("registers", "Registers Per Thread"),
        ("instructions", "Executed Instructions"),
        ("instructions_per_cycle", "Executed Ipc Active"),
        ("issue_pct", "One or More Eligible"),
        ("active_threads_per_warp", "Avg. Active Threads Per Warp"),
        ("working_threads_per_warp", "Avg. Not Predicated Off Threads Per Warp"),
        ("warp_cycles_per_instruction", "Warp Cycles Per Issued Instruction"),
    ];
    let printed_by_ncu = details.table("metrics");
    for kernel in ["stream_copy", "fma_chain", "strided_read", "bank_conflicts", "sweep", "increment"] {
        let ours = [figures(&raw, kernel), figures(&details, kernel)];
        for (figure, label) in labels {
            let theirs = printed_by_ncu
                .iter()
                .find(|row| row["short_name"] == kernel && row["metric"] == label && row["unit"] != "byte/s");
            let theirs = theirs.unwrap()["value"].as_f64().unwrap();
            assert!(
                ours.iter().all(|ours| (ours[figure].as_f64().unwrap() - theirs).abs() <= 0.00501),
                "{kernel}: {figure}"
            );
        }
        assert_eq!([&ours[1]["flops"], &ours[1]["l2_read_bytes"]], [&Value::Null; 2]);
    }
    assert_says(
        &printed(&details, "report run --top 1"),
        &[
            "Not measured: roofline, traffic of the caches, pipes, instruction mix, warp stalls, hot lines.",
            "ncu --set full --csv --page raw",
        ],
    );
}

#[test]
fn older_and_newer_pages_of_others_give_what_they_have() {
    let Some(samples) = gpuscope_test_support::samples() else { return };
    for (file, phrases) in [
        (
            "details_cc100_prof_preamble.log",
            ["406 us, latency-bound", "limited by registers", "288 blocks, 152 SMs, 1.89 waves"],
        ),
        (
            "details_rtx3070_decimal_comma.csv",
            ["337 us, latency-bound", "56.5% hit", "27.0 of 32 threads work"],
        ),
        (
            "metrics_windows_bom_crlf.csv",
            ["<─ 50.8 MiB ──│", "4,695,342 bank conflicts", "Not measured: speed of light, roofline"],
        ),
    ] {
        assert_says(
            &run(Bench::new().gpuscope("report").arg(samples.join("public/ncu").join(file))).exits(0).stdout,
            &phrases,
        );
    }
}
