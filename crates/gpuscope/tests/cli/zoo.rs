//! Tapes captured on a GPU, against the answers in `workloads/README.md`.

use serde_json::json;

use crate::bench::{Bench, NO_PROBLEMS, by, columns, run};

const MIB: u64 = 1 << 20;
const SPIN_US: [(&str, u64, i64); 10] = [
    ("prepare", 1, 100),
    ("even_step", 3, 200),
    ("odd_step", 3, 300),
    ("finish", 2, 100),
    ("slow_lane", 1, 4000),
    ("fast_lane", 1, 1000),
    ("split", 3, 50),
    ("left", 3, 400),
    ("right", 3, 100),
    ("join", 3, 50),
];

#[track_caller]
pub fn assert_answers(bench: &Bench) {
    let kernels = bench.table("kernels");
    let timed = |row: &serde_json::Value| row["count"].as_u64().unwrap() - row["untimed"].as_u64().unwrap();
    assert_eq!(kernels.iter().map(timed).sum::<u64>(), 25);
    let (counts, medians) = (by(&kernels, "short_name", "count"), by(&kernels, "short_name", "median_ns"));
    for (name, count, spin_us) in SPIN_US {
        assert_eq!(counts[name], count, "{name}");
        assert!((0..1500).contains(&(medians[name].as_i64().unwrap() - spin_us * 1000)), "{name}");
    }
    assert_eq!(
        by(&kernels, "short_name", "name")["scale<float, 3>"],
        "void demo::scale<float, 3>(float*, int)"
    );

    let copies = bench.table("copies");
    let each = |value: u64| json!({"memset": value, "host_to_device": value, "device_to_host": value});
    assert_eq!((by(&copies, "kind", "count"), by(&copies, "kind", "bytes")), (each(1), each(16 * MIB)));
    assert_eq!(by(&copies, "kind", "source")["host_to_device"], "pageable");
    assert_eq!(by(&copies, "kind", "destination")["device_to_host"], "pinned");

    let ranges = bench.table("ranges");
    assert_eq!(columns(&ranges, &["count", "unclosed"]), json!(vec![[1, 0]; 7]));
    assert!(by(&ranges, "name", "total_ns")["host_pause"].as_i64().unwrap() >= 49_000_000);
    assert_eq!(
        columns(&bench.table("contexts"), &["primary", "cache_config"]),
        json!([[true, "prefer_l1"], [false, "prefer_shared"]])
    );
}

#[test]
fn zoo_has_its_answers() {
    let bench = Bench::new();
    let ran = bench.record("", "tape:zoo").says("Kernels: 25 launches").says("exited with status 0");
    assert_eq!(ran.stdout, "");
    assert!(ran.stderr.lines().count() < 95, "{}", ran.stderr);
    assert_answers(&bench);
    assert_eq!(bench.problems(), NO_PROBLEMS);
    assert!(!bench.path("run/spool").exists());

    let calls = by(&bench.table("api"), "name", "count");
    assert_eq!([&calls["cudaLaunchKernel"], &calls["cudaGraphLaunch"]], [17, 3]);
    assert!(calls["cuLaunchKernel"].is_null() && calls["cudaFuncGetAttributes"].is_null());
    assert_eq!(
        by(&bench.table("waits"), "kind", "count"),
        json!({"context": 4, "stream": 1, "stream_for_event": 2})
    );
    assert_eq!(
        by(&bench.table("allocations"), "memory", "bytes"),
        json!({"device": 16 * MIB, "pinned": 16 * MIB})
    );
    assert_eq!(
        columns(&bench.table("shapes --name scale"), &["grid_x", "block_x", "occupancy_pct", "limited_by"]),
        json!([[16384, 256, 100.0, "none"]])
    );
    assert!(bench.table("contexts").iter().all(|row| row["create_cost_ns"].as_i64() > Some(0)));
}

