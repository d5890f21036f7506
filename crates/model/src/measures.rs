//! Measured values that are not durations.

use crate::Text;

pub const DURATION: &str = "gpu__time_duration.sum";
/// A metric of the first profiled launch of a kernel and shape: how often that was launched, profiled or not.
pub const ALL_LAUNCHES: &str = "gpuscope__launches";
/// Instructions in a kernel's code that do FP16 arithmetic, and are not moves in its guise.
pub const FP16_ADDS_IN_CODE: &str = "gpuscope__code_fp16_adds";
pub const FP16_FMAS_IN_CODE: &str = "gpuscope__code_fp16_fmas";

/// One value of one profiled kernel launch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metric {
    pub launch: u32,
    /// Refers to a `KernelName` of the same process.
    pub name_id: u32,
    pub device: u32,
    /// Some names occur in two sections.
    pub section: Option<Text>,
    pub metric: Text,
    /// `None` if the value is text.
    pub value: Option<f64>,
    pub text: Option<Text>,
    /// Without a prefix, except that times are in `ns`.
    pub unit: Option<Text>,
    /// How many launches it was merged from; `None` if it is of one launch, replayed or not.
    pub merged_launches: Option<u32>,
}

/// How often the warps of a kernel were found at one instruction, in one state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PcSample {
    /// Refers to a `KernelName` of the same process.
    pub name_id: u32,
    pub device: u32,
    /// The kernel, or a device function that it calls.
    pub function: Text,
    /// Bytes from the start of the function.
    pub offset: u64,
    /// This and `line` are `None` for code built without `-lineinfo`.
    pub file: Option<Text>,
    pub line: Option<u32>,
    /// Such as `long_scoreboard`.
    pub stall: Text,
    pub samples: u64,
}

/// A line that samples fell on, as it was when the program ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceLine {
    pub file: Text,
    pub line: u32,
    pub text: Text,
}

/// One value of something that changes over time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub start_ns: i64,
    pub name: Text,
    pub value: f64,
}
