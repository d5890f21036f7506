//! GNU's runtime and LLVM's.

use serde_json::json;

use super::{assert_within, despite_noise, number, row};
use crate::bench::{Bench, columns};

#[test]
fn regions_have_their_work_barriers_and_imbalance() {
    despite_noise(|| {
        // The last is GCC's code on LLVM's runtime.
        for build in [
            "cc -g -O2 -fopenmp $tests/regions.c -o regions",
            "clang -g -O2 -fopenmp $tests/regions.c -o regions",
            "clang --version && cc -g -O2 -fopenmp -c $tests/regions.c && clang -fopenmp regions.o -o regions",
        ] {
            let Some(bench) = Bench::built(&[build]) else { continue };
            assert_eq!(bench.recorded("-- ./regions"), "12\n");
            let regions = bench.table("openmp");
            assert_eq!(
                regions.iter().map(|region| number(&region["count"])).sum::<f64>(),
                5.0,
                "{build}: {regions:?}"
            );
            let of = |name: &str, column: &str| {
                let named =
                    regions.iter().filter(|region| region["function"].as_str().unwrap().starts_with(name));
                named.map(|region| number(&region[column]) / 1e6).sum::<f64>()
            };
            // Sleeps take at least so long, and a busy machine adds to each.
            for (name, work_ms, imbalance_ms) in [("uneven", 200.0, 100.0), ("in_turns", 150.0, 0.0)] {
                assert_within(of(name, "total_ns"), 299.0..=450.0);
                assert_within(of(name, "work_ns"), work_ms - 1.0..=work_ms + 50.0);
                assert_within(of(name, "imbalance_ns"), imbalance_ms - 30.0..=imbalance_ms + 30.0);
            }
            assert_within(number(&bench.table("openmp_split")[0]["serial_ns"]), 0.2e9..=0.5e9);
            assert_within(number(&bench.table("ranks")[0]["openmp_ns"]), 0.14e9..=0.35e9);
            row(&bench.table("findings"), "rule", "thread_imbalance");
            bench.assert_no_losses();
        }
    });
}

/// As in Python, where each package brings its own copy under another name, and a later one loads its copy for all.
#[test]
fn each_library_keeps_its_own_copy_of_the_runtime() {
    let rename = "python3 -c \"import sys; open(sys.argv[2], 'wb').write(open(sys.argv[1], 'rb').read().replace(b'libgomp.so.1', b'libgomp-x.so'))\"";
    let Some(bench) = Bench::built(&[
        "cc -shared -fPIC -fopenmp -O2 -DNAME=f $tests/plugin.c -Wl,-rpath,$PWD -o shared.so",
        &format!(
            "{rename} shared.so private.so && {rename} $(cc -print-file-name=libgomp.so.1) libgomp-x.so"
        ),
    ]) else {
        return;
    };
    let script = "from ctypes import *; a = CDLL('./private.so'); b = CDLL('./shared.so', RTLD_GLOBAL); print(a.thread_bits(), b.thread_bits())";
    assert_eq!(bench.recorded(&format!("-- python3 -c \"{script}\"")), "7 7\n");
    assert_eq!(columns(&bench.table("openmp"), &["count", "threads"]), json!([[2, 3]]));
}
