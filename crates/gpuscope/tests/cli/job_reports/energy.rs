//! Energy and power.

use gpuscope_model::energy::EnergyKind::{CpuPackage, Gpu, Node};
use gpuscope_model::energy::EnergySource;
use serde_json::json;

use super::model::{MS, Model, assert_has};
use crate::bench::{Bench, columns};

#[test]
fn a_source_that_two_read_counts_once() {
    let first = Model::meter("n0").read_energy(CpuPackage, "package-0", &[100.0; 4]);
    let second = Model { now_ns: 250 * MS, ..Model::meter("n0") };
    let second = second.read_energy(CpuPackage, "package-0", &[100.0, 100.0, 300.0]);
    let elsewhere = Model::meter("n1").read_energy(CpuPackage, "package-0", &[10.0]);
    let bench = Bench::with_job([second, first, elsewhere, Model::lone()]);
    let figures = ["host", "joules", "mean_watts", "peak_watts", "duration_ns"];
    assert_eq!(
        columns(&bench.table("energy --name package"), &figures),
        json!([["n0", 75.0, 136.364, 300.0, 550 * MS], ["n1", 1.0, 10.0, 10.0, 100 * MS]])
    );
    assert_eq!(bench.table("energy --name package --from 50ms --to 500ms")[0]["joules"], 55.0);
    let power = bench.table("power --rank 0");
    assert_eq!(power.len(), 6);
    assert_eq!(columns(&power, &["start_ns", "duration_ns", "watts"])[4], json!([400 * MS, 50 * MS, 100.0]));
    assert_has(&bench.printed("report --table energy"), "▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▇███");
}

#[test]
fn the_power_that_a_gpu_gives_at_first_is_no_peak_of_this_run() {
    let mut meter = Model::meter("n0").read_energy(Gpu, "GPU-0-0", &[100.0; 12]);
    for (index, reading) in meter.readings.iter_mut().enumerate() {
        reading.watts = Some(if index < 9 { 600.0 } else { 120.0 });
    }
    assert_eq!(Bench::with_job([meter, Model::lone()]).table("energy")[0]["peak_watts"], 120.0);
}

fn job() -> Bench {
    let mut ranks = Model::ranks(2);
    ranks[0].launch(MS).work("main@a.c:1", 200 * MS);
    ranks[1].process.host = Some("n1".into());
    let mut meter = Model::meter("n0")
        .read_energy(Gpu, "GPU-0-0", &[300.0, 500.0])
        .read_energy(Gpu, "GPU-0-1", &[70.0; 2]);
    let problem = Some("RAPL needs root here.".into());
    meter.sources.push(EnergySource { source: 2, kind: CpuPackage, problem, ..EnergySource::default() });
    Bench::with_job(ranks.into_iter().chain([meter]))
}

#[test]
fn what_is_absent_says_why() {
    let bench = job();
    let nobody = "No recorder ran on this host, so nothing read its counters.";
    assert_eq!(
        columns(&bench.table("energy"), &["host", "kind", "joules", "used", "problem"]),
        json!([
            ["n0", "gpu", 80.0, true, null],
            ["n0", "gpu", 14.0, false, null],
            ["n0", "cpu_package", null, null, "RAPL needs root here."],
            ["n0", "node", null, null, "The host has no such counter."],
            ["n1", "gpu", null, null, nobody],
            ["n1", "cpu_package", null, null, nobody],
            ["n1", "node", null, null, nobody],
        ])
    );
    let summary = bench.printed("report");
    assert_has(&summary, "80 J 400 W 500 W");
    assert_has(&summary, "absent: some of GPU, CPU package, node.");
    assert!(!summary.contains("GPU-0-1"), "{summary}");
}

#[test]
fn a_meter_is_no_process() {
    let mut program = Model::lone();
    program.launch(MS);
    let bench = Bench::with_job([program, Model::meter("n0").read_energy(Node, "node", &[800.0; 2])]);
    assert_has(&bench.printed("report"), "1 rank, 1 thread, 1 node.");
    let trace = bench.printed("export --to chrome -o -");
    assert_eq!([trace.matches("process_name").count(), trace.matches("node power (W)").count()], [1, 2]);
}
