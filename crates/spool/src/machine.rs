//! This machine and its processes: who they are, and whether they still run.

use std::fs;
use std::sync::OnceLock;

use gpuscope_model::{launcher, secrets};

use crate::event::ProcessStart;

/// Equal for two processes exactly when their pids mean the same thing.
pub fn identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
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
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else { return Some(false) };
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    // A main thread that has ended is a zombie too, while the other threads go on.
    let is_dead = field("State:").is_some_and(|state| state.starts_with(['Z', 'X']));
    Some(!(is_dead && field("Threads:").is_none_or(|threads| matches!(threads, "0" | "1"))))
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

/// A process of this machine, as of now. `process` is its pid or `self`, and `variable` looks up its environment.
pub fn describe(process: &str, pid: u32, variable: impl Fn(&str) -> Option<String>) -> ProcessStart {
    let placement = launcher::placement(&variable);
    let arguments = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    ProcessStart {
        time_ns: crate::clock::now_ns(),
        host: host_name(),
        machine: identity(),
        pid,
        rank: placement.as_ref().map(|placement| placement.rank),
        rank_count: placement.and_then(|placement| placement.rank_count),
        command_line: secrets::command_line(&arguments).replace('\0', " ").trim_end().to_owned(),
        visible_devices: variable("CUDA_VISIBLE_DEVICES"),
    }
}

pub fn describe_self() -> ProcessStart {
    describe("self", std::process::id(), |name| std::env::var(name).ok())
}
