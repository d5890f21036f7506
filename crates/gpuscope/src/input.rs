//! Opens what the user names: one recording, or other profilers' files.

use std::path::{Path, PathBuf};

use gpuscope_formats::import::{self, Wanted};
use gpuscope_scratch::Scratch;
use gpuscope_store::Recording;
use gpuscope_store::manifest::Manifest;
use indicatif::{ProgressBar, ProgressStyle};

/// Smaller inputs are read before a bar could be seen.
const LEAST_BYTES_FOR_BAR: u64 = 4 << 20;

/// Shows a progress bar if stderr is a terminal.
pub fn convert(inputs: &[PathBuf], root: &Path, wanted: Wanted) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("Reading {bar:40} {percent:>3}% of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let outcome = import::convert(inputs, root, wanted, &|done_bytes, all_bytes| {
        if all_bytes >= LEAST_BYTES_FOR_BAR {
            bar.set_length(all_bytes);
            bar.set_position(done_bytes);
        }
    });
    bar.finish_and_clear();
    outcome
}

pub fn open(inputs: &[PathBuf], wanted: Wanted) -> anyhow::Result<Recording> {
    match inputs {
        [root] if Manifest::is_at(root) => gpuscope_convert::open(root),
        _ => {
            let scratch = Scratch::folder()?;
            convert(inputs, scratch.path(), wanted)?;
            Ok(Recording::open_temporary(scratch)?)
        }
    }
}
