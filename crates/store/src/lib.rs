//! The recording: a folder of plain Parquet with a versioned manifest. `docs/format.md` describes it.

mod column;
mod dictionary;
mod error;
pub mod folder;
pub mod manifest;
mod read;
mod recording;
mod sorted;
mod tables;
pub mod threads;
mod write;

pub use error::{Error, Result};
pub use read::Rows;
pub use recording::{Part, Recording};
pub use sorted::Sorted;
pub use tables::{KernelTime, Table, schema};
pub use write::{PartWriter, TableWriter};
