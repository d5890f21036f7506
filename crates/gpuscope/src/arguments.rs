//! Commands and flags. The help text is the reference for them.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use gpuscope_analysis::Filter;
use gpuscope_model::ranks::RankSet;
use gpuscope_model::units::parse_duration_ns;
use gpuscope_record::Options;
use gpuscope_spool::settings::{self, HostChoice, WindowChoice};
use regex::Regex;

use crate::debug::DebugArguments;
use crate::diff::DiffArguments;
use crate::graph::GraphArguments;
use crate::monitor::MonitorCommand;
use crate::profile::ProfileArguments;
use crate::render::Format;
use crate::tables::TableName;
use crate::view::ViewArguments;

/// Says where the time of a GPU program went.
#[derive(Parser)]
#[command(name = "gpuscope", version, max_term_width = 100)]
#[command(after_help = "Start with:\n  gpuscope demo\n  gpuscope record -- python3 train.py")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record a built-in GPU program and report on it. With no GPU, report on a built-in recording
    #[command(
        after_help = "Examples:\n  gpuscope demo\n  gpuscope demo -o demo && gpuscope order demo --fold"
    )]
    Demo(Destination),

    /// The program that `demo` records
    #[command(hide = true)]
    DemoProgram,

    /// Record a program, or a launcher and all it starts, and print the report on stderr
    #[command(after_help = "Examples:
  gpuscope record -- python3 train.py
  gpuscope record -o run -- mpirun -n 4 ./app
  srun gpuscope record -o run -- ./app
  gpuscope record --delay 2m --duration 10s -- ./server
  gpuscope record --range step -- python3 train.py")]
    Record(RecordArguments),

    /// Measure each kernel with the GPU's hardware counters, and print the report on stderr
    Profile(ProfileArguments),

    /// Print the summary of a recording, or one table
    #[command(after_help = "Examples:
  gpuscope report run
  gpuscope report run --table kernels --format csv
  gpuscope report run --table gaps --top 10
  gpuscope report run --table shapes --name gemm
  gpuscope report trace.json.gz
  gpuscope report nsys.sqlite --table cuda_gpu_kern_sum --format csv
  gpuscope report run --from 2s --to 3.5s --rank 0,4-7")]
    Report {
        /// Print this table instead of the summary [default for CSV and JSON: kernels]
        #[arg(long, value_name = "NAME")]
        table: Option<TableName>,

        /// Print only the first N rows of each table [default: 8 in the summary, else all]
        #[arg(long, value_name = "N")]
        top: Option<usize>,

        /// The form of the output
        #[arg(long, default_value = "text")]
        format: Format,

        #[command(flatten)]
        selection: Selection,
    },

    /// List GPU work in the order in which it started
    #[command(
        after_help = "Examples:\n  gpuscope order run --from 1.2s --to 1.3s\n  gpuscope order run --fold"
    )]
    Order {
        /// Fold repeats, as in `(even_step, odd_step) x3`
        #[arg(long)]
        fold: bool,

        /// The form of the output
        #[arg(long, default_value = "text")]
        format: Format,

        #[command(flatten)]
        selection: Selection,
    },

    /// Draw which kernel follows which, each CUDA graph, which kernel can launch which, or the host's calls
    Graph(GraphArguments),

    /// Debug all ranks of a job at once, inside GPU kernels too
    Debug(Box<DebugArguments>),

    /// See the whole recording in a browser, or write it as one page
    View(ViewArguments),

    /// Compare two runs: kernels, copies, API calls, ranges and idle time
    Diff(DiffArguments),

    /// Convert other profilers' files into a recording, which then opens at once
    #[command(
        after_help = "Examples:\n  gpuscope import trace.json.gz -o run\n  gpuscope import logs/ -o run"
    )]
    Import {
        /// Files or folders. Several become one job with ranks
        #[arg(value_name = "FILE", required = true)]
        inputs: Vec<PathBuf>,

        /// The folder for the recording
        #[arg(short, long, value_name = "RUN")]
        output: PathBuf,

        /// Replace a recording that is in that folder
        #[arg(short, long)]
        force: bool,
    },

    /// Write a recording or a trace in another tool's format
    #[command(after_help = "Examples:
  gpuscope export run --to perfetto -o run.pftrace
  gpuscope export run --to sqlite -o run.sqlite --rank 0 --from 2s --until 3s
  gpuscope export run --to folded --cpu -o cpu.txt
  gpuscope export trace.json.gz --to pprof -o gpu.pb.gz")]
    #[command(mut_arg("to", |time| time.long("until").visible_alias(None)))]
    Export(ExportArguments),

    /// Summarise each process of a recording, so that reports need not read its events
    #[command(alias = "summarize")]
    Summarise(crate::summarise::SummariseArguments),

    #[command(flatten)]
    Monitor(MonitorCommand),

    /// Print the merged stacks of a running or hung job, and leave it running
    Stacks(crate::stacks::StacksArguments),

    /// Print a script that completes gpuscope's commands and flags in a shell
    #[command(after_help = "Examples:
  source <(gpuscope completions bash)
  gpuscope completions fish > ~/.config/fish/completions/gpuscope.fish")]
    Completions { shell: clap_complete::Shell },

    /// Print the man page
    #[command(after_help = "Examples:\n  gpuscope man | man -l -")]
    Man,
}

