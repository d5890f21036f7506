//! Profiles as `gpuscope profile` writes them.

use gpuscope_model::measures::{PcSample, SourceLine};
use gpuscope_nvidia::metrics::Evaluator;
use gpuscope_nvidia::metrics::sets::{self, Set};
use gpuscope_test_support::{cuda_releases, seeded, skip};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::bench::columns;

fn evaluator(chip: &str) -> Option<Evaluator> {
    let release = cuda_releases()?.into_iter().find(|release| release.version == (13, 0));
    let folder = release.or_else(|| skip("there is no wheel of CUPTI 13.0"))?.folder;
    Some(Evaluator::new(&gpuscope_nvidia::locate::resolve(&folder).unwrap(), chip, None).unwrap())
}

fn with_set(set: Set, evaluator: &Evaluator, value: impl Fn(usize) -> f64) -> Launch {
    let names = sets::names(set, evaluator).into_iter().enumerate();
    launch("k", 1000, 256, 0.0).with(&names.map(|(place, name)| (name, value(place))).collect::<Vec<_>>())
}

#[test]
fn the_sets_fill_their_sections_on_every_chip() {
    for chip in ["GA100", "GA102", "AD102", "GH100", "GB100", "GB202"] {
        let Some(evaluator) = evaluator(chip) else { return };
        let [basic, full] =
            [Set::Basic, Set::Full].map(|set| Profiled::of([with_set(set, &evaluator, |_| 10.0)]).bench());
        let beyond_basic =
            "Not measured: roofline, traffic of the caches, pipes, instruction mix, warp stalls, hot lines.";
        assert_says(&printed(&basic, "report run"), &[beyond_basic, "DRAM: 20 B at"]);
        assert_says(&printed(&full, "report run"), &["Not measured: hot lines."]);
        let points = full.table("roofline");
        let precisions = by(&points, "precision", "roof");
        for precision in ["fp64", "fp32", "fp16", "tensor_bf16", "tensor_fp16", "tensor_tf32", "tensor_int8"]
        {
            assert!(precisions[precision].is_string(), "{chip}: {precision}");
        }
        assert_eq!(precisions["tensor_fp8"].is_string(), !chip.starts_with("GA"), "{chip}");
        assert!(
            points[0]["l2_peak_bytes_per_s"].is_number() && points[0]["dram_peak_bytes_per_s"].is_number()
        );
        let found = figures(&full, "k");
        for figure in [
            "load_used_bytes_per_sector",
            "local_sectors",
            "bank_conflicts",
            "l2_hit_pct",
            "pipe_fp64_pct",
            "mix_tensor_pct",
            "stall_long_scoreboard_pct",
        ] {
            assert!(found[figure].is_number(), "{chip}: {figure}");
        }
    }
}

#[test]
fn values_captured_on_a_gpu_give_the_verdicts() {
    let csv = fs::read_to_string(repository().join("tests/counters/kernels.range.values.csv")).unwrap();
    let shapes = [
        ("stream_copy", 65_536),
        ("fma_chain", 4224),
        ("strided_read", 8192),
        ("bank_conflicts", 4096),
        ("sweep", 16),
    ];
    let launches = shapes.into_iter().enumerate().map(|(number, (name, blocks))| {
        let cells = csv.lines().filter_map(|line| line.strip_prefix(&format!("{number},"))?.split_once(','));
        launch(name, blocks, 256, 0.0)
            .with(&cells.map(|(name, value)| (name, value.parse().unwrap())).collect::<Vec<_>>())
    });
    let bench = Profiled::of(launches).bench();
    let counters = bench.table("counters");
    assert_eq!(
        columns(&counters, &["bound"]),
        json!([["memory"], ["compute"], ["memory"], ["memory"], ["small_grid"]])
    );
    assert_eq!(
        [&counters[0]["dram_bytes"], &counters[0]["tensor_flops"]],
        [&json!(268_451_328 + 267_259_136), &Value::Null]
    );
    // The file has ten digits of 17,716,740,096.
    assert_eq!(figures(&bench, "fma_chain")["fp32_fma_thread_instructions"], 17_716_740_100u64);
    // Two of its nineteen stall reasons are no ground for shares.
    assert_eq!(figures(&bench, "stream_copy")["stall_long_scoreboard_pct"], Value::Null);
}

