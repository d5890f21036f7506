//! Reads and writes of files, as they reach the operating system.

use crate::{Text, keyword_enum};

/// A write of fewer bytes is small.
pub const SMALL_WRITE_BYTES: u64 = 4096;

keyword_enum!(IoOperation {
    Read = "read",
    Write = "write",
    Sync = "sync",
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IoCall {
    pub start_ns: i64,
    pub duration_ns: i64,
    pub thread: u32,
    pub path: Text,
    pub operation: IoOperation,
    pub bytes: u64,
}

/// All that a process did to one file, also the calls without an [`IoCall`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileTotal {
    pub path: Text,
    pub reads: u64,
    pub read_bytes: u64,
    pub read_ns: i64,
    pub writes: u64,
    pub written_bytes: u64,
    pub write_ns: i64,
    /// Part of the three above.
    pub small_writes: u64,
    pub small_written_bytes: u64,
    pub small_write_ns: i64,
    pub syncs: u64,
    pub sync_ns: i64,
}
