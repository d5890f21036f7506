//! `--kind flow`.

use std::fs;

use serde_json::json;

use super::{Drawing, trace};
use crate::bench::{Bench, run};
use crate::compatibility::ZOO_V1;

#[test]
fn loops_and_branches_show_alike_in_a_recording_and_an_import() {
    let bench = Bench::with_recording(ZOO_V1);
    let (live, imported) = (Drawing::of(&bench, "run"), Drawing::of(&bench, &trace("zoo.nsys.sqlite.gz")));
    for arrow in
        ["even_step > odd_step x3", "odd_step > even_step x2", "odd_step > finish x1", "join > split x2"]
    {
        assert!(
            live.arrows.contains(&arrow.to_owned()) && imported.arrows.contains(&arrow.to_owned()),
            "{arrow}"
        );
    }
    assert_eq!(
        imported.boxes[..2],
        ["prepare | 1 launch, 101 us, 1.2% | first to start", "even_step | 3 launches, 602 us, 7.0%"]
    );
    assert_eq!((live.boxes.len(), live.sum_of("launch"), imported.sum_of("launch")), (12, 25, 25));
}

#[test]
fn thousands_of_kernels_fold_and_keep_the_heaviest_in_view() {
    let bench = Bench::new();
    bench.record("", "graph layers:750 instantiate replay:2");
    let drawing = Drawing::of(&bench, "run");
    drawing.notes("3,000 kernels are folded into 30 boxes");
    assert_eq!((drawing.boxes.len(), drawing.sum_of("launch")), (30, 6000));
    assert!(
        drawing.boxes.iter().any(|text| text.starts_with("attend_375 | 2 launches, 4.00 ms")),
        "{:?}",
        drawing.boxes
    );
    assert_eq!(Drawing::of(&bench, "run --boxes 5000").boxes.len(), 3000);
}

#[test]
fn a_tangle_keeps_its_frequent_arrows_and_tells_of_the_rest() {
    let (bench, mut random) = (Bench::new(), 1u64);
    let kernel = |step: u64| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        json!({"ph": "X", "cat": "kernel", "name": format!("k{}", random >> 56), "pid": 0, "tid": 7, "ts": 10 * step,
               "dur": 5, "args": {"device": 0, "stream": 7}})
    };
    let events: Vec<_> = (0..5000).map(kernel).collect();
    fs::write(bench.path("trace.json"), json!({"traceEvents": events}).to_string()).unwrap();
    let drawing = Drawing::of(&bench, "trace.json");
    drawing.notes("rare arrows are left out");
    assert_eq!((drawing.boxes.len(), drawing.arrows.len(), drawing.sum_of("launch")), (30, 60, 5000));
    run(&mut bench.gpuscope("graph trace.json -o flow.svg")).exits(0);
}

#[test]
fn the_picture_is_never_blank() {
    let bench = Bench::with_recording(ZOO_V1);
    let copies = Drawing::of(&bench, "run --name host_to_device");
    copies.warns("No kernel is among the work");
    assert_eq!(copies.arrows, ["host_to_device > device_to_host x1", "memset > host_to_device x1"]);
    Drawing::of(&bench, "run --from 1h").warns("No GPU work passes the filters");

    // A profile of counters has no starts.
    let profiled = Drawing::of(&bench, &trace("kernels.ncu-raw.csv.gz"));
    assert_eq!(profiled.arrows.len() as u64 + 1, profiled.sum_of("launch"));

    bench.record("--force", "launch:1:a stuck:b");
    let stuck = Drawing::of(&bench, "run");
    assert_eq!((&stuck.boxes[1][..], stuck.arrows.len()), ("b | 1 launch | 1 not seen to finish", 0));
    bench.record("--force", "push:only pop");
    Drawing::of(&bench, "run").warns("There is no GPU work to draw");
}
