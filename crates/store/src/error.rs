use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} does not exist.\nCheck the path, or make a recording with: gpuscope record -- COMMAND", .0.display())]
    NotFound(PathBuf),
    #[error(
        "{} is not a recording: it has no manifest.json from gpuscope.\n\
         Make one with: gpuscope record -- COMMAND, or from a trace with: gpuscope import FILE -o RUN",
        .0.display()
    )]
    NotARecording(PathBuf),
    #[error(
        "{} has format version {version}, and this gpuscope reads up to version {}.\n\
         Open it with gpuscope {written_by} or later.",
        path.display(), crate::manifest::FORMAT_VERSION
    )]
    TooNew { path: PathBuf, version: u64, written_by: String },
    #[error(
        "the recording is damaged: {}: {cause}.\nCopy the whole folder again from where it was made, or record again.",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("{} already holds a recording.\nChoose another folder with -o, or replace it with --force.", .0.display())]
    Taken(PathBuf),
    #[error("{} exists and is not a recording, so it is left alone.\nChoose another folder with -o.", .0.display())]
    Foreign(PathBuf),
    #[error("{} is still being recorded, by process {pid}.\nWait for it, or choose another folder with -o.", path.display())]
    InUse { path: PathBuf, pid: u32 },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }
}

pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}

impl<T> AtPath<T> for parquet::errors::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error {
            parquet::errors::ParquetError::External(cause) if cause.is::<io::Error>() => {
                cause.downcast::<io::Error>().map_or_else(io::Error::other, |cause| *cause)
            }
            error => io::Error::other(error),
        })
        .at(path)
    }
}
