//! Columns of the `files` table.

use gpuscope_analysis::files::FileRow;

use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, text};
use crate::render::{Column, column};

const MAX_PATH_CHARS: usize = 44;

/// Its end tells most.
fn short_path(path: &str) -> String {
    match path.chars().count().saturating_sub(MAX_PATH_CHARS) {
        0 => path.to_owned(),
        excess => "...".chars().chain(path.chars().skip(excess + 3)).collect(),
    }
}

/// A dash is easier to pass over than a zero.
fn if_any(calls: u64, cell: Value) -> Value {
    if calls > 0 { cell } else { Missing }
}

pub fn files() -> Vec<Column<FileRow>> {
    vec![
        column("path", "", |row| text(&*row.total.path)),
        column("read_bytes", "", |row| Bytes(row.total.read_bytes)),
        column("written_bytes", "", |row| Bytes(row.total.written_bytes)),
        column("read_ns", "", |row| DurationNs(row.total.read_ns)),
        column("write_ns", "", |row| DurationNs(row.total.write_ns)),
        column("", "Time", |row| DurationNs(row.time_ns())),
        column("", "Read", |row: &FileRow| if_any(row.total.reads, Bytes(row.total.read_bytes)))
            .unless_all("-"),
        column("reads", "Reads", |row: &FileRow| Count(row.total.reads)).unless_all("0"),
        column("read_bytes_per_s", "Rate", |row: &FileRow| maybe(row.read_bytes_per_s(), BytesPerS))
            .unless_all("-"),
        column("", "Written", |row: &FileRow| if_any(row.total.writes, Bytes(row.total.written_bytes)))
            .unless_all("-"),
        column("writes", "Writes", |row: &FileRow| Count(row.total.writes)).unless_all("0"),
        column("written_bytes_per_s", "Rate", |row: &FileRow| maybe(row.written_bytes_per_s(), BytesPerS))
            .unless_all("-"),
        column("small_writes", "", |row| Count(row.total.small_writes)),
        column("syncs", "Syncs", |row: &FileRow| Count(row.total.syncs)).unless_all("0"),
        column("sync_ns", "", |row| DurationNs(row.total.sync_ns)),
        column("ranks", "", |row| if_any(row.ranks.len(), text(row.ranks.to_string()))),
        column("", "Ranks", |row: &FileRow| {
            if_any(row.ranks.len(), text(super::ranks::short_set(&row.ranks)))
        })
        .unless_all("0"),
        column("", "File", |row| text(short_path(&row.total.path))),
    ]
}
