//! Kernel profiles: ncu's of the workload `kernels`, and recordings made here as the collector writes them.

mod charts;
mod diff;
mod faults;
mod imported;
mod own;
mod recorded;

use std::fs;

use gpuscope_synthetic::Modelled;
use gpuscope_synthetic::counters::*;
use serde_json::Value;

use crate::bench::{Bench, by, repository, run};

const KERNELS: &str = "kernels.ncu-raw.csv.gz";
const COLLAPSED: &str = "kernels-collapsed.ncu-raw.csv.gz";

fn trace(name: &str) -> String {
    repository().join("tests/traces").join(name).to_str().unwrap().to_owned()
}

trait IntoBench {
    fn bench(self) -> Bench;
}

impl IntoBench for Profiled {
    fn bench(self) -> Bench {
        let bench = Bench::new();
        save(&bench, "run", &[self]);
        bench
    }
}

fn save(bench: &Bench, name: &str, ranks: &[Profiled]) {
    let root = bench.path(name);
    fs::create_dir(&root).unwrap();
    Profiled::write_recording(ranks.to_vec(), &root);
}

#[track_caller]
fn printed(bench: &Bench, arguments: &str) -> String {
    run(&mut bench.gpuscope(arguments)).exits(0).stdout
}

/// Wherever lines were wrapped or padded.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(flat(text).contains(&flat(phrase)), "no {phrase:?} in:\n{text}");
    }
}

/// The values of one kernel's figures, by name.
#[track_caller]
fn figures(bench: &Bench, kernel: &str) -> Value {
    by(&bench.table(&format!("sections --name ^{kernel}$")), "figure", "value")
}