#[test]
fn without_counters_there_are_times_launch_statistics_and_theoretical_occupancy() {
    let bench = Profiled::of([
        launch("tiny_blocks", 6400, 32, 50e3),
        launch("ncclDevKernel_AllReduce", 8, 512, 900e3),
    ])
    .bench();
    assert_eq!(
        figures(&bench, "tiny_blocks"),
        json!({"duration_ns": 50_000, "blocks": 6400, "block_threads": 32, "registers": 32, "shared_bytes": 0, "waves": 2, "theoretical_occupancy_pct": 50})
    );
    assert_eq!(
        columns(&bench.table("counters"), &["compute_pct", "dram_bytes", "flops", "bound"])[0],
        json!([null, null, null, null])
    );
    assert_eq!(bench.table("findings").len(), 0);
    assert_says(
        &printed(&bench, "report run"),
        &[
            "It waits for its peers, so it is never replayed and has no counters.",
            "Occupancy at most ██████████·········· 50.0% limited by the SM's block slots 6,400 blocks, 100 SMs, 2.00 waves",
            "Not measured: speed of light, achieved occupancy, roofline,",
        ],
    );
}

#[test]
fn launches_of_one_shape_are_shown_once_by_their_median() {
    let measured = |ns| launch("step", 400, 256, ns).with(&[(COMPUTE, ns / 1000.0), (MEMORY, 1.0)]);
    let unprofiled = Launch { metrics: Vec::new(), ..measured(0.0) };
    let refused = launch("step", 400, 256, 71e3);
    let launches = [measured(90e3), measured(70e3), measured(72e3), refused, launch("step", 800, 256, 5e3)];
    let bench = Profiled::of(launches.into_iter().chain(vec![unprofiled; 6])).bench();
    assert_eq!(
        columns(
            &bench.table("profiled"),
            &["grid", "launch", "count", "profiled", "duration_ns", "total_ns", "compute_pct"]
        ),
        json!([["400", 2, 10, 4, 72_000, 303_000 + 6 * 72_000, 72.0], ["800", 4, 1, 1, 5000, 5000, null]])
    );
    assert_says(
        &printed(&bench, "report run"),
        &["Shown is the median of 4 profiled, which took 70.0 us to 90.0 us."],
    );
}

#[test]
fn merged_values_are_marked() {
    let merged = Launch {
        merged_launches: Some(10),
        ..launch("k", 400, 256, 8e3).with(&[(COMPUTE, 80.0), (MEMORY, 5.0)])
    };
    let bench = Profiled::of([merged]).bench();
    let by_figure = by(&bench.table("sections"), "figure", "merged_launches");
    assert_eq!([&by_figure["compute_pct"], &by_figure["registers"]], [&json!(10), &Value::Null]);
    assert_eq!(by(&bench.table("metrics"), "metric", "merged_launches")[COMPUTE], 10);
    assert_eq!(bench.table("counters")[0]["merged_launches"], 10);
    assert_says(
        &printed(&bench, "report run"),
        &["Values are merged from 10 launches, without replay.", "Speed of light (merged) Launch Compute"],
    );
}

#[test]
fn tensor_work_goes_under_the_dense_roof_unless_it_is_faster() {
    let product = |name, flops| {
        let peak = ("sm__ops_path_tensor_src_bf16_dst_fp32.sum.peak_sustained", 1e6);
        launch(name, 100, 384, 1e6)
            .with(&[("sm__ops_path_tensor_src_bf16_dst_fp32.sum", flops), peak, (SM_HZ, 2e9)])
            .executing("ffma", 1e6)
    };
    let bench = Profiled::of([product("dense", 0.9e12), product("sparse", 1.5e12)]).bench();
    let mut points = bench.table("roofline");
    points.retain(|point| point["precision"] == "tensor_bf16");
    assert_eq!(
        columns(&points, &["peak_flops_per_s", "roof_pct"]),
        json!([[1e15 as u64, 90.0], [2e15 as u64, 75.0]])
    );
    assert_eq!(
        columns(&bench.table("counters"), &["flops", "tensor_flops"])[0],
        json!([2_000_000, 900_000_000_000u64])
    );
}

