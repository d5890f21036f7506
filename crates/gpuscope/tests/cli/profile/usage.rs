//! The names of metrics, and wrong usage.

use gpuscope_test_support::{cuda_releases, skip};

use super::*;

#[test]
fn an_unknown_metric_suggests_names_before_the_program_starts() {
    let bench = Bench::new();
    let flags = format!("--metrics dram__bytes_raed.sum --cupti {}", STANDIN.library.display());
    run(&mut bench.profiler(&flags, "say:started"))
        .exits(2)
        .says("did you mean dram__bytes_read.sum")
        .shows("");
    assert!(!bench.path("run").exists());
}

/// Here only the program knows where its CUPTI is.
#[test]
fn an_unknown_metric_that_is_found_late_costs_no_other() {
    let bench = Bench::new();
    bench
        .profile(&format!("--metrics dram__bytes_raed.sum,{BYTES_WRITTEN}"), "run:1:add")
        .says("did you mean dram__bytes_read.sum");
    assert_eq!(bench.measured(), "add");
}

#[test]
fn the_metrics_of_the_gpu_are_listed() {
    let arguments = format!("profile --list-metrics --cupti {}", STANDIN.library.display());
    let listed = run(&mut Bench::new().gpuscope(&arguments)).exits(0).stdout;
    assert_eq!(listed.lines().next(), Some("dram__bytes_read.sum\tbyte\tmade up"));
}

#[test]
fn the_metrics_of_a_chip_are_listed_without_a_gpu() {
    let Some(releases) = cuda_releases() else { return };
    let release = releases.into_iter().find(|release| release.version == (13, 0));
    let Some(release) = release.or_else(|| skip("there is no wheel of CUPTI 13.0")) else { return };
    let bench = Bench::new();
    let list = |flags: &str| {
        run(bench.gpuscope(&format!("profile --list-metrics {flags} --cupti")).arg(&release.folder))
    };

    let all = list("--chip GH100").exits(0).stdout;
    assert!(all.lines().count() > 2000 && all.lines().all(|line| line.split('\t').count() == 3));
    assert!(all.contains("\ndram__bytes_read.sum\tbyte\t"));
    let one = list("--chip gh100 --metrics dram__bytes_read").exits(0).stdout;
    assert!(one.lines().all(|line| line.starts_with("dram__bytes_read.")), "{one}");
    assert!(one.contains("dram__bytes_read.sum.per_second\tbyte/s\t"), "{one}");

    list("--chip GH100 --metrics dram__bytes_raed.sum").exits(2).says("did you mean dram__bytes_read.sum");
    list("--chip H100").exits(1).says("does not know the chip H100").says("GH100");
}

#[test]
fn wrong_usage_names_the_flag_and_starts_nothing() {
    let bench = Bench::new();
    run(&mut bench.gpuscope("profile")).exits(2).says("<CMD>");
    for flags in [
        "--set everything",
        "--replay twice",
        "--kernel (",
        "--launch-count 0",
        "--launches-each 0",
        "--launch-skip few",
        "--patience 0s",
        "--metrics a,,b",
        "--chip GH100",
        "--list-metrics",
    ] {
        run(&mut bench.profiler(flags, "say:started")).exits(2).says(words(flags).next().unwrap()).shows("");
    }
    assert!(!bench.path("run").exists());
}
