//! The parameter structs of CUPTI's PM sampling.

use std::ffi::{c_char, c_void};

use crate::metrics::params::{Layout, Object, Params, params};

pub const EVERY_SO_MANY_CYCLES: u32 = 0;
pub const EVERY_SO_MANY_NS: u32 = 1;
pub const KEEP_OLDEST: u32 = 0;
pub const IMAGE_IS_FULL: u32 = 1;
/// The error with which decoding tells of an overflow.
pub const OUT_OF_MEMORY: u32 = 8;

params! {
    Availability = "cuptiPmSamplingGetCounterAvailability"("CUpti_PmSampling_GetCounterAvailability_Params") {
        device: usize = "deviceIndex", bytes: usize = "counterAvailabilityImageSize",
        image: *mut u8 = "pCounterAvailabilityImage",
    }
    Enable = "cuptiPmSamplingEnable"("CUpti_PmSampling_Enable_Params") {
        device: usize = "deviceIndex", sampler: Object = "pPmSamplingObject",
    }
    Disable = "cuptiPmSamplingDisable"("CUpti_PmSampling_Disable_Params") { sampler: Object = "pPmSamplingObject" }
    Configure = "cuptiPmSamplingSetConfig"("CUpti_PmSampling_SetConfig_Params") {
        sampler: Object = "pPmSamplingObject", config_bytes: usize = "configSize", config: *const u8 = "pConfig",
        buffer_bytes: usize = "hardwareBufferSize", interval: u64 = "samplingInterval", trigger: u32 = "triggerMode",
        when_full: u32 = "hwBufferAppendMode",
    }
    DataSize = "cuptiPmSamplingGetCounterDataSize"("CUpti_PmSampling_GetCounterDataSize_Params") {
        sampler: Object = "pPmSamplingObject", names: *const *const c_char = "pMetricNames", count: usize = "numMetrics",
        samples: u32 = "maxSamples", bytes: usize = "counterDataSize",
    }
    ClearData = "cuptiPmSamplingCounterDataImageInitialize"("CUpti_PmSampling_CounterDataImage_Initialize_Params") {
        sampler: Object = "pPmSamplingObject", bytes: usize = "counterDataSize", data: *mut u8 = "pCounterData",
    }
    Start = "cuptiPmSamplingStart"("CUpti_PmSampling_Start_Params") { sampler: Object = "pPmSamplingObject" }
    Stop = "cuptiPmSamplingStop"("CUpti_PmSampling_Stop_Params") { sampler: Object = "pPmSamplingObject" }
    Decode = "cuptiPmSamplingDecodeData"("CUpti_PmSampling_DecodeData_Params") {
        sampler: Object = "pPmSamplingObject", data: *mut u8 = "pCounterDataImage", bytes: usize = "counterDataImageSize",
        stop_reason: u32 = "decodeStopReason", has_overflowed: u8 = "overflow",
    }
    SampleCount = "cuptiPmSamplingGetCounterDataInfo"("CUpti_PmSampling_GetCounterDataInfo_Params") {
        data: *const u8 = "pCounterDataImage", bytes: usize = "counterDataImageSize", room: usize = "numTotalSamples",
        begun: usize = "numPopulatedSamples", complete: usize = "numCompletedSamples",
    }
    SampleTimes = "cuptiPmSamplingCounterDataGetSampleInfo"("CUpti_PmSampling_CounterData_GetSampleInfo_Params") {
        sampler: Object = "pPmSamplingObject", data: *const u8 = "pCounterDataImage", bytes: usize = "counterDataImageSize",
        index: usize = "sampleIndex", start_ns: u64 = "startTimestamp", end_ns: u64 = "endTimestamp",
    }
}
