//! The variables that load the agent, and which programs can take it. Nothing here allocates.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use serde::{Deserialize, Serialize};

use crate::raw::{self, RawFile};
use crate::settings::AGENT_FILE_PREFIX;

pub const VARIABLE: &str = "LD_PRELOAD";

/// Why the agent is not in a program. Variants are stored by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unfollowed {
    ClearedEnvironment,
    /// Only that variable was removed, so GPU work is still recorded.
    NoPreload,
    /// It runs as another user, or sees other files.
    NoAccess,
    /// It is for another processor or C library, whose loader would complain about the agent.
    OtherPlatform,
    /// The loader ignores our variables in a set-user-ID or set-group-ID program.
    Privileged,
}

pub fn is_agent(library: &[u8]) -> bool {
    library
        .rsplit(|&byte| byte == b'/')
        .next()
        .is_some_and(|name| name.starts_with(AGENT_FILE_PREFIX.as_bytes()))
}

/// The entries of a value of `LD_PRELOAD`.
pub fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|library| !library.is_empty())
}

/// What a program's file says against preloading the agent. A script is judged by its interpreter.
pub fn obstacle_in(program: &CStr) -> Option<Unfollowed> {
    const OWN_MACHINE: u16 = if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };
    // These change the user, and are static, so the agent does not see them do it.
    if matches!(program.to_bytes().rsplit(|&byte| byte == b'/').next()?, b"gosu" | b"su-exec") {
        return Some(Unfollowed::NoAccess);
    }
    // The name of a program's loader follows its headers.
    let (mut file, mut buffer) = (RawFile::open(program)?, [0; 1024]);
    let mut length = file.read_at(&mut buffer, 0)?.len();
    if let Some(line) = buffer[..length].strip_prefix(b"#!") {
        let start = length - line.trim_ascii_start().len();
        let end = start + buffer[start..length].iter().position(u8::is_ascii_whitespace)?;
        buffer[end] = 0;
        file = RawFile::open(CStr::from_bytes_until_nul(&buffer[start..]).ok()?)?;
        length = file.read_at(&mut buffer, 0)?.len();
    }
    let header = buffer[..length].strip_prefix(b"\x7fELF")?;
    let is_native =
        header.first() == Some(&libc::ELFCLASS64) && header.get(14..16) == Some(&OWN_MACHINE.to_le_bytes());
    if !is_native || header.windows(9).any(|text| text == b"/ld-musl-") {
        return Some(Unfollowed::OtherPlatform);
    }
    let status = raw::status_of(file.as_raw_fd())?;
    // SAFETY: these calls take no arguments and cannot fail.
    let is_privileged = unsafe {
        status.st_mode & libc::S_ISUID != 0 && status.st_uid != libc::getuid()
            || status.st_mode & libc::S_ISGID != 0 && status.st_gid != libc::getgid()
    };
    is_privileged.then_some(Unfollowed::Privileged)
}
