//! The host's `/proc` and `/sys`, which a container may have mounted elsewhere.

use std::env;
use std::path::{Path, PathBuf};

use crate::procfs::{field, numbers_in, text};

pub const PROCFS_VARIABLE: &str = "GPUSCOPE_PROCFS";
const SYSFS_VARIABLE: &str = "GPUSCOPE_SYSFS";

fn root(variable: &str, default: &str) -> PathBuf {
    env::var_os(variable).filter(|root| !root.is_empty()).map_or(default.into(), PathBuf::from)
}

pub fn proc_path(path: impl AsRef<Path>) -> PathBuf {
    root(PROCFS_VARIABLE, "/proc").join(path)
}

pub fn sys_path(path: impl AsRef<Path>) -> PathBuf {
    root(SYSFS_VARIABLE, "/sys").join(path)
}

pub fn proc_text(path: impl AsRef<Path>) -> Option<String> {
    text(proc_path(path)).ok()
}

pub fn pids() -> impl Iterator<Item = u32> {
    numbers_in(proc_path("")).into_iter()
}

/// Whether this process has the capability. One that holds only inside a user namespace does not count.
pub fn has_capability(number: u32) -> bool {
    let mask =
        proc_text("self/status").and_then(|status| u64::from_str_radix(field(&status, "CapEff")?, 16).ok());
    let is_nested = proc_text("self/uid_map").is_some_and(|map| !map.contains(&u32::MAX.to_string()));
    !is_nested && mask.is_some_and(|mask| mask >> number & 1 == 1)
}

pub fn kernel_setting(name: &str) -> Option<i32> {
    proc_text(format!("sys/kernel/{name}"))?.trim().parse().ok()
}
