//! The range profiler, as that of CUPTI 13.0 was seen to act on an H200. A session keeps its first configuration, and
//! its pass advances by itself and wraps around.
//!
//! The processes in one working folder share a GPU, whose counters only one of them can hold.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, MutexGuard};

use gpuscope_nvidia::profiler::params::*;

use crate::device::Run;
use crate::metrics::{self, CHIP, METRICS_IN_PASS};

const INVALID_OPERATION: u32 = 7;
pub const HARDWARE_BUSY: u32 = 26;
const DATA_BYTES: usize = 4096;

struct Session {
    _hold: File,
    names: Vec<String>,
    is_one_kernel: bool,
    data: usize,
    pass: usize,
    /// Those of the pass that is under way.
    runs: Option<Vec<Run>>,
    undecoded: BTreeMap<String, u64>,
}

fn session() -> MutexGuard<'static, Option<Session>> {
    static SESSION: Mutex<Option<Session>> = Mutex::new(None);
    SESSION.lock().unwrap()
}

fn between_passes(step: impl FnOnce(&mut Session)) -> u32 {
    session().as_mut().filter(|open| open.runs.is_none()).map(step).map_or(INVALID_OPERATION, |()| 0)
}

/// PC sampling needs it too.
pub fn take_hold() -> Option<File> {
    take_hold_of(0)
}

pub fn take_hold_of(device: usize) -> Option<File> {
    let name = if device == 0 { "counters.lock".to_owned() } else { format!("counters-{device}.lock") };
    Some(File::create(name).unwrap()).filter(|file| file.try_lock().is_ok())
}

/// Whether a launch now returns only when its kernel has ended.
pub fn holds_launches() -> bool {
    session().as_ref().is_some_and(|open| open.is_one_kernel && open.runs.is_some())
}

pub fn count(run: Run) {
    session().iter_mut().flat_map(|open| &mut open.runs).for_each(|runs| runs.push(run));
}

exports! {
    fn cuptiProfilerInitialize(_: &mut Initialize) {
        0
    }
    fn cuptiDeviceGetChipName(params: &mut ChipName) {
        params.name = CHIP.as_ptr();
        0
    }
    fn cuptiProfilerGetCounterAvailability(params: &mut Availability) {
        params.bytes = 1;
        0
    }
    fn cuptiRangeProfilerEnable(params: &mut Enable) {
        let Some(_hold) = take_hold() else { return HARDWARE_BUSY };
        let (names, is_one_kernel, data, pass, runs, undecoded) = Default::default();
        *session() = Some(Session { _hold, names, is_one_kernel, data, pass, runs, undecoded });
        params.profiler = std::ptr::dangling_mut();
        0
    }
    fn cuptiRangeProfilerDisable(_: &mut Disable) {
        session().take().map_or(INVALID_OPERATION, |_| 0)
    }
    fn cuptiRangeProfilerGetCounterDataSize(params: &mut DataSize) {
        params.bytes = DATA_BYTES;
        0
    }
    fn cuptiRangeProfilerCounterDataImageInitialize(params: &mut ClearData) {
        params.data.write_bytes(0, params.bytes);
        0
    }
    fn cuptiRangeProfilerSetConfig(params: &mut Configure) {
        assert_eq!((params.replay, params.data_bytes), (USER_REPLAY, DATA_BYTES));
        between_passes(|open| {
            if open.names.is_empty() {
                open.names = metrics::text_in(params.config, params.config_bytes).lines().map(str::to_owned).collect();
                open.is_one_kernel = params.range == AUTO_RANGE;
            }
            open.data = params.data.expose_provenance();
        })
    }
    fn cuptiRangeProfilerStart(_: &mut Start) {
        between_passes(|open| open.runs = Some(Vec::new()))
    }
    fn cuptiRangeProfilerPushRange(_: &mut Push) {
        0
    }
    fn cuptiRangeProfilerPopRange(_: &mut Pop) {
        0
    }
    fn cuptiRangeProfilerStop(params: &mut Stop) {
        let mut session = session();
        let Some((mut runs, open)) = session.as_mut().and_then(|open| Some((open.runs.take()?, open))) else {
            return INVALID_OPERATION;
        };
        // There is room for one range.
        runs.truncate(if open.is_one_kernel { 1 } else { usize::MAX });
        let passes: Vec<_> = open.names.chunks(METRICS_IN_PASS).collect();
        for name in passes[open.pass].iter().filter(|_| !runs.is_empty()) {
            open.undecoded.insert(name.clone(), runs.iter().map(|&run| metrics::value_of(name, run)).sum());
        }
        open.pass = (open.pass + 1) % passes.len();
        (params.pass, params.is_complete) = (open.pass, u8::from(open.pass == 0));
        0
    }
    fn cuptiRangeProfilerDecodeData(_: &mut Decode) {
        between_passes(|open| {
            let data = std::ptr::with_exposed_provenance_mut::<u8>(open.data);
            let mut text = metrics::text_in(data, DATA_BYTES).to_owned();
            text.extend(std::mem::take(&mut open.undecoded).into_iter().map(|(name, value)| format!("{name} {value}\n")));
            std::slice::from_raw_parts_mut(data, DATA_BYTES)[..text.len()].copy_from_slice(text.as_bytes());
        })
    }
}