#[test]
fn zoo_is_listed_in_start_order_with_each_launch() {
    let bench = Bench::new();
    bench.record("-q", "tape:zoo");
    let order = bench.rows("order");
    assert_eq!(order.len(), 28);
    assert!(order.is_sorted_by_key(|row| row["start_ns"].as_i64().unwrap()));
    assert!(order.iter().all(|row| row["launch_ns"].as_i64().unwrap() < row["start_ns"].as_i64().unwrap()));
    assert_eq!(order.iter().filter(|row| !row["graph"].is_null()).count(), 12);
    let folded = columns(&bench.rows("order --fold"), &["name"]);
    assert_eq!(
        folded.as_array().unwrap()[..3],
        [json!(["prepare"]), json!(["(even_step, odd_step) x3"]), json!(["finish"])]
    );

    // The two lanes overlap, so the GPU was busy for less than the sum of its work.
    let sum_ns: i64 = order.iter().map(|row| row["duration_ns"].as_i64().unwrap()).sum();
    let device = &bench.table("devices")[0];
    let [busy_ns, idle_ns, span_ns] =
        ["busy_ns", "idle_ns", "span_ns"].map(|name| device[name].as_i64().unwrap());
    assert!(busy_ns < sum_ns - 1_000_000 && idle_ns > 50_000_000);
    assert_eq!(busy_ns + idle_ns, span_ns);
}

#[test]
fn all_calls_and_whole_graphs_are_there_on_request() {
    let bench = Bench::new();
    bench.record("--api all --graphs whole", "tape:zoo-whole").says("Kernels: 13 launches");
    assert_eq!(columns(&bench.table("graphs"), &["count"]), json!([[3]]));
    assert_eq!(by(&bench.table("api"), "name", "count")["cudaFuncGetAttributes"], 1);
    assert_eq!(bench.problems(), NO_PROBLEMS);
}

#[test]
fn a_cupti_that_cannot_trace_single_calls_gives_the_same() {
    let (old, new) = (Bench::new(), Bench::new());
    run(old.recorder("--graphs whole", "tape:zoo").env("STANDIN_OLD", "1"))
        .exits(0)
        .says("they need CUPTI 12.5");
    new.record("-q", "tape:zoo");
    assert_answers(&old);
    assert_eq!(by(&old.table("api"), "name", "count"), by(&new.table("api"), "name", "count"));
}

#[test]
fn unified_memory_traffic_is_counted() {
    let bench = Bench::new();
    bench.record("-q", "tape:managed");
    assert_eq!(
        by(&bench.table("copies"), "kind", "bytes"),
        json!({"unified_host_to_device": 8 * MIB, "unified_device_to_host": 8 * MIB})
    );
    assert_eq!(by(&bench.table("allocations"), "memory", "bytes"), json!({"managed": 8 * MIB}));
}

#[test]
fn a_driver_call_under_a_runtime_call_counts_once() {
    let bench = Bench::new();
    // Enough to fill many buffers, so that some pairs are split between two.
    bench.record("-q", "nested:20000:tick");
    assert_eq!(by(&bench.table("api"), "name", "count"), json!({"cudaLaunchKernel": 20000}));
    assert_eq!(bench.kernel_counts(), json!({"tick": 20000}));
    assert_eq!(bench.problems(), NO_PROBLEMS);
}

#[test]
fn demo_without_a_gpu_reports_on_the_built_in_recording_and_says_so() {
    let bench = Bench::new();
    let printed = run(&mut bench.gpuscope("demo")).exits(0).stdout;
    assert!(printed.contains("built-in recording") && printed.contains("Kernels: 400 launches"), "{printed}");
    run(&mut bench.gpuscope("demo -o run")).exits(0);
    assert_eq!(bench.kernel_counts(), json!({"diffuse": 200, "cool": 200}));
    run(&mut bench.gpuscope("demo -o run")).exits(1).says("already holds a recording");
}
