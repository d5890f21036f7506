//! What is written, and whether other programs can read it.

use std::fs;

use gpuscope_test_support::{files_matching, samples, tool};

use crate::bench::{Bench, run};
use crate::compatibility::ZOO_V1;

/// All that an SVG file shows, with a line for each text.
fn shown(svg: &str) -> String {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).unwrap();
    assert!(!document.descendants().any(|node| node.has_tag_name("script")));
    let texts =
        document.descendants().filter(|node| node.has_tag_name("text")).filter_map(|node| node.text());
    texts.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_name_of_the_file_gives_its_form_and_it_is_replaced_only_when_asked() {
    let bench = Bench::with_recording(ZOO_V1);
    let graph = |flags: &str| run(&mut bench.gpuscope(&format!("graph run {flags}")));
    let read = |name: &str| fs::read_to_string(bench.path(name)).unwrap();
    assert_eq!(graph("-o flow.svg").exits(0).stdout + &graph("-o flow.dot").exits(0).stderr, "");
    assert!(shown(&read("flow.svg")).contains("scale<float, 3>"));
    assert_eq!(graph("-o - --format svg").exits(0).stdout, read("flow.svg"));
    assert_eq!(graph("-o -").exits(0).stdout, read("flow.dot"));
    graph("--kind cuda -o flow.svg").exits(1).says("replace it with --force");
    graph("--kind cuda -o flow.svg --force").exits(0);
    assert!(read("flow.svg").contains("Graph 2"));
    graph("-o none/flow.svg").exits(1).says("its folder does not exist");
    for flags in [
        "-o flow.png",
        "-o a.svg --boxes 0",
        "-o a.svg --boxes 501",
        "-o a.svg --top 1",
        "-o a.svg --cubin b",
        "",
    ] {
        graph(flags).exits(2);
    }
}

#[test]
fn names_stay_text_in_svg_and_through_graphviz() {
    let bench = Bench::new();
    fs::write(bench.path("name"), "\"];a->b\\N&amp;\x1b[2J\n\\").unwrap();
    fs::write(bench.path("long"), "w".repeat(500_000)).unwrap();
    bench.record("", "push:</b><script> graph node:@name:1 push:@long node:@long:1:0 pop instantiate pop replay:1 graph instantiate");
    let escaped = "\"];a->b\\N&amp;\\u{1b}[2J\\n\\";
    for kind in ["flow", "cuda"] {
        let svg =
            run(&mut bench.gpuscope(&format!("graph run --kind {kind} -o - --format svg"))).exits(0).stdout;
        let is_text = |svg: &str| {
            shown(svg).contains(escaped) && shown(svg).contains("</b><script>") == (kind == "cuda")
        };
        assert!(is_text(&svg) && svg.len() < 20_000, "{svg}");
        run(&mut bench.gpuscope(&format!("graph run --kind {kind} -o {kind}.dot"))).exits(0);
        let Some(dot) = tool("dot") else { continue };
        let rendered = run(bench.command(dot).args(["-Tsvg", &format!("{kind}.dot")])).exits(0);
        assert!(is_text(&rendered.stdout), "{}", rendered.stdout);
        assert_eq!((rendered.stdout.matches("class=\"edge\"").count(), rendered.stderr.as_str()), (1, ""));
    }
}

#[test]
fn real_traces_are_drawn() {
    let (Some(samples), bench) = (samples(), Bench::new()) else { return };
    let svg = |path: &std::path::Path, kind: &str| {
        shown(
            &run(bench.gpuscope(&format!("graph -o - --format svg --kind {kind}")).arg(path)).exits(0).stdout,
        )
    };
    let paths = [
        files_matching(&samples, "public/kineto/m*"),
        files_matching(&samples, "public/nsys/v202[45]*.sqlite"),
    ]
    .concat();
    assert!(paths.len() > 3 && paths.iter().all(|path| svg(path, "flow").contains("first to start")));
    // Its 70 launches are five each of 14 graphs.
    let graphs = svg(&samples.join("public/kineto/a100_cuda_graphs.json.gz"), "cuda --top 20");
    assert_eq!(
        (graphs.matches("Unnumbered graph ").count(), graphs.matches("\n5 replays").count()),
        (14, 14)
    );
}
