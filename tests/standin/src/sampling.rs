//! PC sampling. Each run of a kernel gives the same samples, all on line 2 of `kernel.cu` in the working folder.

use std::ffi::CStr;
use std::fs::File;
use std::sync::{Mutex, MutexGuard};

use gpuscope_nvidia::profiler::params::*;

use crate::counters::{HARDWARE_BUSY, take_hold};

const STALLS: [(&CStr, u32); 3] = [
    (c"smsp__pcsamp_warps_issue_stalled_long_scoreboard", 70),
    (c"smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued", 60),
    (c"smsp__pcsamp_warps_issue_stalled_wait", 30),
];

struct Sampler {
    hold: Option<File>,
    is_on: bool,
    sampled: Vec<&'static CStr>,
}

fn sampler() -> MutexGuard<'static, Sampler> {
    static SAMPLER: Mutex<Sampler> = Mutex::new(Sampler { hold: None, is_on: false, sampled: Vec::new() });
    SAMPLER.lock().unwrap()
}

pub fn sample(kernel: &'static CStr) {
    let Sampler { is_on, sampled, .. } = &mut *sampler();
    sampled.extend(is_on.then_some(kernel));
}

exports! {
    fn cuptiPCSamplingEnable(_: &mut EnableSampling) {
        take_hold().map_or(HARDWARE_BUSY, |hold| {
            sampler().hold = Some(hold);
            0
        })
    }
    fn cuptiPCSamplingDisable(_: &mut DisableSampling) {
        *sampler() = Sampler { hold: None, is_on: false, sampled: Vec::new() };
        0
    }
    fn cuptiPCSamplingGetNumStallReasons(params: &mut StallCount) {
        *params.count = STALLS.len();
        0
    }
    fn cuptiPCSamplingGetStallReasons(params: &mut Stalls) {
        for (place, (name, _)) in STALLS.iter().enumerate().take(params.count) {
            *params.indexes.add(place) = place as u32;
            (*params.names.add(place)).copy_from(name.as_ptr(), name.count_bytes() + 1);
        }
        0
    }
    fn cuptiPCSamplingSetConfigurationAttribute(_: &mut ConfigureSampling) {
        0
    }
    fn cuptiPCSamplingStart(_: &mut StartSampling) {
        sampler().is_on = true;
        0
    }
    fn cuptiPCSamplingStop(_: &mut StopSampling) {
        sampler().is_on = false;
        0
    }
    fn cuptiPCSamplingGetData(params: &mut TakeSamples) {
        let (data, mut sampler) = (&mut *params.data, sampler());
        let kernel = sampler.sampled.pop();
        (data.count, data.remaining) = (kernel.iter().count(), sampler.sampled.len());
        if let Some(kernel) = kernel {
            let place = &mut *data.places;
            (place.function, place.offset, place.stall_count) = (kernel.as_ptr(), 16, STALLS.len());
            for (stall, (_, samples)) in (0..).zip(STALLS) {
                *place.stalls.add(stall as usize) = StallSamples { stall, samples };
            }
        }
        0
    }
    fn cuptiGetSassToSourceCorrelation(params: &mut SourceOf) {
        (params.line, params.folder, params.file) = (2, libc::strdup(c".".as_ptr()), libc::strdup(c"kernel.cu".as_ptr()));
        0
    }
}
