//! The file of an index: checksummed extents that any thread may append, and at its end where the contents are.
//!
//! It is read and not mapped, so that the server's memory does not grow with what has been looked at.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

const TRAILER_BYTES: u64 = 32;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    offset: u64,
    bytes: u64,
    crc32: u32,
}

/// A failure of the index's own file, which a new index or another place can mend.
#[derive(Debug)]
pub struct IndexError(io::Error);

impl std::fmt::Display for IndexError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "cannot use the timeline's index: {}.\nRemove gpuscope/views from your cache folder, or set \
             XDG_CACHE_HOME and TMPDIR to folders with room, and start again.",
            self.0
        )
    }
}

impl std::error::Error for IndexError {}

pub struct IndexFile {
    file: File,
    end: AtomicU64,
}

impl IndexFile {
    pub fn new(file: io::Result<File>) -> Result<Self, IndexError> {
        let file = file.map_err(IndexError)?;
        Ok(Self { end: file.metadata().map_err(IndexError)?.len().into(), file })
    }

    pub fn append(&self, bytes: &[u8]) -> Result<Extent, IndexError> {
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(IndexError)?;
        Ok(Extent { offset, bytes: bytes.len() as u64, crc32: crc32fast::hash(bytes) })
    }

    pub fn read(&self, extent: Extent) -> Result<Vec<u8>, IndexError> {
        let mut bytes = vec![0; extent.bytes.min(self.end.load(Ordering::Relaxed)) as usize];
        self.file.read_exact_at(&mut bytes, extent.offset).map_err(IndexError)?;
        match crc32fast::hash(&bytes) == extent.crc32 {
            true => Ok(bytes),
            false => Err(IndexError(io::Error::other("its checksum is wrong"))),
        }
    }

    pub fn finish(&self, contents: &impl Serialize) -> anyhow::Result<()> {
        let mut trailer = [0; TRAILER_BYTES as usize];
        postcard::to_slice(&self.append(&postcard::to_stdvec(contents)?)?, &mut trailer)?;
        Ok(self.append(&trailer).map(drop)?)
    }

    pub fn contents<Contents: serde::de::DeserializeOwned>(&self) -> anyhow::Result<Contents> {
        let mut trailer = [0; TRAILER_BYTES as usize];
        self.file
            .read_exact_at(&mut trailer, self.end.load(Ordering::Relaxed).saturating_sub(TRAILER_BYTES))?;
        Ok(postcard::from_bytes(&self.read(postcard::from_bytes(&trailer)?)?)?)
    }
}
