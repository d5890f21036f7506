//! Columns of the `ranks` table, whose text has a stacked bar for each rank or group of ranks.

use std::io::Write;

use gpuscope_analysis::ranks::{self, Activity, RankRow};
use gpuscope_model::Text;
use gpuscope_model::names::without_middle;
use gpuscope_model::ranks::RankSet;
use gpuscope_model::resources::Device;
use gpuscope_model::units;

use super::stacked;
use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};
use crate::render::{Column, Format, column, column_with};
use crate::tables::write_rows;

pub const DEFAULT_ROWS: usize = 32;
const MAX_SET_CHARS: usize = 20;
const MAX_HOST_CHARS: usize = 16;

/// Its mark in a bar, its heading, and the keys of its time and its share.
fn words(activity: Activity) -> (char, &'static str, [&'static str; 2]) {
    match activity {
        Activity::User => ('█', "█ User", ["user_ns", "user_pct"]),
        Activity::OpenMp => ('▓', "▓ OpenMP", ["openmp_ns", "openmp_pct"]),
        Activity::Mpi => ('░', "░ MPI", ["mpi_ns", "mpi_pct"]),
        Activity::Cuda => ('▒', "▒ CUDA", ["cuda_ns", "cuda_pct"]),
        Activity::Io => ('▄', "▄ I/O", ["io_ns", "io_pct"]),
    }
}

/// A long one as its first runs and its size: `1,3,5,... (512)`.
pub fn short_set(set: &RankSet) -> String {
    let (whole, size) = (set.to_string(), format!(",... ({})", set.len()));
    if whole.len() <= MAX_SET_CHARS {
        return whole;
    }
    let end = whole[..MAX_SET_CHARS.saturating_sub(size.len())].rfind(',').or(whole.find(','));
    end.map_or(whole.clone(), |end| whole[..end].to_owned() + &size)
}

fn joined<'a, 'b>(texts: impl Iterator<Item = &'b Text>) -> Value<'a> {
    let texts: Vec<&str> = texts.map(Text::as_ref).collect();
    if texts.is_empty() { Missing } else { text(texts.join(",")) }
}

fn devices(gpus: &[Device]) -> Option<RankSet> {
    Some(gpus.iter().map(|gpu| gpu.device).collect()).filter(|_| !gpus.is_empty())
}

pub fn columns() -> Vec<Column<RankRow>> {
    let mut columns = vec![
        column("rank", "", |row: &RankRow| number(row.first_rank)),
        column("", "Rank", |row| text(short_set(&row.ranks))),
        column("host", "", |row| joined(row.hosts.iter())),
        column("", "Host", |row: &RankRow| match row.hosts.len() {
            0 | 1 => maybe(row.hosts.first(), |host| text(without_middle(host, MAX_HOST_CHARS))),
            count => text(units::counted(count as u64, "host", "hosts")),
        })
        .unless_all("-"),
        column("pid", "", |row| maybe(row.pid, number)),
        column("cores", "", |row| maybe(row.cores.as_ref(), |cores| text(cores.to_string()))),
        column("", "Cores", |row: &RankRow| maybe(row.cores.as_ref(), |cores| text(short_set(cores))))
            .unless_all("-"),
        column("threads", "Threads", |row: &RankRow| maybe(row.threads, Count)).unless_all("1"),
        column("gpu", "", |row| maybe(devices(&row.gpus), |numbers| text(numbers.to_string()))),
        column("", "GPU", |row: &RankRow| maybe(devices(&row.gpus), |numbers| text(short_set(&numbers))))
            .unless_all("-"),
        column("gpu_name", "", |row| joined(row.gpus.iter().filter_map(|gpu| gpu.name.as_ref()))),
        column("gpu_uuid", "", |row| joined(row.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()))),
        column("peak_memory_bytes", "Memory", |row: &RankRow| maybe(row.peak_memory_bytes, Bytes))
            .unless_all("-"),
        column("cpu_ns", "", |row| maybe(row.cpu_ns, DurationNs)),
        column("time_ns", "Time", |row| DurationNs(row.time_ns)),
    ];
    columns.extend(Activity::ALL.map(|activity| {
        column_with(words(activity).2[0], "", move |row: &RankRow| maybe(row.part_ns(activity), DurationNs))
    }));
    columns.extend(Activity::ALL.map(|activity| {
        let (_, heading, [_, key]) = words(activity);
        column_with(key, heading, move |row: &RankRow| maybe(row.part_pct(activity), Percent))
            .unless_all("0.0%")
    }));
    columns.push(column("", " ", |row| {
        let part = |activity| (words(activity).0, row.part_ns(activity).unwrap_or(0) as f64);
        text(stacked::bar(Activity::ALL.map(part).into_iter()))
    }));
    columns
}

/// With its title, in at most so many rows.
pub fn write_text(rows: Vec<RankRow>, most: usize, out: &mut dyn Write) -> anyhow::Result<()> {
    match rows.len() {
        0 => {}
        count if count > most => writeln!(
            out,
            "Ranks, by the time of their main threads ({} in groups of like ones)",
            units::count(count as u64)
        )?,
        1 => writeln!(out, "Time of the main thread")?,
        _ => writeln!(out, "Ranks, by the time of their main threads")?,
    }
    write_rows(&columns(), ranks::fold(rows, most), Format::Text, None, out)
}