fn sample(line: Option<u32>, offset: u64, stall: &str, samples: u64) -> PcSample {
    let file = line.map(|_| "/src/app/solve.cu".into());
    PcSample {
        function: "_Z5solvePf".into(),
        offset,
        file,
        line,
        stall: stall.into(),
        samples,
        ..PcSample::default()
    }
}

#[test]
fn samples_add_up_by_line_over_ranks() {
    let mut rank = Profiled::of([launch("solve(float*)", 400, 256, 8e3)]);
    rank.samples = vec![
        sample(Some(12), 0x40, "long_scoreboard", 30),
        sample(Some(12), 0x50, "long_scoreboard", 30),
        sample(Some(12), 0x50, "wait", 20),
        sample(Some(14), 0x90, "barrier", 20),
    ];
    rank.source = vec![SourceLine {
        file: "/src/app/solve.cu".into(),
        line: 12,
        text: "  =x[i] + y[j];\x1b[2J".into(),
    }];
    let bench = Bench::new();
    save(&bench, "run", &[rank.clone(), rank]);
    assert_eq!(
        columns(&bench.table("gpu_lines"), &["file", "line", "samples", "percent", "stall", "stall_pct"]),
        json!([
            ["/src/app/solve.cu", 12, 160, 80.0, "long_scoreboard", 75.0],
            ["/src/app/solve.cu", 14, 40, 20.0, "barrier", 100.0]
        ])
    );
    assert_says(
        &printed(&bench, "report run"),
        &[
            "2 launches on ranks 0-1",
            "Warp stalls (from samples) long_scoreboard ████████████········ 60.0%",
            r"80.0% solve.cu:12 long_scoreboard 75%, wait 25% =x[i] + y[j];\u{1b}[2J 20.0% solve.cu:14 barrier 100%",
        ],
    );
    assert_says(
        &printed(&bench, "report run --table gpu_lines --format csv"),
        &[r",'=x[i] + y[j];\u{1b}[2J"],
    );
    assert_eq!(bench.table("gpu_lines --rank 1")[0]["samples"], 80);
}

#[test]
fn without_lineinfo_there_are_offsets() {
    let samples = vec![sample(None, 0x1a0, "mio_throttle", 5)];
    let bench = Profiled { samples, ..Profiled::of([launch("solve(float*)", 400, 256, 8e3)]) }.bench();
    assert_eq!(columns(&bench.table("gpu_lines"), &["file", "line", "offset"]), json!([[null, null, 0x1a0]]));
    assert_says(
        &printed(&bench, "report run"),
        &["100.0% solve+0x1a0 mio_throttle 100%", "Build with nvcc -lineinfo"],
    );
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn no_values_break_a_table_or_a_chart(
        values in prop::collection::vec(prop::sample::select(&[0.0, 0.0, 1e-300, 0.5, 3.0, 130.0, 1e6, 2e9, 9e29, 1e300, -1.0, f64::NAN][..]), 128),
    ) {
        let Some(evaluator) = evaluator("GH100") else { return Ok(()) };
        let bench = Profiled::of([with_set(Set::Full, &evaluator, |place| values[place])]).bench();
        let mut texts = vec![printed(&bench, "report run"), printed(&bench, "diff run run")];
        for table in ["counters", "profiled", "sections", "roofline"] {
            bench.table(table);
        }
        let saved_pct: f64 = bench.table("findings").iter().map(|row| row["saving_pct"].as_f64().unwrap()).sum();
        prop_assert!((0.0..=100.0).contains(&saved_pct));
        for kind in ["roofline", "memory"] {
            texts.push(printed(&bench, &format!("graph run --kind {kind} --baseline run -o -")));
            roxmltree::Document::parse(texts.last().unwrap()).unwrap();
        }
        let is_no_number = regex::Regex::new(r"\b(NaN|inf)\b").unwrap();
        prop_assert_eq!(texts.iter().find(|text| is_no_number.is_match(text)), None);
    }
}
