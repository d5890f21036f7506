//! The output of `order`.

use std::io::Write;

use gpuscope_analysis::View;
use gpuscope_analysis::fold::Pattern;
use gpuscope_analysis::order::{self, FoldedRow, OrderRow, Step};
use gpuscope_model::{Keyword, units};

use crate::render::value::Value::{self, *};
use crate::render::value::{keyword, maybe, number, text};
use crate::render::{self, Column, Format, column};

/// In text, a longer pattern is spread over indented lines.
const MAX_PATTERN_CHARS: usize = 72;
const UNTIMED_NOTE: &str = " (not seen to finish)";

fn description<'a>(row: &OrderRow) -> Value<'a> {
    let mut line = row.name.short.to_string();
    let copy = row.copy.unwrap_or_default();
    line.extend(copy.bytes.map(|bytes| format!(" {}", units::bytes(bytes))));
    line.extend(
        copy.source.zip(copy.destination).map(|(from, to)| format!(", {} to {}", from.as_str(), to.as_str())),
    );
    line.extend(row.work.duration_ns.is_none().then_some(UNTIMED_NOTE));
    text(line)
}

/// People need to be told the process only where there are several.
fn for_several(heading: &'static str, view: &View) -> &'static str {
    if view.has_several_processes() { heading } else { "" }
}

fn order_columns<'a>(view: &View) -> Vec<Column<OrderRow<'a>>> {
    vec![
        column("start_ns", "Start", |row| maybe(row.work.start_ns, MomentNs)),
        column("duration_ns", "Duration", |row| maybe(row.work.duration_ns, DurationNs)),
        column("kind", "Kind", |row| text(row.kind)),
        column("name", "", |row| text(&*row.name.full)),
        column("short_name", "", |row| text(&*row.name.short)),
        column("rank", for_several("Rank", view), |row| number(row.process.rank)),
        column("pid", for_several("PID", view), |row| maybe(row.process.pid, number)),
        column("device", "Device", |row| number(row.work.device)),
        column("context", "Context", |row| maybe(row.work.context, number)),
        column("stream", "Stream", |row| maybe(row.work.stream, number)),
        column("launch_ns", "", |row| maybe(row.work.launch_ns, MomentNs)),
        column("launch_thread", "", |row| maybe(row.work.launch_thread, number)),
        column("correlation", "", |row| maybe(row.work.correlation, number)),
        column("graph", "", |row| maybe(row.work.graph, number)),
        column("bytes", "", |row| maybe(row.copy.and_then(|copy| copy.bytes), Bytes)),
        column("source", "", |row| maybe(row.copy.and_then(|copy| copy.source), keyword)),
        column("destination", "", |row| maybe(row.copy.and_then(|copy| copy.destination), keyword)),
        column("", "Name", description),
    ]
}

fn one_line(pattern: &Pattern<Step>) -> String {
    pattern.describe(&|step| format!("{}{}", step.name.short, if step.is_timed { "" } else { UNTIMED_NOTE }))
}

fn add_lines(pattern: &Pattern<Step>, indent: &str, lines: &mut Vec<String>) {
    match (one_line(pattern), pattern) {
        (line, Pattern::Repeated { body, times }) if line.len() > MAX_PATTERN_CHARS && body.len() > 1 => {
            lines.push(format!("{indent}("));
            body.iter().for_each(|part| add_lines(part, &format!("{indent}  "), lines));
            lines.push(format!("{indent}) x{times}"));
        }
        (line, _) => lines.push(format!("{indent}{line}")),
    }
}

/// Of a pattern's lines, only the first has the figures.
struct FoldedLine<'a> {
    row: Option<FoldedRow<'a>>,
    line: String,
}

impl<'a> FoldedLine<'a> {
    fn all_of(row: FoldedRow<'a>, format: Format) -> impl Iterator<Item = Self> {
        let mut lines = Vec::new();
        match format {
            Format::Text | Format::Page => add_lines(&row.repeat.pattern, "", &mut lines),
            _ => lines.push(one_line(&row.repeat.pattern)),
        }
        let mut row = Some(row);
        lines.into_iter().map(move |line| Self { row: row.take(), line })
    }

    fn cell(&self, cell: impl Fn(&FoldedRow) -> Value<'static>) -> Value<'static> {
        self.row.as_ref().map_or(Blank, cell)
    }
}

fn folded_columns<'a>(view: &View) -> Vec<Column<FoldedLine<'a>>> {
    vec![
        column("start_ns", "Start", |line| line.cell(|row| maybe(row.repeat.start_ns, MomentNs))),
        column("total_ns", "GPU time", |line| {
            line.cell(|row| maybe(row.repeat.total.total_ns(), DurationNs))
        }),
        column("operations", "GPU ops", |line| line.cell(|row| Count(row.repeat.total.count))),
        column("repeats", "", |line| {
            line.cell(|row| match row.repeat.pattern {
                Pattern::One(_) => Count(1),
                Pattern::Repeated { times, .. } => Count(times),
            })
        }),
        column("rank", for_several("Rank", view), |line| line.cell(|row| number(row.process.rank))),
        column("pid", for_several("PID", view), |line| line.cell(|row| maybe(row.process.pid, number))),
        column("device", "Device", |line| line.cell(|row| number(row.device))),
        column("name", "Name", |line| text(&line.line)),
    ]
}

pub fn write_order(
    view: &View,
    fold: bool,
    format: Format,
    most_rows: usize,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    if !fold {
        return render::write(
            &order_columns(view),
            &mut order::order(view, false)?.take(most_rows),
            format,
            out,
        );
    }
    let lines = order::folded(view)?.flat_map(|row| match row {
        Ok(row) => FoldedLine::all_of(row, format).map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    render::write(&folded_columns(view), &mut lines.take(most_rows), format, out)
}
