//! A file that gets its name only when it is complete.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, RenameFlags, linkat, renameat_with};

use crate::scratch::create_file;
use crate::{Access, Scratch};

pub struct Draft {
    file: File,
    path: PathBuf,
    /// Only where the file system has no unnamed files, as on NFS. An unnamed one is gone even after SIGKILL.
    hidden: Option<Scratch>,
}

fn path_in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Makes a file named `.STEM.RANDOM` beside the path.
fn make_hidden<T>(path: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Scratch, T)> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    Scratch::make(folder_of(path), [&format!(".{}.", &stem[..stem.floor_char_boundary(64)]), ""], create)
}

impl Draft {
    /// Without `access`, the umask decides who may read it.
    pub fn new(path: &Path, access: Option<&Access>) -> io::Result<Self> {
        let mode = if access.is_some() { 0o600 } else { 0o666 };
        let mut options = File::options();
        let unnamed =
            options.read(true).write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder_of(path));
        let (hidden, file) = match unnamed {
            Ok(file) if path_in_proc(&file).exists() => (None, file),
            _ => make_hidden(path, |hidden| create_file(hidden, mode))
                .map(|(hidden, file)| (Some(hidden), file))?,
        };
        access.inspect(|access| access.give_to(&file));
        Ok(Self { file, path: path.to_owned(), hidden })
    }

    /// For a file that the user has named. It goes where a symbolic link leads, and keeps the mode and the owner of the
    /// file that is there.
    pub fn in_place_of(path: &Path) -> io::Result<Self> {
        // The kernel refuses a loop of links, and a link that another user has put in a shared folder.
        path.try_exists()?;
        let mut path = path.to_owned();
        while let Ok(target) = path.read_link() {
            path = folder_of(&path).join(target);
        }
        Self::new(&path, Access::of(&path).as_ref())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, path_in_proc(&self.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Fails if the name is taken.
    pub fn commit_new(self) -> io::Result<File> {
        match &self.hidden {
            None => self.link(&self.path)?,
            // NFS has only links, and FAT only renaming.
            Some(hidden) => renameat_with(CWD, hidden.path(), CWD, &self.path, RenameFlags::NOREPLACE)
                .or_else(|_| fs::hard_link(hidden.path(), &self.path))?,
        }
        Ok(self.file)
    }

    /// Replaces any file of that name.
    pub fn commit(mut self) -> io::Result<File> {
        let hidden = match self.hidden.take() {
            Some(hidden) => hidden,
            None if self.link(&self.path).is_ok() => return Ok(self.file),
            None => make_hidden(&self.path, |hidden| self.link(hidden))?.0,
        };
        fs::rename(hidden.path(), &self.path).map(|()| self.file)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(path: &Path, text: &str) -> Draft {
        let (hidden, file) = make_hidden(path, |hidden| create_file(hidden, 0o600)).unwrap();
        let mut draft = Draft { file, path: path.to_owned(), hidden: Some(hidden) };
        draft.write_all(text.as_bytes()).unwrap();
        draft
    }

    #[test]
    fn a_named_draft_ends_as_an_unnamed_one_does() {
        let folder = Scratch::folder().unwrap();
        let path = folder.path().join("out.json");
        let unnamed = |path: &Path, text: &str| {
            let mut draft = Draft::new(path, None).unwrap();
            draft.write_all(text.as_bytes()).map(|()| draft).unwrap()
        };
        for draft in [named, unnamed] {
            drop(draft(&path, "dropped"));
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
            draft(&path, "first").commit_new().unwrap();
            assert_eq!(draft(&path, "second").commit_new().unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            assert_eq!(fs::read_to_string(&path).unwrap(), "first");
            draft(&path, "third").commit().unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "third");
            fs::remove_file(&path).unwrap();
        }
    }
}
