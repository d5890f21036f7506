//! The description of a process that starts each of its logs.

use gpuscope_model::{launcher, secrets};
use gpuscope_sys::{clock, machine};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessStart {
    pub time_ns: i64,
    pub host: String,
    /// See [`machine::identity`].
    pub machine: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub rank_count: Option<u32>,
    pub command_line: String,
    pub visible_devices: Option<String>,
}

impl ProcessStart {
    /// A process of this machine, as of now. `process` is its pid or `self`, and `variable` looks up its environment.
    pub fn of(process: &str, pid: u32, variable: impl Fn(&str) -> Option<String>) -> Self {
        let placement = launcher::placement(&variable);
        let arguments = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        Self {
            time_ns: clock::now_ns(),
            host: machine::host_name(),
            machine: machine::identity(),
            pid,
            rank: placement.as_ref().map(|placement| placement.rank),
            rank_count: placement.and_then(|placement| placement.rank_count),
            command_line: secrets::command_line(&arguments).replace('\0', " ").trim_end().to_owned(),
            visible_devices: variable("CUDA_VISIBLE_DEVICES"),
        }
    }

    pub fn of_self() -> Self {
        Self::of("self", std::process::id(), |name| std::env::var(name).ok())
    }
}
