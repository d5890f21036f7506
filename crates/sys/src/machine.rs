//! This machine's identity, and the user's cache folder on it.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

use crate::procfs;

pub fn boot_id() -> Option<String> {
    procfs::text("/proc/sys/kernel/random/boot_id").ok()
}

/// Equal for two processes exactly when their pids mean the same thing.
pub fn identity() -> String {
    let boot = boot_id().unwrap_or_else(host_name);
    let pid_namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{:08x}", crc32fast::hash(format!("{boot}{}", pid_namespace.display()).as_bytes()))
}

pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// `None` if the process belongs to another machine or container, or to an earlier boot.
pub fn is_running(machine: &str, pid: u32) -> Option<bool> {
    static OURS: OnceLock<String> = OnceLock::new();
    if machine != OURS.get_or_init(identity) {
        return None;
    }
    let Ok(status) = procfs::read(pid, "status") else { return Some(false) };
    let field = |name| procfs::field(&status, name);
    // A main thread that has ended is a zombie too, while the other threads go on.
    let is_dead = field("State").is_some_and(|state| state.starts_with(['Z', 'X']));
    Some(!(is_dead && field("Threads").is_none_or(|threads| matches!(threads, "0" | "1"))))
}

/// The processor's own name, padded with zeros. Arm has none.
pub fn cpu_model() -> [u8; 48] {
    #[cfg(target_arch = "x86_64")]
    {
        let parts = [2, 3, 4].map(|leaf| std::arch::x86_64::__cpuid(0x8000_0000 + leaf));
        let words = parts.map(|part| [part.eax, part.ebx, part.ecx, part.edx].map(u32::to_le_bytes));
        words.as_flattened().as_flattened().try_into().unwrap_or([0; 48])
    }
    #[cfg(not(target_arch = "x86_64"))]
    [0; 48]
}

/// `$XDG_CACHE_HOME/gpuscope`, or else `~/.cache/gpuscope`. It may not exist yet.
pub fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("gpuscope"))
}
