//! The roofline and the memory chart as SVG.

use roxmltree::{Document, Node};

use super::*;
use crate::compatibility::ZOO_V1;
use crate::imports::imported;

fn texts(svg: &str) -> Vec<String> {
    let document = Document::parse(svg).unwrap();
    document
        .descendants()
        .filter(|node| node.has_tag_name("text"))
        .map(|node| node.text().unwrap().to_owned())
        .collect()
}

fn number(node: Node, attribute: &str) -> f64 {
    node.attribute(attribute).unwrap().parse().unwrap()
}

#[test]
fn both_points_lie_where_the_axes_say() {
    let svg = printed(
        &imported(COLLAPSED),
        &format!("graph run --kind roofline --name sweep --baseline {} -o -", trace(KERNELS)),
    );
    let document = Document::parse(&svg).unwrap();
    let label = |text| {
        document.descendants().find(|node| node.has_tag_name("text") && node.text() == Some(text)).unwrap()
    };
    let circle = |class| {
        document
            .descendants()
            .find(|node| node.has_tag_name("circle") && node.attribute("class") == Some(class))
            .unwrap()
    };
    let (one_x, ten_x) = (number(label("1"), "x"), number(label("10"), "x"));
    // A label's baseline is 4 below its line.
    let (tera_y, ten_tera_y) =
        (number(label("1 TFLOP/s"), "y") - 4.0, number(label("10 TFLOP/s"), "y") - 4.0);
    for (class, flops_per_byte, teraflops) in [("base", 0.1372, 0.02238), ("point", 0.1389, 0.4808)] {
        let read = |value: f64, one: f64, ten: f64| 10f64.powf((value - one) / (ten - one));
        assert!(
            (read(number(circle(class), "cx"), one_x, ten_x) / flops_per_byte - 1.0).abs() < 0.01,
            "{class}"
        );
        assert!(
            (read(number(circle(class), "cy"), tera_y, ten_tera_y) / teraflops - 1.0).abs() < 0.01,
            "{class}"
        );
    }
    for roof in [
        "FP64 33.1 TFLOP/s",
        "FP32 66.2 TFLOP/s",
        "FP16 132 TFLOP/s",
        "Tensor BF16 1.06 PFLOP/s",
        "DRAM 4.81 TB/s",
        "L2 10.3 TB/s",
    ] {
        label(roof);
    }
}

#[test]
fn the_memory_chart_has_each_arrow() {
    let bench = imported(KERNELS);
    run(&mut bench.gpuscope("graph run --kind memory --name strided -o memory.svg")).exits(0);
    let mut arrows = texts(&fs::read_to_string(bench.path("memory.svg")).unwrap());
    arrows.retain(|text| text.ends_with("read") || text.ends_with("written"));
    assert_eq!(
        arrows,
        [
            "64.0 MiB read",
            "8.00 MiB written",
            "64.0 MiB read",
            "8.00 MiB written",
            "128 MiB read",
            "8.47 MiB written"
        ]
    );
    run(&mut bench.gpuscope("graph run --kind memory --top 2 -o -"))
        .exits(0)
        .says("These are the first 2 of 6 kernels.");
}

#[test]
fn a_name_stays_text() {
    let arithmetic =
        [("sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained", 1e4), (SM_HZ, 1e9)];
    let dram = [
        ("dram__bytes.sum", 1e6),
        ("dram__bytes.sum.peak_sustained", 1e3),
        ("dram__cycles_elapsed.avg.per_second", 1e9),
    ];
    let bench = Profiled::of([launch("a&\"\x1b</text>", 400, 256, 1e4)
        .executing("ffma", 1e6)
        .with(&arithmetic)
        .with(&dram)])
    .bench();
    for kind in ["roofline", "memory"] {
        let found = texts(&printed(&bench, &format!("graph run --kind {kind} -o -")));
        assert!(found.iter().any(|text| text.contains(r#"a&"\u{1b}</text>"#)), "{found:?}");
    }
    assert!(!(printed(&bench, "report run") + &printed(&bench, "diff run run")).contains('\x1b'));
}

#[test]
fn wrong_use_and_missing_counters_are_explained() {
    let bench = Bench::with_recording(ZOO_V1);
    let graph = |flags: &str| run(&mut bench.gpuscope(&format!("graph run {flags}")));
    for kind in ["roofline", "memory"] {
        let ran = graph(&format!("--kind {kind} -o -"))
            .exits(0)
            .says("To collect: gpuscope profile --set full -- COMMAND");
        assert!(texts(&ran.stdout)[1].starts_with("No kernel here has"));
    }
    graph("--kind roofline -o a.dot").exits(2).says("has no DOT form");
    graph("--baseline run -o a.svg").exits(2).says("--baseline needs --kind roofline or memory");
    graph("--kind memory --baseline nowhere -o a.svg").exits(1).says("nowhere");
    assert!(!bench.path("a.svg").exists());
}
