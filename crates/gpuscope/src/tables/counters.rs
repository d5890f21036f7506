//! Columns of the tables of hardware counters.

use std::rc::Rc;

use gpuscope_analysis::View;
use gpuscope_analysis::counters::figures::Figure;
use gpuscope_analysis::counters::lines::{HotLine, Place};
use gpuscope_analysis::counters::roofline::Point;
use gpuscope_analysis::counters::{CounterRow, MetricRow, Profile, Section, profiles};

use crate::counters::words;
use crate::render::value::Value::*;
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column, column_with};

pub fn counters() -> Vec<Column<CounterRow>> {
    vec![
        column("launch", "Launch", |row: &CounterRow| number(row.launch)),
        column("name", "", |row: &CounterRow| text(&*row.kernel.full)),
        column("short_name", "", |row: &CounterRow| text(&*row.kernel.short)),
        column("duration_ns", "Duration", |row: &CounterRow| maybe(row.duration_ns, DurationNs)),
        column("compute_pct", "Compute", |row: &CounterRow| maybe(row.speed.compute_pct, Percent)),
        column("memory_pct", "Memory", |row: &CounterRow| maybe(row.speed.memory_pct, Percent)),
        column("dram_bytes", "DRAM", |row: &CounterRow| maybe(row.dram_bytes, Bytes)),
        column("flops", "FLOP", |row: &CounterRow| maybe(row.flops, Count)).unless_all("-"),
        column("bound", "Bound by", |row: &CounterRow| maybe(row.speed.bound, |bound| text(bound.as_str()))),
        column("rank", "Rank", |row: &CounterRow| number(row.rank)).unless_all("0"),
        column("tensor_flops", "Tensor FLOP", |row: &CounterRow| maybe(row.tensor_flops, Count))
            .unless_all("0"),
        column("l1_pct", "", |row| maybe(row.speed.l1_pct, Percent)),
        column("l2_pct", "", |row| maybe(row.speed.l2_pct, Percent)),
        column("dram_pct", "", |row| maybe(row.speed.dram_pct, Percent)),
        column("occupancy_pct", "", |row| maybe(row.occupancy_pct, Percent)),
        column("merged_launches", "Merged from", |row: &CounterRow| maybe(row.merged_launches, number))
            .unless_all("-"),
        column("", "Kernel", |row: &CounterRow| text(&*row.kernel.short)),
    ]
}

pub fn metrics() -> Vec<Column<MetricRow>> {
    vec![
        column("launch", "Launch", |row: &MetricRow| number(row.metric.launch)),
        column("name", "", |row: &MetricRow| text(&*row.kernel.full)),
        column("short_name", "Kernel", |row: &MetricRow| text(&*row.kernel.short)),
        column("section", "Section", |row: &MetricRow| maybe(row.metric.section.as_deref(), text))
            .unless_all("-"),
        column("metric", "Metric", |row: &MetricRow| text(&*row.metric.metric)),
        column("value", "Value", |row: &MetricRow| maybe(row.metric.value, Real)),
        column("unit", "Unit", |row: &MetricRow| maybe(row.metric.unit.as_deref(), text)),
        column("text", "Text", |row: &MetricRow| maybe(row.metric.text.as_deref(), text)).unless_all("-"),
        column("rank", "Rank", |row: &MetricRow| number(row.rank)).unless_all("0"),
        column("merged_launches", "Merged from", |row: &MetricRow| maybe(row.metric.merged_launches, number))
            .unless_all("-"),
    ]
}

/// One of several things about a kernel and shape.
type Part<Item> = (Rc<Profile>, Item);

pub fn parts<Item>(
    view: &View,
    items: impl Fn(&Profile) -> Vec<Item>,
) -> gpuscope_store::Result<Vec<Part<Item>>> {
    let with_items =
        |profile: Rc<Profile>| items(&profile).into_iter().map(move |item| (profile.clone(), item));
    Ok(profiles(view)?.into_iter().map(Rc::new).flat_map(with_items).collect())
}

/// Puts the columns that say which kernel it is around others.
fn of_kernel<Item>(own: Vec<Column<Part<Item>>>) -> Vec<Column<Part<Item>>> {
    let mut columns: Vec<Column<Part<Item>>> = vec![
        column("name", "", |row| text(&*row.0.kernel.full)),
        column("short_name", "", |row| text(&*row.0.kernel.short)),
        column("grid", "", |row| maybe(row.0.sections.launch.grid(), text)),
        column("block", "", |row| maybe(row.0.sections.launch.block(), text)),
        column("rank", "Rank", |row: &Part<Item>| number(row.0.rank)).unless_all("0"),
        column("launch", "Launch", |row| number(row.0.launch)),
    ];
    columns.extend(own);
    columns.push(column("", "Kernel", |row| text(&*row.0.kernel.short)));
    columns
}

