//! Another process's memory.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use gpuscope_unwind::Memory;

/// Reads it as it is now, unless a copy has the address.
pub struct Remote {
    thread: u32,
    copy_start: u64,
    copy: Vec<u8>,
}

impl Remote {
    pub fn live(thread: u32) -> Self {
        Self { thread, copy_start: 0, copy: Vec::new() }
    }

    /// Copies as much of these addresses as can be read.
    pub fn with_copy(thread: u32, addresses: Range<u64>) -> io::Result<Self> {
        let copy = Self::live(thread)
            .read(addresses.start, addresses.end.saturating_sub(addresses.start) as usize)?;
        Ok(Self { thread, copy_start: addresses.start, copy })
    }

    /// It ends early at a page that cannot be read. Unlike `/proc/PID/mem`, this call stays out of devices' memory.
    pub fn read(&self, address: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; count];
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: count };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: count };
        // SAFETY: our buffer has that size, and the kernel checks the other process's address.
        let read = unsafe { libc::process_vm_readv(self.thread as i32, &ours, 1, &theirs, 1, 0) };
        bytes.truncate(usize::try_from(read).map_err(|_| io::Error::last_os_error())?);
        Ok(bytes)
    }

    /// The part of these addresses that was copied.
    pub fn copied(&self, addresses: Range<u64>) -> &[u8] {
        let index = |address: u64| (address.saturating_sub(self.copy_start) as usize).min(self.copy.len());
        self.copy.get(index(addresses.start)..index(addresses.end)).unwrap_or_default()
    }
}

impl Memory for Remote {
    fn bytes<'a>(&mut self, address: u64, count: usize) -> Option<Cow<'a, [u8]>> {
        let copied = self.copied(address..address.checked_add(count as u64)?);
        let bytes = if copied.len() == count { copied.to_vec() } else { self.read(address, count).ok()? };
        (bytes.len() == count).then_some(bytes.into())
    }
}
