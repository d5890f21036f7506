//! The output of `diff`: a section for each kind in text, and a row for each metric for programs.

use std::borrow::Cow;
use std::io::Write;

use gpuscope_analysis::Name;
use gpuscope_analysis::diff::counters::Pair;
use gpuscope_analysis::diff::{Comparison, Kind, Measured, change_pct};
use gpuscope_model::names::without_middle;
use gpuscope_model::units;

use super::write_rows;
use crate::counters::words::shape;
use crate::render::value::Value::*;
use crate::render::value::{Value, maybe, number, text};
use crate::render::{Column, Format, column, escape};

const MAX_NAME_CHARS: usize = 80;

/// Its word, its heading, and the metrics of its time, its count and its other figure.
pub fn words(kind: Kind) -> (&'static str, &'static str, [&'static str; 3]) {
    match kind {
        Kind::Run => ("run", "The whole run", ["run_ns", "run_count", ""]),
        Kind::Kernel => ("kernel", "Kernels", ["total_ns", "count", ""]),
        Kind::Copy => ("copy", "Copies", ["copy_ns", "copy_count", "copy_bytes"]),
        Kind::Api => ("api", "API calls", ["api_ns", "api_count", ""]),
        Kind::Range => ("range", "Ranges", ["range_ns", "range_count", "range_gpu_ns"]),
        Kind::Idle => ("idle", "Idle time by cause", ["idle_ns", "", ""]),
        Kind::Cpu => ("cpu", "CPU time by function", ["cpu_ns", "cpu_samples", ""]),
        Kind::Mpi => ("mpi", "MPI calls", ["mpi_ns", "mpi_count", "mpi_bytes"]),
        Kind::File => ("file", "Files", ["file_ns", "file_count", "file_bytes"]),
    }
}

/// Times and counts are exact, and the figures of a profile are real numbers.
#[derive(Clone, Copy)]
enum Amount {
    Whole(i64),
    Figure(f64),
}

fn amount<'a>(amount: Option<Amount>) -> Value<'a> {
    maybe(amount, |amount| match amount {
        Amount::Whole(value) => number(value),
        Amount::Figure(value) => Real(value),
    })
}

struct MetricRow<'a> {
    kind: &'static str,
    name: &'a Name,
    base_name: Option<&'a Name>,
    shape: Option<String>,
    metric: Cow<'static, str>,
    sides: [Option<Amount>; 2],
    change_pct: Option<f64>,
    is_within_noise: Option<bool>,
}

fn metric_rows(of: &Comparison) -> impl Iterator<Item = MetricRow<'_>> {
    let figures: [fn(Measured) -> Option<i64>; 3] =
        [|side| side.time_ns, |side| side.count?.try_into().ok(), |side| side.other];
    let (kind, _, metrics) = words(of.kind);
    metrics.into_iter().zip(figures).enumerate().filter_map(move |(index, (metric, figure))| {
        let (base, new, is_time) = (of.base.and_then(figure), of.new.and_then(figure), index == 0);
        // Counts and sizes do not vary by chance.
        let is_within_noise =
            if is_time { of.is_within_noise() } else { base.zip(new).map(|(base, new)| base == new) };
        (is_time || base.or(new).is_some()).then(|| MetricRow {
            kind,
            name: &of.name,
            base_name: of.base_name.as_ref(),
            shape: None,
            metric: metric.into(),
            sides: [base, new].map(|side| side.map(Amount::Whole)),
            change_pct: change_pct(base, new),
            is_within_noise: is_within_noise.filter(|_| !["range_gpu_ns", "cpu_samples"].contains(&metric)),
        })
    })
}

fn counter_rows(pair: &Pair) -> impl Iterator<Item = MetricRow<'_>> {
    pair.changes().into_iter().map(|change| MetricRow {
        kind: "counter",
        name: &pair.new.kernel,
        base_name: Some(&pair.base.kernel).filter(|base| base.full != pair.new.kernel.full),
        shape: Some(shape(&pair.new)).filter(|shape| !shape.is_empty()),
        sides: [change.base, change.new].map(|side| side.map(Amount::Figure)),
        change_pct: change.percent(),
        is_within_noise: change.is_within_noise(),
        metric: change.name.into(),
    })
}