#[derive(Args)]
pub struct Destination {
    /// The folder for the recording [default for record: the first free of gpuscope-1, gpuscope-2, ...]
    #[arg(short, long, value_name = "RUN")]
    pub output: Option<PathBuf>,

    /// Replace a recording that is in that folder
    #[arg(short, long, requires = "output")]
    pub force: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ApiChoice {
    /// Those that launch, copy, allocate, wait, or manage contexts, modules and graphs
    Main,
    /// Queries too, which slows frameworks down
    All,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GraphChoice {
    /// Each kernel and copy in the graph
    Nodes,
    /// One time for each launch of the graph, at almost no cost
    Whole,
}

#[derive(Clone, Copy, ValueEnum)]
enum ProfilerCalls {
    /// Record everything, unless the program makes these calls: then only between them
    Follow,
    /// Trace no GPU work before the first start, which spares the program that cost
    Wait,
    /// Record as if the program made no such calls
    Ignore,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum HostPart {
    /// Samples of native and Python stacks
    Cpu,
    Mpi,
    Openmp,
    Files,
    Energy,
    /// All of these. Nothing is preloaded then
    Host,
}

pub fn parse_positive_duration_ns(text: &str) -> Result<i64, String> {
    match parse_duration_ns(text)? {
        0 => Err("it must be longer than 0".to_owned()),
        duration_ns => Ok(duration_ns),
    }
}

#[derive(Args)]
pub struct RecordArguments {
    #[command(flatten)]
    destination: Destination,

    /// Print errors, but no report
    #[arg(short, long)]
    pub quiet: bool,

    /// Which CUDA API calls to record
    #[arg(long, value_name = "WHICH", default_value = "main")]
    api: ApiChoice,

    /// How to record launches of CUDA graphs
    #[arg(long, value_name = "HOW", default_value = "nodes")]
    graphs: GraphChoice,

    /// The libcupti to use, or its folder [default: the program's own, else a toolkit's]
    #[arg(long, value_name = "PATH")]
    cupti: Option<PathBuf>,

    /// Sample each GPU's SM activity, active warps and issue rate, so many times a second [default: 1000]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "1000")]
    #[arg(value_parser = clap::value_parser!(i64).range(1..=10_000))]
    gpu_metrics: Option<i64>,

    /// CPU samples for each second that a thread runs
    #[arg(long, value_name = "HZ", default_value_t = 100, value_parser = clap::value_parser!(i64).range(1..=1000))]
    #[arg(help_heading = "Host")]
    sample_rate: i64,

    /// Leave these out, such as mpi,files
    #[arg(long, value_name = "PARTS", value_delimiter = ',', help_heading = "Host")]
    without: Vec<HostPart>,

    /// Begin this long after the command starts, such as 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = parse_duration_ns, help_heading = "Window")]
    delay: Option<i64>,

    /// Stop recording after this long. The program goes on
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration_ns, help_heading = "Window")]
    duration: Option<i64>,

    /// Record only while an NVTX range of this name is open: NAME or DOMAIN:NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = "Window")]
    range: Option<String>,

    /// What to do about cudaProfilerStart and cudaProfilerStop
    #[arg(long, value_name = "HOW", default_value = "follow", help_heading = "Window")]
    profiler_calls: ProfilerCalls,

    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl RecordArguments {
    pub fn options(&self) -> Options {
        let profiler_calls = match self.profiler_calls {
            ProfilerCalls::Follow => settings::ProfilerCalls::Follow,
            ProfilerCalls::Wait => settings::ProfilerCalls::Wait,
            ProfilerCalls::Ignore => settings::ProfilerCalls::Ignore,
        };
        let wants = |part| !self.without.iter().any(|&left_out| [part, HostPart::Host].contains(&left_out));
        Options {
            command: self.command.clone(),
            title: None,
            profile: None,
            gpu_metrics_period_ns: self.gpu_metrics.map(|hz| 1_000_000_000 / hz),
            host: HostChoice {
                sample_period_ns: wants(HostPart::Cpu).then(|| 1_000_000_000 / self.sample_rate),
                mpi: wants(HostPart::Mpi),
                openmp: wants(HostPart::Openmp),
                files: wants(HostPart::Files),
                energy: wants(HostPart::Energy),
            },
            output: self.destination.output.clone(),
            replace: self.destination.force,
            cupti: self.cupti.clone(),
            all_calls: self.api == ApiChoice::All,
            whole_graphs: self.graphs == GraphChoice::Whole,
            window: WindowChoice {
                origin_ns: 0,
                delay_ns: self.delay.unwrap_or(0),
                duration_ns: self.duration,
                range: self.range.clone(),
                profiler_calls,
            },
        }
    }
}

/// Which recording, and which part of it.
#[derive(Args)]
pub struct Selection {
    /// A recording, or files or folders from PyTorch, JAX, nsys, ncu, rocprof, nvprof or Chrome
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,

    #[command(flatten)]
    filters: Filters,
}

impl Selection {
    pub fn filter(&self) -> Result<Filter, &'static str> {
        self.filters.filter()
    }
}

#[derive(Args)]
pub struct Filters {
    /// Only events that start at or after this time in the recording, such as 1.5s or 250ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration_ns, help_heading = "Filters")]
    from: Option<i64>,

