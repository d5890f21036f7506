//! Energy, from a made-up `/sys` and a stand-in for NVML.

use std::fs;

use serde_json::json;

use super::{assert_within, despite_noise, number, row};
use crate::bench::{Bench, by, columns};

/// The first package wraps.
const ADVANCE: &str = "sleep 0.5; cd sys; echo 5000000 > new; mv new class/powercap/intel-rapl:0/energy_uj; \
                       echo 1300 J 17 us > new; mv new cray/pm_counters/energy; sleep 0.3";

fn with_counters() -> Option<Bench> {
    let bench = Bench::built(&["cc -shared -fPIC $tests/nvml.c -o libnvidia-ml.so.1"])?;
    let zones = [
        ("intel-rapl:0", "package-0"),
        ("intel-rapl:0:0", "core"),
        ("intel-rapl-mmio:0", "package-0"),
        ("intel-rapl:1", "package-1"),
    ];
    let zone = |(zone, name)| {
        [("name", name), ("energy_uj", "90000000"), ("max_energy_range_uj", "100000000")]
            .map(|(file, text)| (format!("class/powercap/{zone}/{file}"), text))
    };
    let others =
        [("class/powercap/intel-rapl:1/energy_uj", "no number"), ("cray/pm_counters/energy", "1000 J 16 us")];
    for (path, text) in
        zones.into_iter().flat_map(zone).chain(others.map(|(path, text)| (path.to_owned(), text)))
    {
        let path = bench.path("sys").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    Some(bench)
}

#[test]
fn each_source_counts_once_however_many_recorders_read_it() {
    despite_noise(|| {
        let Some(bench) = with_counters() else { return };
        let rank =
            |rank, script| format!("PMI_RANK={rank} PMI_SIZE=2 $gpuscope record -o run -- sh -c '{script}'");
        let script = format!(
            "GPUSCOPE_SYSFS=$PWD/sys LD_LIBRARY_PATH=$PWD; export GPUSCOPE_SYSFS LD_LIBRARY_PATH; {} & {}; wait",
            rank(0, ADVANCE),
            rank(1, "sleep 2")
        );
        bench.sh(&script).unwrap().exits(0);
        let sources = bench.table("energy");
        let joules = by(&sources, "id", "joules");
        assert_eq!(
            [&joules["package-0"], &joules["node"], &joules["package-1"], &joules["GPU-3"]],
            [&json!(15.0), &json!(300.0), &json!(null), &json!(null)]
        );
        assert_eq!(sources.len(), 6);
        assert_within(number(&row(&sources, "id", "GPU-1")["mean_watts"]), 190.0..=210.0);
        assert_within(number(&row(&sources, "id", "GPU-2")["mean_watts"]), 49.9..=50.1);
        assert!(row(&sources, "id", "package-1")["problem"].as_str().unwrap().ends_with("holds no number"));
        assert!(bench.table("power --name GPU-1").len() > 3);
    });
}

#[test]
fn an_absent_source_is_said_to_be_absent() {
    let bench = Bench::new();
    bench.sh("GPUSCOPE_SYSFS=nowhere $record -- sh -c 'echo > file'").unwrap().exits(0);
    let sources: Vec<_> =
        bench.table("energy").into_iter().filter(|source| source["kind"] != "gpu").collect();
    let expected = json!([
        ["cpu_package", null, "the kernel shows no RAPL counters"],
        ["node", null, "there are no Cray pm_counters"]
    ]);
    assert_eq!(columns(&sources, &["kind", "joules", "problem"]), expected);
}
