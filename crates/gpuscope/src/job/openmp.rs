//! Columns of the tables about OpenMP.

use gpuscope_analysis::openmp::{RegionRow, SplitRow};

use super::{function_cell, place_cell, stacked};
use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column};

pub fn regions() -> Vec<Column<RegionRow>> {
    vec![
        column("function", "", |row| maybe(row.site.function.as_deref(), text)),
        column("file", "", |row| maybe(row.site.file.as_deref(), text)),
        column("line", "", |row| maybe(row.site.line, number)),
        column("count", "Count", |row| Count(row.count)),
        column("total_ns", "Total", |row| DurationNs(row.total_ns)),
        column("threads", "Threads", |row| Count(row.threads)),
        column("work_ns", "Work", |row| maybe(row.work_ns, DurationNs)),
        column("barrier_ns", "Barriers", |row| maybe(row.barrier_ns, DurationNs)),
        column("imbalance_ns", "", |row| maybe(row.imbalance_ns, DurationNs)),
        column("imbalance_pct", "Imb.", |row: &RegionRow| maybe(row.imbalance_pct(), Percent))
            .unless_all("-"),
        column("", "Line", |row: &RegionRow| place_cell(&row.site)).unless_all("-"),
        column("", "Function", |row| function_cell(&row.site)),
    ]
}

fn shares_pct(parts_ns: [f64; 3]) -> [f64; 3] {
    parts_ns.map(|ns| ns * 100.0 / parts_ns.iter().sum::<f64>().max(1.0))
}

fn share<'a>(row: &SplitRow, part: usize) -> Value<'a> {
    Percent(shares_pct(row.parts_ns())[part])
}

pub fn split() -> Vec<Column<SplitRow>> {
    vec![
        column("rank", "Rank", |row| number(row.rank)),
        column("threads", "Threads", |row| Count(row.threads)),
        column("parallel_ns", "Parallel", |row| DurationNs(row.parallel_ns)),
        column("barrier_ns", "Barriers", |row| DurationNs(row.barrier_ns)),
        column("serial_ns", "Serial", |row| DurationNs(row.serial_ns)),
        column("parallel_pct", "█ Parallel", |row| share(row, 0)),
        column("barrier_pct", "▓ Barriers", |row| share(row, 1)),
        column("serial_pct", "░ Serial", |row| share(row, 2)),
        column("", " ", |row| text(stacked::bar(['█', '▓', '░'].into_iter().zip(row.parts_ns())))),
    ]
}

/// Of all these ranks together.
pub fn describe_split(rows: &[SplitRow]) -> String {
    let sums_ns = [0, 1, 2].map(|part| rows.iter().map(|row| row.parts_ns()[part]).sum());
    let [parallel, barriers, serial] = shares_pct(sums_ns);
    format!("{parallel:.0}% of the run is parallel work, {barriers:.0}% barriers, {serial:.0}% serial")
}
