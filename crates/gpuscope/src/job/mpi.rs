//! Columns of the tables about MPI, and about the clocks that its waiting times rest on.

use gpuscope_analysis::View;
use gpuscope_analysis::mpi::{CallRow, MessageRow, SizeRow, Wait};
use gpuscope_store::{Clock, ClockBasis};

use super::{IMBALANCE_HEADING, function_cell, imbalance_cell, imbalance_pct, max_rank, place_cell};
use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column};

fn wait_cell<'a>(row: &CallRow, part_ns: fn(Wait) -> i64) -> Value<'a> {
    maybe(row.wait, |wait| match wait.is_estimated {
        true => Approximate(Box::new(DurationNs(part_ns(wait)))),
        false => DurationNs(part_ns(wait)),
    })
}

/// Text has no room for all of them beside a call site.
fn calls(is_of_sites: bool, has_totals: bool) -> Vec<Column<CallRow>> {
    let wide = |heading| if is_of_sites { "" } else { heading };
    vec![
        column("name", "", |row: &CallRow| text(&*row.name)),
        column("count", "Count", |row| Count(row.traffic.total.count)),
        column("total_ns", "Total", |row| maybe(row.traffic.total.total_ns(), DurationNs)),
        column("mean_ns", wide("Mean"), |row| maybe(row.traffic.total.mean_ns(), DurationNs)),
        column("bytes", "Bytes", |row| maybe(row.traffic.bytes, Bytes)),
        column("wait_ns", "", |row| wait_cell(row, |wait| wait.wait_ns)),
        column("", "Waiting", |row: &CallRow| match row.late_sender_ns {
            Some(ns) => DurationNs(ns),
            None => wait_cell(row, |wait| wait.wait_ns),
        })
        .unless_all("-"),
        column("transfer_ns", wide("Transfer"), |row: &CallRow| wait_cell(row, |wait| wait.transfer_ns))
            .unless_all("-"),
        column("wait_estimated", "", |row| maybe(row.wait, |wait| Flag(wait.is_estimated))),
        column("late_sender_ns", "", |row| maybe(row.late_sender_ns, DurationNs)),
        column("imbalance_pct", "", |row| imbalance_pct(row.imbalance)),
        column("max_rank", "", |row| max_rank(row.imbalance)),
        column("", wide(IMBALANCE_HEADING), |row: &CallRow| imbalance_cell(row.imbalance)).unless_all("-"),
        column("untimed", if has_totals { "Unfinished" } else { "" }, |row: &CallRow| {
            Count(row.traffic.total.untimed)
        })
        .unless_all("0"),
        column("", "Call", |row: &CallRow| text(&*row.name)),
    ]
}

pub fn by_name(view: &View) -> Vec<Column<CallRow>> {
    calls(false, view.job.is_watched())
}

pub fn by_site() -> Vec<Column<CallRow>> {
    let mut columns = calls(true, true);
    columns.extend([
        column("function", "", |row: &CallRow| maybe(row.site.function.as_deref(), text)),
        column("file", "", |row| maybe(row.site.file.as_deref(), text)),
        column("line", "", |row| maybe(row.site.line, number)),
        column("", "Line", |row: &CallRow| place_cell(&row.site)).unless_all("-"),
        column("", "Function", |row: &CallRow| function_cell(&row.site)).unless_all("-"),
    ]);
    columns
}

pub fn sizes() -> Vec<Column<SizeRow>> {
    vec![
        column("name", "", |row| text(&*row.name)),
        column("size_bytes", "Up to", |row| Bytes(row.size_bytes)),
        column("count", "Count", |row| Count(row.traffic.total.count)),
        column("bytes", "Bytes", |row| maybe(row.traffic.bytes, Bytes)),
        column("total_ns", "Total", |row| maybe(row.traffic.total.total_ns(), DurationNs)),
        column("mean_ns", "Mean", |row| maybe(row.traffic.total.mean_ns(), DurationNs)),
        column("", "Call", |row| text(&*row.name)),
    ]
}

pub fn messages() -> Vec<Column<MessageRow>> {
    vec![
        column("source", "From", |row| number(row.source)),
        column("destination", "To", |row| maybe(row.destination, number)),
        column("count", "Count", |row| Count(row.count)),
        column("bytes", "Bytes", |row| Bytes(row.bytes)),
        column("", "Mean", |row| maybe(row.bytes.checked_div(row.count), Bytes)),
    ]
}

pub fn clocks() -> Vec<Column<Clock>> {
    vec![
        column("host", "Host", |row| text(&*row.host)),
        column("offset_ns", "Ahead by", |row| maybe(row.alignment, |found| ChangeNs(found.offset_ns))),
        column("error_ns", "Error", |row| maybe(row.alignment, |found| DurationNs(found.error_ns))),
        column("calls", "Calls", |row| maybe(row.alignment, |found| Count(found.calls))),
        column("drifted", "Drifted", |row: &Clock| maybe(row.alignment, |found| Flag(found.has_drifted)))
            .unless_all("no"),
        column("basis", "Basis", |row| {
            text(match row.alignment.map(|found| found.basis) {
                Some(ClockBasis::Reference) => "reference",
                Some(ClockBasis::Collectives) => "collectives",
                Some(ClockBasis::StartAndEnd) => "init_finalize",
                None => "none",
            })
        }),
    ]
}
