//! The files through which a traced process hands over its events. They are valid at every moment,
//! and memory-mapped, so whatever was written before a SIGKILL is there afterwards.
//!
//! A spool is a folder of two files: the [`log`], and CUPTI's own [`buffers`] of records not yet logged.

pub mod buffers;
pub mod event;
mod file;
pub mod log;
pub mod machine;
pub mod profile;
pub mod settings;

/// A process that cannot create its spool leaves an empty folder named `failed-PID-ERRNO`.
pub const FAILED_PREFIX: &str = "failed-";
