//! PM sampling. One thread spins on device 0, and the others multiply matrices, with an H200's figures.
//!
//! Samples come as time passes. What is taken, decoded and given back is noted in the file `pm.log`.
//! `STANDIN_DROP` loses a sample after each decoding, as CUPTI loses those for which an image has no room.
//! Counter data is words: a mark, the device, the number of samples, and the start and end of each.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use gpuscope_nvidia::metrics::params::Object;
use gpuscope_nvidia::pm::params::*;

use crate::counters::{self, HARDWARE_BUSY};

/// The first line of a configuration for sampling.
pub const CONFIG_MARK: &str = "pm\n";
const DATA_MARK: u64 = u64::MAX;
const HEADER_WORDS: usize = 3;
const END_OF_RECORDS: u32 = 2;
const SET_UP_NS: u64 = 60_000_000_000;

/// For the spinning thread and for the products.
const METRICS: [(&str, [f64; 2]); 11] = [
    ("sm__cycles_active.min", [0.0, 86.0]),
    ("sm__cycles_active.avg", [0.76, 94.0]),
    ("sm__cycles_active.max", [100.04, 99.0]),
    ("sm__warps_active_realtime.min", [0.0, 13.0]),
    ("sm__warps_active_realtime.avg", [0.012, 14.0]),
    ("sm__warps_active_realtime.max", [1.56, 15.0]),
    ("sm__inst_executed_realtime.avg", [0.03, 16.0]),
    ("sm__pipe_tensor_cycles_active_realtime.avg", [0.0, 91.0]),
    ("dram__read_throughput.avg", [0.0, 14.0]),
    ("dram__write_throughput.avg", [0.0, 3.0]),
    ("gr__cycles_active.avg", [100.0, 100.0]),
];

struct Session {
    _hold: File,
    device: usize,
    period_ns: u64,
    /// The start and end of the first sample that is not decoded.
    next_ns: (u64, u64),
    stop_ns: u64,
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn note(what: &str, device: usize) {
    let mut log = File::options().create(true).append(true).open("pm.log").unwrap();
    log.write_all(format!("{what} {device}\n").as_bytes()).unwrap();
}

pub fn values_of(name: &[u8]) -> Option<[f64; 2]> {
    let name = name.strip_suffix(b".pct_of_peak_sustained_elapsed")?;
    METRICS.into_iter().find(|metric| metric.0.as_bytes() == name).map(|metric| metric.1)
}

/// The device and the number of samples, if the data is of sampling.
///
/// # Safety
/// It must be counter data of this library.
pub unsafe fn header_of(data: *const u8) -> Option<(usize, usize)> {
    // SAFETY: either kind of data is longer than a header.
    let [mark, device, count] = unsafe { data.cast::<[u64; HEADER_WORDS]>().read_unaligned() };
    (mark == DATA_MARK).then_some((device as usize, count as usize))
}

/// # Safety
/// The object must be enabled.
unsafe fn session<'a>(object: Object) -> &'a mut Session {
    // SAFETY: the caller's promise.
    unsafe { &mut *object.cast() }
}

exports! {
    fn cuptiPmSamplingGetCounterAvailability(params: &mut Availability) {
        params.bytes = 1;
        0
    }
    fn cuptiPmSamplingEnable(params: &mut Enable) {
        let device = params.device;
        let Some(_hold) = counters::take_hold_of(device) else { return HARDWARE_BUSY };
        let session = Session { _hold, device, period_ns: 0, next_ns: (0, 0), stop_ns: 0 };
        params.sampler = Box::into_raw(Box::new(session)).cast();
        note("take", device);
        0
    }
    fn cuptiPmSamplingDisable(params: &mut Disable) {
        note("give", Box::from_raw(params.sampler.cast::<Session>()).device);
        0
    }
    fn cuptiPmSamplingSetConfig(params: &mut Configure) {
        assert!(crate::metrics::text_in(params.config, params.config_bytes).starts_with(CONFIG_MARK));
        assert_eq!(params.trigger, EVERY_SO_MANY_NS);
        session(params.sampler).period_ns = params.interval;
        0
    }
    fn cuptiPmSamplingGetCounterDataSize(params: &mut DataSize) {
        params.bytes = size_of::<u64>() * (HEADER_WORDS + 2 * params.samples as usize);
        0
    }
    fn cuptiPmSamplingCounterDataImageInitialize(params: &mut ClearData) {
        let header = [DATA_MARK, session(params.sampler).device as u64, 0];
        params.data.cast::<[u64; HEADER_WORDS]>().write_unaligned(header);
        0
    }
    fn cuptiPmSamplingStart(params: &mut Start) {
        let open = session(params.sampler);
        (open.next_ns, open.stop_ns) = ((now_ns() - SET_UP_NS, now_ns()), u64::MAX);
        0
    }
    fn cuptiPmSamplingStop(params: &mut Stop) {
        session(params.sampler).stop_ns = now_ns();
        0
    }
    fn cuptiPmSamplingDecodeData(params: &mut Decode) {
        let (open, words) = (session(params.sampler), params.data.cast::<u64>());
        let room = (params.bytes / size_of::<u64>() - HEADER_WORDS) / 2;
        let (mut count, until_ns) = (header_of(params.data).unwrap().1, now_ns().min(open.stop_ns));
        while count < room && open.next_ns.1 <= until_ns {
            words.add(HEADER_WORDS + 2 * count).cast::<[u64; 2]>().write_unaligned(open.next_ns.into());
            (count, open.next_ns) = (count + 1, (open.next_ns.1, open.next_ns.1 + open.period_ns));
        }
        if std::env::var_os("STANDIN_DROP").is_some() {
            open.next_ns = (open.next_ns.1, open.next_ns.1 + open.period_ns);
        }
        words.add(HEADER_WORDS - 1).write_unaligned(count as u64);
        params.stop_reason = if count == room { IMAGE_IS_FULL } else { END_OF_RECORDS };
        note("decode", open.device);
        0
    }
    fn cuptiPmSamplingGetCounterDataInfo(params: &mut SampleCount) {
        params.complete = header_of(params.data).unwrap().1;
        0
    }
    fn cuptiPmSamplingCounterDataGetSampleInfo(params: &mut SampleTimes) {
        assert!(params.index < header_of(params.data).unwrap().1);
        let times = params.data.cast::<u64>().add(HEADER_WORDS + 2 * params.index);
        [params.start_ns, params.end_ns] = times.cast::<[u64; 2]>().read_unaligned();
        0
    }
}
