//! Columns of the tables about the GPU's work.

use std::collections::BTreeSet;

use gpuscope_analysis::communication::CollectiveRow;
use gpuscope_analysis::copies::CopyRow;
use gpuscope_analysis::devices::DeviceRow;
use gpuscope_analysis::kernels::{GraphRow, KernelRow, ShapeRow};
use gpuscope_model::Keyword;
use gpuscope_model::events::MemoryKind;

use crate::render::value::Value::{self, *};
use crate::render::value::{keyword, maybe, number, text};
use crate::render::{Column, column};

pub fn kernels() -> Vec<Column<KernelRow>> {
    vec![
        column("name", "", |row| text(&*row.name.full)),
        column("short_name", "", |row| text(&*row.name.short)),
        column("count", "Count", |row| Count(row.durations.total.count)),
        column("total_ns", "Total", |row| maybe(row.durations.total.total_ns(), DurationNs)),
        column("percent", "Share", |row| maybe(row.percent, Percent)),
        column("mean_ns", "Mean", |row| maybe(row.durations.total.mean_ns(), DurationNs)),
        column("median_ns", "", |row| maybe(row.durations.median_ns(), DurationNs)),
        column("", "Median", |row| match maybe(row.durations.median_ns(), DurationNs) {
            median if row.durations.is_median_exact() => median,
            median => Approximate(Box::new(median)),
        }),
        column("min_ns", "Min", |row| maybe(row.durations.min_ns, DurationNs)),
        column("max_ns", "Max", |row| maybe(row.durations.max_ns, DurationNs)),
        column("median_exact", "", |row| Flag(row.durations.is_median_exact())),
        column("untimed", "Untimed", |row: &KernelRow| Count(row.durations.total.untimed)).unless_all("0"),
        column("", "Kernel", |row| text(&*row.name.short)),
    ]
}

/// `256` or `16x16`.
fn dimensions<'a>(sizes: [Option<u32>; 3]) -> Value<'a> {
    let used = sizes.iter().rposition(|&size| size != Some(1)).unwrap_or(0);
    let sizes: Option<Vec<String>> =
        sizes[..=used].iter().map(|size| size.map(|size| size.to_string())).collect();
    maybe(sizes, |sizes| text(sizes.join("x")))
}

pub fn shapes() -> Vec<Column<ShapeRow>> {
    fn bytes<'a>(bytes: Option<u32>) -> Value<'a> {
        maybe(bytes.map(u64::from), Bytes)
    }
    vec![
        column("name", "", |row| text(&*row.name.full)),
        column("short_name", "", |row| text(&*row.name.short)),
        column("count", "Count", |row| Count(row.total.count)),
        column("total_ns", "Total", |row| maybe(row.total.total_ns(), DurationNs)),
        column("", "Grid", |row| dimensions(row.shape.grid)),
        column("", "Block", |row| dimensions(row.shape.block)),
        column("grid_x", "", |row| maybe(row.shape.grid[0], number)),
        column("grid_y", "", |row| maybe(row.shape.grid[1], number)),
        column("grid_z", "", |row| maybe(row.shape.grid[2], number)),
        column("block_x", "", |row| maybe(row.shape.block[0], number)),
        column("block_y", "", |row| maybe(row.shape.block[1], number)),
        column("block_z", "", |row| maybe(row.shape.block[2], number)),
        column("registers", "Regs", |row| maybe(row.shape.registers, number)),
        column("static_shared_bytes", "", |row| bytes(row.shape.static_shared_bytes)),
        column("dynamic_shared_bytes", "", |row| bytes(row.shape.dynamic_shared_bytes)),
        column("shared_bytes", "Shared", |row| bytes(row.shape.shared_bytes())),
        column("local_bytes", "", |row| bytes(row.shape.local_bytes)),
        column("blocks_per_sm", "Blocks/SM", |row| maybe(row.occupancy, |found| Count(found.blocks_per_sm))),
        column("occupancy_pct", "Occupancy", |row| maybe(row.occupancy, |found| Percent(found.percent()))),
        column("limited_by", "Limited by", |row| maybe(row.occupancy, |found| text(found.limit.as_str()))),
        column("waves", "Waves", |row| maybe(row.occupancy.and_then(|found| found.waves(&row.shape)), Ratio)),
        column("", "Kernel", |row| text(&*row.name.short)),
    ]
}

