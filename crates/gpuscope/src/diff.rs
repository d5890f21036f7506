//! `gpuscope diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

use anyhow::bail;
use gpuscope_analysis::diff::gate::{self, Growth, Outcome};
use gpuscope_analysis::diff::{self, Kind};
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::{shell, units};

use crate::render::Format;
use crate::selection::{Filters, view_of};
use crate::{counters, input, summary, tables};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscope diff before after
  gpuscope diff base.json.gz new.json.gz --format csv
  gpuscope diff main branch --fail-above 5 --name gemm")]
pub struct DiffArguments {
    /// The run to compare against: a recording, another profiler's file, or a folder of them
    #[arg(value_name = "BASE")]
    base: PathBuf,

    /// The run to judge
    #[arg(value_name = "NEW")]
    new: PathBuf,

    /// Exit with 1 if the step (or the run, without steps), a kernel or all kernels grew by more than this many
    /// percent, and beyond noise. With --name, only those kernels count
    #[arg(long, value_name = "PCT", value_parser = parse_percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,

    /// Does nothing, since noise always passes. Scripts for version 0.1 give it.
    #[arg(long, hide = true, requires = "fail_above")]
    ignore_noise: bool,

    /// Print only the N largest changes of each kind [default: 8 in text, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// The form of the output
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    filters: Filters,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or("expected a percentage such as 5 or 2.5")
}

fn describe_growth(Growth { subject, row, .. }: &Growth, limit_pct: f64) -> String {
    let [base, new] = row.times_ns().map(|ns| units::duration(ns.unwrap_or(0)));
    let change = row.change_pct().map_or(String::new(), |pct| format!(" by {pct:.1}%"));
    format!("{subject} grew{change}, from {base} to {new}, which is more than {limit_pct}%.")
}

/// Why the gate fails, if it does.
fn describe_failure(verdict: Outcome, limit_pct: f64) -> Option<String> {
    let nothing = |cause| {
        format!(
            "--fail-above has nothing to compare: {cause}.\nLook at each with gpuscope report, with the same filters."
        )
    };
    Some(match verdict {
        Outcome::Passed => return None,
        Outcome::KernelsInOneRun => {
            nothing("one of the runs has no kernel with a time that passes the filters")
        }
        Outcome::NothingToCompare => {
            nothing("the runs have no step, length or kernel that passes the filters")
        }
        Outcome::Incomplete(problem) => format!(
            "--fail-above cannot pass the new run, because it is incomplete. {problem}\n\
             See its problems with gpuscope report --table diagnostics, and record it again."
        ),
        Outcome::Grew(grown) => {
            // The worst of the step and the run, and the worst kernel, or else all kernels.
            let worst = grown.chunk_by(|one, next| one.is_of_kernels == next.is_of_kernels);
            let lines: Vec<_> = worst.map(|alike| describe_growth(&alike[0], limit_pct)).collect();
            let others = match grown.iter().filter(|one| one.row.kind == Kind::Kernel).count() as u64 {
                0 | 1 => String::new(),
                count => format!(" So did {}.", units::counted(count - 1, "other kernel", "other kernels")),
            };
            lines.join("\n") + &others
        }
    })
}

pub fn run(arguments: DiffArguments) -> anyhow::Result<ExitCode> {
    let filter = arguments.filters.filter().map_err(crate::usage_error)?;
    let paths = [&arguments.base, &arguments.new];
    let base = input::open(slice::from_ref(paths[0]), Wanted::Everything)?;
    let new = input::open(slice::from_ref(paths[1]), Wanted::Everything)?;
    let labels = paths.map(|path| shell::quote(&path.to_string_lossy()));
    let views = [view_of(&base, filter.clone(), Some(&labels[0]))?, view_of(&new, filter, Some(&labels[1]))?];
    for (view, label) in views.iter().zip(&labels) {
        let problems = crate::problems::at_least(view, Severity::Warning)?;
        if !problems.is_empty() {
            crate::tell(&format!("in {label}:"));
            let _ = summary::write_problems(view, &problems, &mut io::stderr());
        }
    }
    let rows = diff::diff(&views[0], &views[1])?;
    let pairs = diff::counters::pairs(&views[0], &views[1], &rows)?;
    let verdict = match arguments.fail_above {
        Some(limit_pct) => describe_failure(gate::check(views.each_ref(), &rows, limit_pct)?, limit_pct),
        None => None,
    };
    let added = rows.iter().filter(|row| row.kind == Kind::Kernel && row.base.is_none()).count();
    if arguments.fail_above.is_some() && added > 0 {
        let kernels = units::counted(added as u64, "kernel is", "kernels are");
        crate::tell(&format!("{kernels} only in the new run, and judged only as part of all kernels."));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match arguments.format {
        Format::Text => {
            let top = arguments.top.unwrap_or(summary::DEFAULT_ROWS);
            tables::diff::write_text(&labels, rows, top, &mut out)
                .and_then(|()| Ok(counters::diff::write(&pairs, top, &mut out)?))
        }
        format => {
            tables::diff::write_metrics(&rows, &pairs, arguments.top.unwrap_or(usize::MAX), format, &mut out)
        }
    };
    let written = written.and_then(|()| Ok(out.flush()?));
    // A closed pipe must not open the gate.
    if let Some(verdict) = verdict {
        bail!(verdict);
    }
    written.map(|()| ExitCode::SUCCESS)
}
