//! The few changes worth making. `docs/findings.md` has the method.
//!
//! Each rule claims pieces of a timeline's timeline, and no piece goes to two rules. Idle time is claimed by its
//! cause. Busy time is claimed only as far as the host was held up by it.

mod busy_time;
mod claim;
mod copies;
pub(crate) mod host;
mod idle_time;
pub(crate) mod job;
pub(crate) mod ledger;
mod migrations;
mod sharing;
mod streams;
mod words;

use gpuscope_model::Text;
use gpuscope_model::ranks::RankSet;
use serde::{Deserialize, Serialize};

pub use crate::counters::faults::LEAST_KERNEL_GAIN;
use crate::idle::{Cause, Place};

/// A finding saves at least this share of the GPU's span, or of its steady part.
pub const LEAST_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rule {
    LaunchBound,
    FrequentWaits,
    PageableCopies,
    SmallCopies,
    RepeatedCopies,
    CopyOverlap,
    AllocationInLoop,
    DefaultStream,
    SmallGrid,
    LowOccupancy,
    UnifiedThrashing,
    ModuleLoading,
    ExtraContexts,
    SharedGpu,
    ExposedCommunication,
    StragglerRank,
    HostWork,
    UnusedTensorCores,
    // These need hardware counters: see `counters::faults`.
    UncoalescedAccess,
    BankConflicts,
    RegisterSpills,
    Divergence,
    UnintendedFp64,
    // These judge the hosts: see `host`.
    LoadImbalance,
    ThreadImbalance,
    LateSender,
    SmallMessages,
    SmallWrites,
    OversubscribedCores,
}

impl Rule {
    /// Those that judge a timeline.
    pub const ALL: [Self; 18] = [
        Self::LaunchBound,
        Self::FrequentWaits,
        Self::PageableCopies,
        Self::SmallCopies,
        Self::RepeatedCopies,
        Self::CopyOverlap,
        Self::AllocationInLoop,
        Self::DefaultStream,
        Self::SmallGrid,
        Self::LowOccupancy,
        Self::UnifiedThrashing,
        Self::ModuleLoading,
        Self::ExtraContexts,
        Self::SharedGpu,
        Self::ExposedCommunication,
        Self::StragglerRank,
        Self::HostWork,
        Self::UnusedTensorCores,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::LaunchBound => "launch_bound",
            Self::FrequentWaits => "frequent_waits",
            Self::PageableCopies => "pageable_copies",
            Self::SmallCopies => "small_copies",
            Self::RepeatedCopies => "repeated_copies",
            Self::CopyOverlap => "copy_overlap",
            Self::AllocationInLoop => "allocation_in_loop",
            Self::DefaultStream => "default_stream",
            Self::SmallGrid => "small_grid",
            Self::LowOccupancy => "low_occupancy",
            Self::UnifiedThrashing => "unified_memory_thrashing",
            Self::ModuleLoading => "module_loading",
            Self::ExtraContexts => "extra_contexts",
            Self::SharedGpu => "shared_gpu",
            Self::ExposedCommunication => "exposed_communication",
            Self::StragglerRank => "straggler_rank",
            Self::HostWork => "host_work",
            Self::UnusedTensorCores => "unused_tensor_cores",
            Self::UncoalescedAccess => "uncoalesced_access",
            Self::BankConflicts => "bank_conflicts",
            Self::RegisterSpills => "register_spills",
            Self::Divergence => "divergence",
            Self::UnintendedFp64 => "unintended_fp64",
            Self::LoadImbalance => "load_imbalance",
            Self::ThreadImbalance => "thread_imbalance",
            Self::LateSender => "late_sender",
            Self::SmallMessages => "small_messages",
            Self::SmallWrites => "small_writes",
            Self::OversubscribedCores => "oversubscribed_cores",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    /// The wall time that the change would save.
    pub saving_ns: i64,
    /// Its share of the run.
    pub saving_pct: f64,
    /// The part in the steady state, for each step.
    pub step_saving_ns: Option<i64>,
    pub evidence: String,
    pub advice: String,
    /// The ranks that have the fault. The evidence and what follows are of the first that sets the job's pace.
    pub ranks: RankSet,
    /// `None` for a fault of the host.
    pub device: Option<u32>,
    pub place: Place,
    /// The kernel, call, function or file that accounts for most of it.
    pub name: Option<Text>,
    /// When it first happens.
    pub start_ns: Option<i64>,
}

#[derive(Default)]
pub struct Assessment {
    pub findings: Vec<Finding>,
    /// The share of the timelines' spans in which they were idle for causes that the recording does not show.
    pub unexplained_pct: f64,
    /// The shares in which they were idle at all, with the largest cause, and in which they only communicated.
    pub idle_pct: f64,
    pub main_cause: Option<Cause>,
    pub communicating_pct: f64,
    /// Whether it rests on hardware counters alone, with no timeline.
    pub is_of_counters: bool,
}
