//! The parameter structs of CUPTI's range profiler and PC sampling.

use std::ffi::{c_char, c_void};

use crate::graph::Handle;
use crate::metrics::params::{Layout, Object, Params, params};

pub const AUTO_RANGE: u32 = 1;
pub const USER_RANGE: u32 = 2;
pub const USER_REPLAY: u32 = 3;

params! {
    Initialize = "cuptiProfilerInitialize"("CUpti_Profiler_Initialize_Params") {}
    ChipName = "cuptiDeviceGetChipName"("CUpti_Device_GetChipName_Params") {
        device: usize = "deviceIndex", name: *const c_char = "pChipName",
    }
    Availability = "cuptiProfilerGetCounterAvailability"("CUpti_Profiler_GetCounterAvailability_Params") {
        context: Handle = "ctx", bytes: usize = "counterAvailabilityImageSize", image: *mut u8 = "pCounterAvailabilityImage",
    }
    Enable = "cuptiRangeProfilerEnable"("CUpti_RangeProfiler_Enable_Params") {
        context: Handle = "ctx", profiler: Object = "pRangeProfilerObject",
    }
    Disable = "cuptiRangeProfilerDisable"("CUpti_RangeProfiler_Disable_Params") { profiler: Object = "pRangeProfilerObject" }
    DataSize = "cuptiRangeProfilerGetCounterDataSize"("CUpti_RangeProfiler_GetCounterDataSize_Params") {
        profiler: Object = "pRangeProfilerObject", names: *const *const c_char = "pMetricNames", count: usize = "numMetrics",
        ranges: usize = "maxNumOfRanges", tree_nodes: u32 = "maxNumRangeTreeNodes", bytes: usize = "counterDataSize",
    }
    ClearData = "cuptiRangeProfilerCounterDataImageInitialize"("CUpti_RangeProfiler_CounterDataImage_Initialize_Params") {
        profiler: Object = "pRangeProfilerObject", bytes: usize = "counterDataSize", data: *mut u8 = "pCounterData",
    }
    Configure = "cuptiRangeProfilerSetConfig"("CUpti_RangeProfiler_SetConfig_Params") {
        profiler: Object = "pRangeProfilerObject", config_bytes: usize = "configSize", config: *const u8 = "pConfig",
        data_bytes: usize = "counterDataImageSize", data: *mut u8 = "pCounterDataImage", range: u32 = "range",
        replay: u32 = "replayMode", ranges: usize = "maxRangesPerPass", levels: u16 = "numNestingLevels",
        first_level: u16 = "minNestingLevel", pass: usize = "passIndex", level: u16 = "targetNestingLevel",
    }
    Start = "cuptiRangeProfilerStart"("CUpti_RangeProfiler_Start_Params") { profiler: Object = "pRangeProfilerObject" }
    Stop = "cuptiRangeProfilerStop"("CUpti_RangeProfiler_Stop_Params") {
        profiler: Object = "pRangeProfilerObject", pass: usize = "passIndex", level: usize = "targetNestingLevel",
        is_complete: u8 = "isAllPassSubmitted",
    }
    Push = "cuptiRangeProfilerPushRange"("CUpti_RangeProfiler_PushRange_Params") {
        profiler: Object = "pRangeProfilerObject", name: *const c_char = "pRangeName",
    }
    Pop = "cuptiRangeProfilerPopRange"("CUpti_RangeProfiler_PopRange_Params") { profiler: Object = "pRangeProfilerObject" }
    Decode = "cuptiRangeProfilerDecodeData"("CUpti_RangeProfiler_DecodeData_Params") {
        profiler: Object = "pRangeProfilerObject", dropped: usize = "numOfRangeDropped",
    }

    EnableSampling = "cuptiPCSamplingEnable"("CUpti_PCSamplingEnableParams") { context: Handle = "ctx" }
    DisableSampling = "cuptiPCSamplingDisable"("CUpti_PCSamplingDisableParams") { context: Handle = "ctx" }
    StartSampling = "cuptiPCSamplingStart"("CUpti_PCSamplingStartParams") { context: Handle = "ctx" }
    StopSampling = "cuptiPCSamplingStop"("CUpti_PCSamplingStopParams") { context: Handle = "ctx" }
    StallCount = "cuptiPCSamplingGetNumStallReasons"("CUpti_PCSamplingGetNumStallReasonsParams") {
        context: Handle = "ctx", count: *mut usize = "numStallReasons",
    }
    Stalls = "cuptiPCSamplingGetStallReasons"("CUpti_PCSamplingGetStallReasonsParams") {
        context: Handle = "ctx", count: usize = "numStallReasons", indexes: *mut u32 = "stallReasonIndex",
        names: *mut *mut c_char = "stallReasons",
    }
    ConfigureSampling = "cuptiPCSamplingSetConfigurationAttribute"("CUpti_PCSamplingConfigurationInfoParams") {
        context: Handle = "ctx", count: usize = "numAttributes", attributes: *mut Attribute = "pPCSamplingConfigurationInfo",
    }
    TakeSamples = "cuptiPCSamplingGetData"("CUpti_PCSamplingGetDataParams") {
        context: Handle = "ctx", data: *mut SampleData = "pcSamplingData",
    }
}

pub mod attribute {
    pub const PERIOD: u32 = 1;
    pub const STALLS: u32 = 2;
    pub const HARDWARE_BUFFER_BYTES: u32 = 4;
    pub const MODE: u32 = 5;
    pub const START_AND_STOP: u32 = 6;
    pub const BUFFER: u32 = 8;
}

pub const CONTINUOUS: usize = 1;
pub const STALL_NAME_BYTES: usize = 128;

#[repr(C)]
pub struct Attribute {
    pub kind: u32,
    pub status: u32,
    pub value: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct StallSamples {
    pub stall: u32,
    pub samples: u32,
}

#[repr(C)]
pub struct PlaceSamples {
    pub struct_bytes: usize,
    pub cubin_crc: u64,
    pub offset: u64,
    pub function_index: u64,
    pub function: *const c_char,
    pub stall_count: usize,
    pub stalls: *mut StallSamples,
    pub correlation: u32,
}

#[repr(C)]
pub struct SampleData {
    pub struct_bytes: usize,
    pub room: usize,
    pub samples: u64,
    pub dropped: u64,
    pub count: usize,
    pub remaining: usize,
    pub range: u64,
    pub places: *mut PlaceSamples,
    pub foreign_samples: u64,
    pub was_full: u8,
}

#[repr(C)]
pub struct SourceOf {
    pub struct_bytes: usize,
    pub cubin: *const u8,
    pub function: *const c_char,
    pub cubin_bytes: usize,
    pub line: u32,
    pub offset: u64,
    pub file: *mut c_char,
    pub folder: *mut c_char,
}

impl Params for SourceOf {
    const FUNCTION: &'static str = "cuptiGetSassToSourceCorrelation\0";

    fn empty() -> Self {
        // SAFETY: every field is an integer or a raw pointer.
        Self { struct_bytes: size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}
