//! Stamps the summaries with the code that works them out, so that no release reads those of another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

fn add_sources(path: &Path, stamp: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|bytes| bytes.hash(stamp));
    }
    let mut entries: Vec<PathBuf> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    entries.retain(|entry| entry.is_dir() || entry.extension().is_some_and(|extension| extension == "rs"));
    entries.sort();
    entries.iter().try_for_each(|entry| add_sources(entry, stamp))
}

fn main() -> io::Result<()> {
    let mut stamp = DefaultHasher::new();
    for folder in ["src", "../model/src", "../store/src"] {
        println!("cargo::rerun-if-changed={folder}");
        add_sources(Path::new(folder), &mut stamp)?;
    }
    println!("cargo::rustc-env=GPUSCOPE_SUMMARY_STAMP={:016x}", stamp.finish());
    Ok(())
}
