//! Modelled programs that tests write as recordings, so that the right answers are known.

pub mod counters;
pub mod cpu;
pub mod gpu;

use std::path::Path;

pub const US: i64 = 1000;
pub const MS: i64 = 1000 * US;

/// A model of one process.
pub trait Modelled: Sized {
    /// Writes a recording of these processes into an empty folder.
    fn write_recording(processes: Vec<Self>, root: &Path);
}
