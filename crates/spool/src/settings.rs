//! What the recorder asks of the agent, passed in one environment variable.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::profile::ProfileChoice;

pub const VARIABLE: &str = "GPUSCOPE_AGENT";
/// For users: if it is set, the recorder sets [`Settings::skips_structure`].
pub const SKIP_STRUCTURE_VARIABLE: &str = "GPUSCOPE_SKIP_STRUCTURE";

/// What `cudaProfilerStart` and `cudaProfilerStop` do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProfilerCalls {
    /// Record from the start, and narrow to the program's windows if it makes these calls.
    #[default]
    Follow,
    /// Record nothing until the first start.
    Wait,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WindowChoice {
    /// When the command started.
    pub origin_ns: i64,
    pub delay_ns: i64,
    pub duration_ns: Option<i64>,
    pub range: Option<String>,
    pub profiler_calls: ProfilerCalls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Each process makes its spool in here.
    pub folder: OsString,
    pub cupti: Option<OsString>,
    pub all_calls: bool,
    pub whole_graphs: bool,
    /// Leaves graphs and cubins unread.
    pub skips_structure: bool,
    pub window: WindowChoice,
    /// Collects counters in place of a trace.
    pub profile: Option<ProfileChoice>,
}

impl Settings {
    /// Hexadecimal, because launchers pass variables through shells and split them at commas.
    pub fn encode(&self) -> String {
        postcard::to_stdvec(self).unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn decode(text: &str) -> Option<Self> {
        let byte_at = |index| u8::from_str_radix(text.get(index..index + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..text.len()).step_by(2).map(byte_at).collect();
        postcard::from_bytes(&bytes?).ok()
    }
}
