//! Columns of the tables about the host's work.

use gpuscope_analysis::host::{AllocationRow, CallRow, WaitRow};
use gpuscope_analysis::ranges::RangeRow;
use gpuscope_model::names::without_middle;

use crate::render::value::Value::{self, *};
use crate::render::value::{keyword, maybe, text};
use crate::render::{Column, column};

const MAX_LABEL_CHARS: usize = 80;

pub fn api() -> Vec<Column<CallRow>> {
    vec![
        column("name", "", |row| text(&*row.name)),
        column("count", "Count", |row| Count(row.total.count)),
        column("total_ns", "Total", |row| maybe(row.total.total_ns(), DurationNs)),
        column("mean_ns", "Mean", |row| maybe(row.total.mean_ns(), DurationNs)),
        column("max_ns", "Max", |row| DurationNs(row.max_ns)),
        column("failed", "Failed", |row: &CallRow| Count(row.failed)).unless_all("0"),
        column("", "Call", |row| text(&*row.name)),
    ]
}

pub fn waits() -> Vec<Column<WaitRow>> {
    vec![
        column("kind", "Kind", |row| keyword(row.kind)),
        column("count", "Count", |row| Count(row.total.count)),
        column("total_ns", "Total", |row| maybe(row.total.total_ns(), DurationNs)),
    ]
}

pub fn allocations() -> Vec<Column<AllocationRow>> {
    vec![
        column("memory", "Memory", |row| maybe(row.memory, keyword)),
        column("count", "Count", |row| Count(row.count)),
        column("bytes", "Bytes", |row| Bytes(row.bytes)),
        column("max_bytes", "Largest", |row| maybe((row.count > 0).then_some(row.max_bytes), Bytes)),
        column("frees", "Frees", |row| Count(row.frees)),
    ]
}

/// As `--range` takes it.
fn label(row: &RangeRow) -> Value<'_> {
    let domain = row.domain.as_ref().map_or(String::new(), |domain| format!("{domain}:"));
    text(without_middle(&format!("{domain}{}", row.name), MAX_LABEL_CHARS))
}

pub fn ranges() -> Vec<Column<RangeRow>> {
    vec![
        column("name", "", |row| text(&*row.name)),
        column("count", "Count", |row| Count(row.total.count)),
        column("total_ns", "Total", |row| maybe(row.total.total_ns(), DurationNs)),
        column("mean_ns", "Mean", |row| maybe(row.total.mean_ns(), DurationNs)),
        column("gpu_ns", "GPU time", |row| maybe(row.gpu_ns(), DurationNs)),
        column("gpu_operations", "GPU ops", |row| Count(row.gpu_operations())),
        column("unclosed", "Unclosed", |row: &RangeRow| Count(row.total.untimed)).unless_all("0"),
        column("domain", "", |row| maybe(row.domain.as_deref(), text)),
        column("", "Range", label),
    ]
}

pub fn scopes() -> Vec<Column<RangeRow>> {
    let mut columns = ranges();
    columns.retain(|column| !["unclosed", "domain", ""].contains(&column.key));
    columns.push(column("", "Name", label));
    columns
}

pub fn marks() -> Vec<Column<RangeRow>> {
    vec![
        column("name", "", |row| text(&*row.name)),
        column("count", "Count", |row| Count(row.total.count)),
        column("first_ns", "First", |row| MomentNs(row.first_ns)),
        column("domain", "", |row| maybe(row.domain.as_deref(), text)),
        column("", "Mark", label),
    ]
}
