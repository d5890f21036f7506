//! Kernel profiles: ncu's of the workload `kernels`, and recordings made here as the collector writes them.

mod charts;
mod diff;
mod faults;
mod imported;
mod own;
mod recorded;

use std::fs;

use gpuscope_model::events::{Kernel, KernelName, Shape, Work};
use gpuscope_model::measures::{Metric, PcSample, SourceLine};
use gpuscope_model::resources::{Device, Ending, Process, ProcessId};
use gpuscope_store::manifest::Command;
use gpuscope_store::{PartWriter, folder};
use serde_json::Value;

use crate::bench::{Bench, by, repository, run};

const KERNELS: &str = "kernels.ncu-raw.csv.gz";
const COLLAPSED: &str = "kernels-collapsed.ncu-raw.csv.gz";

const DURATION: &str = "gpu__time_duration.sum";
const COMPUTE: &str = "sm__throughput.avg.pct_of_peak_sustained_elapsed";
const MEMORY: &str = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed";
const DRAM: &str = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed";
const SM_HZ: &str = "sm__cycles_elapsed.avg.per_second";

fn trace(name: &str) -> String {
    repository().join("tests/traces").join(name).to_str().unwrap().to_owned()
}

#[derive(Clone)]
struct Launch {
    name: String,
    blocks: u32,
    threads: u32,
    metrics: Vec<(String, f64)>,
    merged_launches: Option<u32>,
}

/// With 32 registers and no shared memory.
fn launch(name: &str, blocks: u32, threads: u32, duration_ns: f64) -> Launch {
    let metrics = vec![(DURATION.to_owned(), duration_ns)];
    Launch { name: name.to_owned(), blocks, threads, metrics, merged_launches: None }
}

impl Launch {
    fn with(mut self, metrics: &[(impl AsRef<str>, f64)]) -> Self {
        self.metrics.retain(|known| metrics.iter().all(|new| new.0.as_ref() != known.0));
        self.metrics.extend(metrics.iter().map(|(name, value)| (name.as_ref().to_owned(), *value)));
        self
    }

    /// The global or local loads or stores.
    fn accessing(self, space: &str, operation: &str, [requests, sectors, used_bytes]: [f64; 3]) -> Self {
        self.with(&[
            (format!("l1tex__t_requests_pipe_lsu_mem_{space}_op_{operation}.sum"), requests),
            (format!("l1tex__t_sectors_pipe_lsu_mem_{space}_op_{operation}.sum"), sectors),
            (
                format!("smsp__sass_average_data_bytes_per_sector_mem_{space}_op_{operation}.ratio"),
                used_bytes,
            ),
        ])
    }

    fn executing(self, operation: &str, count: f64) -> Self {
        self.with(&[(format!("smsp__sass_thread_inst_executed_op_{operation}_pred_on.sum"), count)])
    }

    fn with_pipe(self, pipe: &str, percent: f64) -> Self {
        self.with(&[(format!("sm__pipe_{pipe}_cycles_active.avg.pct_of_peak_sustained_active"), percent)])
    }
}

/// One process on a GPU with 100 SMs.
#[derive(Clone, Default)]
struct Profiled {
    launches: Vec<Launch>,
    /// Their `name_id` is the position of the kernel's first launch.
    samples: Vec<PcSample>,
    source: Vec<SourceLine>,
}

impl Profiled {
    fn of(launches: impl IntoIterator<Item = Launch>) -> Self {
        Self { launches: launches.into_iter().collect(), ..Self::default() }
    }

    fn write(&self, part: &mut PartWriter) {
        let (mut names, mut kernels, mut metrics) = (Vec::new(), Vec::new(), Vec::new());
        for (number, launch) in self.launches.iter().enumerate() {
            let name_id = self.launches.iter().position(|first| first.name == launch.name).unwrap() as u32;
            if name_id as usize == number {
                names.push(KernelName { name_id, name: launch.name.as_str().into(), symbol: None });
            }
            let duration_ns =
                launch.metrics.iter().find(|metric| metric.0 == DURATION).map(|metric| metric.1 as i64);
            let [grid, block] = [launch.blocks, launch.threads].map(|x| [Some(x), Some(1), Some(1)]);
            let shape = Shape { grid, block, ..Shape::default() };
            kernels.push(Kernel { work: Work { duration_ns, ..Work::default() }, name_id, shape });
            let mut add = |name: &str, value: f64, merged_launches| {
                let (launch, metric, value) = (number as u32, name.into(), Some(value));
                metrics.push(Metric { launch, name_id, metric, value, merged_launches, ..Metric::default() });
            };
            // A launch without metrics was not profiled.
            if launch.metrics.is_empty() {
                continue;
            }
            launch.metrics.iter().for_each(|(name, value)| add(name, *value, launch.merged_launches));
            for (what, x) in [("grid", launch.blocks), ("block", launch.threads)] {
                for (name, value) in [("size", x), ("dim_x", x), ("dim_y", 1), ("dim_z", 1)] {
                    add(&format!("launch__{what}_{name}"), value.into(), None);
                }
            }
            add("launch__registers_per_thread", 32.0, None);
            add("launch__shared_mem_per_block_static", 0.0, None);
            add("launch__shared_mem_per_block_dynamic", 0.0, None);
            add("launch__sm_count", 100.0, None);
        }
        part.write_all(names).unwrap();
        part.write_all(kernels).unwrap();
        part.write_all(metrics).unwrap();
        part.write_all(self.samples.clone()).unwrap();
        part.write_all(self.source.clone()).unwrap();
    }

    fn bench(self) -> Bench {
        let bench = Bench::new();
        save(&bench, "run", &[self]);
        bench
    }
}

fn save(bench: &Bench, name: &str, ranks: &[Profiled]) {
    let root = bench.path(name);
    fs::create_dir(&root).unwrap();
    let gpu = Device {
        name: Some("Test GPU".into()),
        compute_major: Some(9),
        compute_minor: Some(0),
        sm_count: Some(100),
        warps_per_sm: Some(64),
        blocks_per_sm: Some(32),
        registers_per_sm: Some(65_536),
        shared_bytes_per_sm: Some(233_472),
        ..Device::default()
    };
    for (rank, profiled) in ranks.iter().enumerate() {
        let mut part = PartWriter::new(&root, 0, ProcessId(rank as u64 + 1));
        profiled.write(&mut part);
        part.write_all([gpu.clone()]).unwrap();
        part.write_all([Process { rank: rank as u32, exit_status: Some(0), ..Process::default() }]).unwrap();
        part.commit().unwrap();
    }
    folder::complete(&root, 0, &[Command { ending: Some(Ending::Exit(0)), ..Command::default() }]).unwrap();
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