pub fn profiled() -> Vec<Column<Part<()>>> {
    type Row = Part<()>;
    of_kernel(vec![
        column("count", "Count", |row| Count(row.0.launches)),
        column("profiled", "", |row| Count(row.0.profiled_launches)),
        column("total_ns", "", |row| maybe(row.0.total_ns, DurationNs)),
        column("percent", "Share", |row| maybe(row.0.percent, Percent)),
        column("duration_ns", "Duration", |row| maybe(row.0.sections.duration_ns, DurationNs)),
        column("compute_pct", "Compute", |row: &Row| maybe(row.0.sections.speed.compute_pct, Percent))
            .unless_all("-"),
        column("memory_pct", "Memory", |row: &Row| maybe(row.0.sections.speed.memory_pct, Percent))
            .unless_all("-"),
        column("occupancy_pct", "Occupancy", |row: &Row| maybe(row.0.sections.launch.achieved_pct, Percent))
            .unless_all("-"),
        column("theoretical_occupancy_pct", "", |row| maybe(row.0.sections.launch.theoretical_pct, Percent)),
        column("limited_by", "", |row| maybe(row.0.sections.launch.limit, |limit| text(limit.as_str()))),
        column("bound", "Bound by", |row: &Row| {
            maybe(row.0.sections.speed.bound, |bound| text(bound.as_str()))
        })
        .unless_all("-"),
        column("merged_launches", "Merged from", |row: &Row| maybe(row.0.merged_launches, number))
            .unless_all("-"),
        column("ranks", "", |row| text(row.0.ranks.to_string())),
    ])
}

pub fn sections() -> Vec<Column<Part<Figure>>> {
    let merged = |row: &Part<Figure>| row.0.sections.merged_launches(row.1.section);
    of_kernel(vec![
        column("section", "Section", |row| text(row.1.section.as_str())),
        column("figure", "Figure", |row| text(&row.1.name)),
        column("value", "", |row| Real(row.1.value)),
        column("", "Value", |row| words::cell(row.1.value, row.1.unit)),
        column_with("merged_launches", "Merged from", move |row| maybe(merged(row), number)).unless_all("-"),
    ])
}

pub fn roofline() -> Vec<Column<Part<Point>>> {
    type Row = Part<Point>;
    let mut columns: Vec<Column<Row>> = vec![
        column("precision", "Precision", |row| text(row.1.work.precision)),
        column("flops", "FLOP", |row| Count(row.1.work.flops.round() as u64)),
        column("", "Rate", |row| Quantity(words::flops_per_s(row.1.flops_per_s))),
        column("peak_pct", "Of peak", |row| maybe(row.1.peak_pct(), Percent)),
        column("dram_flops_per_byte", "FLOP/B DRAM", |row| maybe(row.1.dram_flops_per_byte, Ratio)),
        column("l2_flops_per_byte", "FLOP/B L2", |row| maybe(row.1.l2_flops_per_byte, Ratio)),
        column("roof", "Roof", |row| maybe(row.1.roof, |roof| text(roof.0))),
        column("roof_pct", "Of roof", |row| maybe(row.1.roof_pct(), Percent)),
    ];
    type Rate = fn(&Row) -> Option<f64>;
    let rates: [(_, Rate); 4] = [
        ("flops_per_s", |row| Some(row.1.flops_per_s)),
        ("peak_flops_per_s", |row| row.1.work.peak_flops_per_s),
        ("dram_peak_bytes_per_s", |row| row.0.sections.roofline.dram.peak_bytes_per_s),
        ("l2_peak_bytes_per_s", |row| row.0.sections.roofline.l2.peak_bytes_per_s),
    ];
    columns.extend(
        rates.map(|(key, rate)| column_with(key, "", move |row| maybe(rate(row).map(f64::round), Real))),
    );
    let merged = |row: &Row| row.0.sections.merged_launches(Section::Roofline);
    columns.push(
        column_with("merged_launches", "Merged from", move |row| maybe(merged(row), number)).unless_all("-"),
    );
    of_kernel(columns)
}

pub fn gpu_lines() -> Vec<Column<HotLine>> {
    vec![
        column("name", "", |row| text(&*row.kernel.full)),
        column("short_name", "Kernel", |row| text(&*row.kernel.short)),
        column("function", "", |row| text(&*row.function)),
        column(
            "file",
            "",
            |row| if let Place::Line { file, .. } = &row.place { text(&**file) } else { Missing },
        ),
        column(
            "line",
            "",
            |row| if let Place::Line { line, .. } = row.place { number(line) } else { Missing },
        ),
        column("offset", "", |row| {
            if let Place::Instruction { offset, .. } = row.place { Count(offset) } else { Missing }
        }),
        column("samples", "Samples", |row| Count(row.samples)),
        column("percent", "Share", |row| Percent(row.percent)),
        column("", "Place", |row| text(words::place(row))),
        column("stall", "", |row| maybe(row.stalls.first(), |stall| text(&stall.name))),
        column("stall_pct", "", |row| maybe(row.stalls.first(), |stall| Percent(stall.percent))),
        column("stalls", "Stalls", |row| text(words::stalls(&row.stalls))),
        column("text", "Source", |row: &HotLine| maybe(row.text.as_deref(), |line| text(line.trim())))
            .unless_all("-"),
    ]
}
