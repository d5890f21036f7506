//! The command line. This is the only crate that prints or exits.

mod arguments;
mod counters;
mod debug;
mod demo;
mod diff;
mod export;
mod graph;
mod http;
mod input;
mod job;
mod manual;
mod monitor;
mod output;
mod picture;
mod profile;
mod render;
mod stacks;
mod summarise;
mod summary;
mod tables;
mod view;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use gpuscope_analysis::diagnostics::{self, DiagnosticRow};
use gpuscope_analysis::{Filter, View};
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::resources::Ending;
use gpuscope_model::shell;
use gpuscope_record::{CannotStart, News, Options};
use gpuscope_store::folder;

use crate::arguments::{Arguments, Command, Selection};
use crate::render::{Format, escape};
use crate::tables::TableName;

/// A line on stderr, which may be closed.
fn tell(message: &str) {
    let lines: Vec<_> = message.lines().map(escape::for_terminal).collect();
    let _ = writeln!(io::stderr(), "gpuscope: {}", lines.join("\n"));
}

fn usage_error(message: &str) -> anyhow::Error {
    Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, message).into()
}

fn print_summary(root: &Path, is_kept: bool, out: &mut dyn Write) -> anyhow::Result<()> {
    let recording = gpuscope_record::open(root)?;
    let mut out = BufWriter::new(out);
    summary::write(&View::new(&recording, Filter::default())?, summary::DEFAULT_ROWS, &mut out)?;
    if is_kept {
        summary::write_next_steps(&recording, &mut out)?;
    }
    Ok(out.flush()?)
}

fn exit_like(ending: Ending) -> ExitCode {
    match ending {
        Ending::Exit(status) => ExitCode::from(status as u8),
        Ending::Signal(signal) => {
            gpuscope_record::die_of(signal);
            ExitCode::from(128 + signal as u8)
        }
    }
}

/// Without a report, errors are still told: a batch job should not record nothing in silence.
fn print_errors(root: &Path) -> anyhow::Result<()> {
    warn_of_problems(&View::new(&gpuscope_record::open(root)?, Filter::default())?, Severity::Error)
}

/// Once the program has run, nothing that goes wrong here changes the exit status.
fn record(options: &Options, is_quiet: bool) -> anyhow::Result<ExitCode> {
    let outcome = gpuscope_record::record(options, |news| match news {
        News::Trouble(message) => tell(message),
        News::SharedRecording(_) if is_quiet => {}
        News::SharedRecording(root) => {
            let root = shell::quote(&root.to_string_lossy());
            tell(&format!("recording all ranks. If no report comes at the end, run: gpuscope report {root}"));
        }
    })?;
    if let Some(root) = outcome.root.as_deref().filter(|_| outcome.should_report) {
        let printed = if is_quiet {
            print_errors(root)
        } else {
            let _ = writeln!(io::stderr());
            print_summary(root, true, &mut io::stderr())
        };
        printed.unwrap_or_else(|error| tell(&format!("no report: {error}")));
    }
    let ending = outcome.ending;
    // Dying of a signal would skip its tidying.
    drop(outcome);
    Ok(exit_like(ending))
}

/// The recording's problems that are at least this grave.
fn problems(view: &View, least: Severity) -> anyhow::Result<Vec<DiagnosticRow>> {
    let mut rows = diagnostics::diagnostics(view)?;
    rows.retain(|row| row.diagnostic.severity <= least);
    Ok(rows)
}

/// A single table does not show the recording's problems, so they go to stderr.
fn warn_of_problems(view: &View, least: Severity) -> anyhow::Result<()> {
    let _ = summary::write_problems(view, &problems(view, least)?, &mut io::stderr());
    Ok(())
}

/// Opens the selected recording and lets `write` print to stdout.
fn with_view(
    selection: &Selection,
    wanted: Wanted,
    write: impl FnOnce(&View, &mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let filter = selection.filter().map_err(usage_error)?;
    let recording = input::open(&selection.inputs, wanted)?;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&View::new(&recording, filter)?, &mut out)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::DemoProgram => demo::program::run().map(|()| ExitCode::SUCCESS),
        Command::Record(arguments) => record(&arguments.options(), arguments.quiet),
        Command::Profile(arguments) => profile::run(&arguments),
        Command::Import { inputs, output, force } => {
            folder::make_whole(&output, force, |draft| input::convert(&inputs, draft, Wanted::Everything))?;
            let recording = gpuscope_record::open(&output)?;
            warn_of_problems(&View::new(&recording, Filter::default())?, Severity::Warning)?;
            let root = shell::quote(&output.to_string_lossy());
            tell(&format!("saved in {root}. Next: gpuscope report {root}"));
            Ok(ExitCode::SUCCESS)
        }
        Command::Monitor(command) => monitor::run(command),
        Command::Debug(arguments) => debug::run(*arguments),
        Command::Stacks(arguments) => stacks::run(&arguments),
        Command::Summarise(arguments) => summarise::run(arguments),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Graph(arguments) => graph::run(arguments),
        Command::View(arguments) => view::run(arguments),
        Command::Report { selection, table, top, format } => {
            let is_of_kernels = matches!(table, Some(TableName::Kernels | TableName::CudaGpuKernSum));
            let wanted = if is_of_kernels { Wanted::KernelTimes } else { Wanted::Everything };
            with_view(&selection, wanted, |view, out| match (table, format) {
                (None, Format::Text) => summary::write(view, top.unwrap_or(summary::DEFAULT_ROWS), out),
                (table, format) => {
                    let table = table.unwrap_or(TableName::Kernels);
                    if table != TableName::Diagnostics {
                        warn_of_problems(view, Severity::Warning)?;
                    }
                    tables::write(view, table, format, top, out)
                }
            })
        }
        Command::Order { selection, fold, format } => {
            with_view(&selection, Wanted::Everything, |view, out| {
                warn_of_problems(view, Severity::Warning)?;
                tables::write_order(view, fold, format, usize::MAX, out)
            })
        }
    }
}

/// Row groups take a few MB each. By default glibc gives each back to the kernel, and faulting in the next one takes
/// a quarter of a report's time.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these set two thresholds of the allocator, before there is another thread.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

fn main() -> ExitCode {
    keep_freed_memory();
    let arguments =
        Arguments::parse_from(debug::respell(monitor::respell_arguments(std::env::args_os().collect())));
    run(arguments.command).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        tell(&error.to_string());
        ExitCode::from(error.downcast_ref().map_or(1, CannotStart::exit_status))
    })
}