    /// Only events that start before this time
    #[arg(long, visible_alias = "until", value_name = "TIME", value_parser = parse_duration_ns, help_heading = "Filters")]
    to: Option<i64>,

    /// Only these ranks, such as 0,2-7
    #[arg(long, value_name = "SET", help_heading = "Filters")]
    rank: Option<RankSet>,

    /// Only these devices, as each process numbers them
    #[arg(long, value_name = "SET", help_heading = "Filters")]
    device: Option<RankSet>,

    /// Only rows whose full or short name contains a match
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    name: Option<Regex>,
}

impl Filters {
    pub fn filter(&self) -> Result<Filter, &'static str> {
        if self.from.zip(self.to).is_some_and(|(from_ns, to_ns)| from_ns >= to_ns) {
            return Err("--from must be earlier than --to");
        }
        let (ranks, devices, name) = (self.rank.clone(), self.device.clone(), self.name.clone());
        Ok(Filter { from_ns: self.from, to_ns: self.to, ranks, devices, name })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// Protobuf for ui.perfetto.dev, with launch arrows and counters
    Perfetto,
    /// JSON in the PyTorch profiler's dialect
    Chrome,
    /// The tables of `nsys export`
    Sqlite,
    /// GPU time by range and operator, and CPU samples
    Pprof,
    /// The same as text, for flame graphs
    Folded,
}

/// `--to` is the format here, and a time in `report`. It takes both, so that filters can be copied over.
#[derive(Clone)]
enum Target {
    Format(ExportFormat),
    TimeNs(i64),
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    let format = ExportFormat::from_str(text, true).map(Target::Format);
    format
        .or_else(|_| parse_duration_ns(text).map(Target::TimeNs))
        .or(Err("expected perfetto, chrome, sqlite, pprof or folded"))
}

#[derive(Args)]
pub struct ExportArguments {
    /// perfetto, chrome, sqlite (as nsys exports it), pprof or folded
    #[arg(long = "to", value_name = "FORMAT", value_parser = parse_target, required = true)]
    targets: Vec<Target>,

    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,

    /// Replace that file if it exists
    #[arg(short, long)]
    pub force: bool,

    /// Put Python frames into the stacks of pprof and folded
    #[arg(long)]
    pub python: bool,

    /// Write only CPU samples to pprof and folded [default if there is no GPU work]
    #[arg(long)]
    pub cpu: bool,

    #[command(flatten)]
    pub selection: Selection,
}

impl ExportArguments {
    /// Gives the format, and moves a time to the filters.
    pub fn resolve_targets(&mut self) -> Result<ExportFormat, &'static str> {
        let mut formats = Vec::new();
        for target in &self.targets {
            match *target {
                Target::Format(format) => formats.push(format),
                Target::TimeNs(time_ns) => self.selection.filters.to = Some(time_ns),
            }
        }
        <[_; 1]>::try_from(formats)
            .map(|[format]| format)
            .or(Err("--to must name one of perfetto, chrome, sqlite, pprof and folded"))
    }
}
