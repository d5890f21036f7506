//! Removes a file or a folder with all that is in it. It calls no `malloc`, so a signal handler may use it.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, openat, unlinkat};
use rustix::io::Errno;

/// Other threads may still be adding files.
const ATTEMPTS: usize = 16;
/// Bounds the use of the stack. Scratch folders are not nearly so deep.
const MAX_DEPTH: usize = 8;

fn remove_at(parent: BorrowedFd, name: &CStr, depth: usize) {
    if unlinkat(parent, name, AtFlags::empty()).is_ok() || depth == MAX_DEPTH {
        return;
    }
    for _ in 0..ATTEMPTS {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(folder) = openat(parent, name, flags, Mode::empty()) else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            if ![c".", c".."].contains(&entry.file_name()) {
                remove_at(folder.as_fd(), entry.file_name(), depth + 1);
            }
        }
        if unlinkat(parent, name, AtFlags::REMOVEDIR) != Err(Errno::NOTEMPTY) {
            return;
        }
    }
}

/// It follows no symbolic link.
pub fn remove(path: &CStr) {
    remove_at(CWD, path, 0);
}