pub fn write_metrics(
    rows: &[Comparison],
    pairs: &[Pair],
    top: usize,
    format: Format,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let columns: Vec<Column<MetricRow>> = vec![
        column("name", "", |row| text(&*row.name.full)),
        column("metric", "", |row| text(&*row.metric)),
        column("base", "", |row| amount(row.sides[0])),
        column("new", "", |row| amount(row.sides[1])),
        column("change_pct", "", |row| maybe(row.change_pct, ChangePercent)),
        column("within_noise", "", |row| maybe(row.is_within_noise, Flag)),
        column("kind", "", |row| text(row.kind)),
        column("short_name", "", |row| text(&*row.name.short)),
        column("base_name", "", |row| maybe(row.base_name, |name| text(&*name.full))),
        column("shape", "", |row| maybe(row.shape.as_deref(), text)),
    ];
    let kept = rows.chunk_by(|a, b| a.kind == b.kind).flat_map(|of_kind| of_kind.iter().take(top));
    let counters = pairs.iter().take(top).flat_map(counter_rows);
    write_rows(&columns, kept.flat_map(metric_rows).chain(counters).collect(), format, None, out)
}

fn verdict(row: &Comparison) -> Option<&'static str> {
    Some(match (row.base, row.new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ if row.change_ns()? == 0 => "same",
        _ if row.is_within_noise()? => "noise",
        _ if row.change_ns()? > 0 => "slower",
        _ => "faster",
    })
}

fn label(row: &Comparison) -> String {
    let was = row.base_name.as_ref().filter(|base| base.short != row.name.short);
    let was =
        was.map_or(String::new(), |base| format!(" (was {})", without_middle(&base.short, MAX_NAME_CHARS)));
    without_middle(&row.name.short, MAX_NAME_CHARS) + &was
}

pub fn text_columns() -> Vec<Column<Comparison>> {
    vec![
        column("", "Base", |row| maybe(row.times_ns()[0], DurationNs)),
        column("", "New", |row| maybe(row.times_ns()[1], DurationNs)),
        column("", "Change", |row| maybe(row.change_ns(), ChangeNs)),
        column("", "%", |row| maybe(row.change_pct(), ChangePercent)),
        column("", "Verdict", |row| maybe(verdict(row), text)),
        column("", "Count", |row: &Comparison| {
            match [row.base, row.new].map(|side| side?.count.map(units::count)) {
                [Some(base), Some(new)] if base != new => text(format!("{base} -> {new}")),
                [base, new] => maybe(base.or(new), text),
            }
        })
        .unless_all("-"),
        column("", "Name", |row| text(label(row))),
    ]
}

pub fn write_text(
    labels: &[String; 2],
    mut rows: Vec<Comparison>,
    top: usize,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    writeln!(out, "Base: {}\nNew:  {}", escape::for_terminal(&labels[0]), escape::for_terminal(&labels[1]))?;
    if rows.is_empty() {
        writeln!(
            out,
            "\nThere is nothing to compare. Look at each with gpuscope report, with the same filters."
        )?;
    }
    while let Some(kind) = rows.first().map(|row| row.kind) {
        let of_kind: Vec<_> = rows.extract_if(.., |row| row.kind == kind).collect();
        let top = if kind == Kind::Run { usize::MAX } else { top };
        let part = match of_kind.len() {
            count if count > top => format!(" (the {top} largest changes of {})", units::count(count as u64)),
            _ => String::new(),
        };
        writeln!(out, "\n{}{part}", words(kind).1)?;
        write_rows(&text_columns(), of_kind, Format::Text, Some(top), out)?;
    }
    Ok(())
}