pub fn graphs<'a>() -> Vec<Column<GraphRow<'a>>> {
    vec![
        column("rank", "Rank", |row| number(row.process.rank)),
        column("pid", "PID", |row| maybe(row.process.pid, number)),
        column("count", "Count", |row| Count(row.durations.total.count)),
        column("total_ns", "Total", |row| maybe(row.durations.total.total_ns(), DurationNs)),
        column("mean_ns", "Mean", |row| maybe(row.durations.total.mean_ns(), DurationNs)),
        column("min_ns", "Min", |row| maybe(row.durations.min_ns, DurationNs)),
        column("max_ns", "Max", |row| maybe(row.durations.max_ns, DurationNs)),
        column("untimed", "Untimed", |row: &GraphRow| Count(row.durations.total.untimed)).unless_all("0"),
        column("name", "Graph", |row| text(&row.name)),
    ]
}

fn memory_kinds<'a>(kinds: &BTreeSet<MemoryKind>) -> Value<'a> {
    let words: Vec<&str> = kinds.iter().map(|kind| kind.as_str()).collect();
    if words.is_empty() { Missing } else { text(words.join("+")) }
}

pub fn copies() -> Vec<Column<CopyRow>> {
    vec![
        column("kind", "", |row| keyword(row.kind)),
        column("count", "Count", |row| Count(row.total.count)),
        column("total_ns", "Total", |row| maybe(row.total.total_ns(), DurationNs)),
        column("bytes", "Bytes", |row| maybe(row.bytes, Bytes)),
        column("bytes_per_s", "Rate", |row| maybe(row.bytes_per_s(), BytesPerS)),
        column("pageable_bytes", "", |row| maybe(row.pageable_bytes, Bytes)),
        column("untimed", "Untimed", |row: &CopyRow| Count(row.total.untimed)).unless_all("0"),
        column("", "Kind", |row| keyword(row.kind)),
        column("source", "From", |row| memory_kinds(&row.sources)),
        column("destination", "To", |row| memory_kinds(&row.destinations)),
    ]
}

pub fn collectives() -> Vec<Column<CollectiveRow>> {
    vec![
        column("count", "Count", |row| Count(row.traffic.total.count)),
        column("total_ns", "Total", |row| maybe(row.traffic.total.total_ns(), DurationNs)),
        column("mean_ns", "Mean", |row| maybe(row.traffic.total.mean_ns(), DurationNs)),
        column("bytes", "Bytes", |row: &CollectiveRow| maybe(row.traffic.bytes, Bytes)).unless_all("-"),
        column("group_size", "Ranks", |row: &CollectiveRow| maybe(row.group_size, number)).unless_all("-"),
        column("operation", "Operation", |row: &CollectiveRow| maybe(row.operation.as_deref(), text))
            .unless_all("-"),
        column("name", "", |row| text(&*row.kernel.full)),
        column("short_name", "Kernel", |row| text(&*row.kernel.short)),
    ]
}

pub fn devices<'a>() -> Vec<Column<DeviceRow<'a>>> {
    vec![
        column("rank", "Rank", |row| number(row.process.rank)),
        column("device", "Device", |row| number(row.device)),
        column("pid", "PID", |row| maybe(row.process.pid, number)),
        column("start_ns", "First work", |row| maybe(row.times, |times| DurationNs(times.start_ns))),
        column("span_ns", "Span", |row| maybe(row.times, |times| DurationNs(times.span_ns()))),
        column("busy_ns", "Busy", |row| maybe(row.times, |times| DurationNs(times.busy_ns))),
        column("idle_ns", "Idle", |row| maybe(row.times, |times| DurationNs(times.idle_ns))),
        column("busy_pct", "Busy %", |row| maybe(row.times.and_then(|times| times.busy_percent()), Percent)),
        column("compute_ns", "Compute", |row| maybe(row.times, |times| DurationNs(times.compute_ns))),
        column("communication_ns", "Communication", |row: &DeviceRow| {
            maybe(row.times, |times| DurationNs(times.communication_ns))
        })
        .unless_all("0 ns"),
        column("", "Overlap", |row: &DeviceRow| {
            maybe(row.times.filter(|times| times.communication_ns > 0), |times| DurationNs(times.overlap_ns))
        })
        .unless_all("-"),
        column("operations", "", |row| Count(row.operations)),
        column("name", "GPU", |row| maybe(row.name.as_deref(), text)),
        column("host", "Host", |row: &DeviceRow| maybe(row.process.host.as_deref(), text)).unless_all("-"),
        column("uuid", "", |row| maybe(row.uuid.as_deref(), text)),
        column("overlap_ns", "", |row| maybe(row.times, |times| DurationNs(times.overlap_ns))),
        column("overlap_pct", "", |row| maybe(row.times.and_then(|times| times.overlap_percent()), Percent)),
        column("transfer_ns", "", |row| maybe(row.times, |times| DurationNs(times.transfer_ns()))),
    ]
}
