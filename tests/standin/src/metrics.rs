//! CUPTI's host API, for a chip with a handful of metrics, three to a pass.
//!
//! A configuration is the names, one to a line. Counter data is a line with the name and value of each so far.

use std::ffi::{CStr, c_char};
use std::slice;

use gpuscope_nvidia::metrics::params::*;

use crate::device::Run;
use crate::{INVALID_PARAMETER, pm};

pub const CHIP: &CStr = c"GH100";
pub const METRICS_IN_PASS: usize = 3;
const INVALID_METRIC_NAME: u32 = 17;

/// A counter's name, its one suffix, its unit, and its value for a run.
type Metric = (&'static CStr, &'static CStr, &'static CStr, fn(Run) -> u64);

/// The last six are not NVIDIA's. They show what the kernel found in the pass that they are in.
const METRICS: [Metric; 13] = [
    (c"gpu__time_duration", c".sum", c"nanosecond", |run| 1000 * u64::from(run.blocks)),
    (c"lts__t_sectors_srcunit_tex_aperture_sysmem", c".sum", c"l2_sector", |run| run.reaches_host.into()),
    (c"lts__t_sectors_srcunit_tex_aperture_peer", c".sum", c"l2_sector", |_| 0),
    (c"sm__cycles_elapsed", c".avg", c"sm_cycle", |_| 2000),
    (c"sm__cycles_active", c".avg", c"sm_cycle", |_| 1500),
    (c"dram__bytes_read", c".sum", c"byte", |_| 4096),
    (c"dram__bytes_write", c".sum", c"byte", |_| 32),
    (c"probe__input_a", c".sum", c"", |run| run.input),
    (c"probe__input_b", c".sum", c"", |run| run.input),
    (c"probe__input_c", c".sum", c"", |run| run.input),
    (c"probe__cache_a", c".sum", c"", |run| run.cache as u64),
    (c"probe__cache_b", c".sum", c"", |run| run.cache as u64),
    (c"probe__cache_c", c".sum", c"", |run| run.cache as u64),
];

fn find(name: &[u8]) -> Option<Metric> {
    METRICS.into_iter().find(|metric| name.strip_prefix(metric.0.to_bytes()) == Some(metric.1.to_bytes()))
}

pub fn value_of(name: &str, run: Run) -> u64 {
    find(name.as_bytes()).expect("the metric is known").3(run)
}

/// # Safety
/// There must be so many bytes.
pub unsafe fn text_in<'a>(image: *const u8, bytes: usize) -> &'a str {
    // SAFETY: the caller's promise.
    str::from_utf8(unsafe { slice::from_raw_parts(image, bytes) }).unwrap().trim_end_matches('\0')
}

fn array(names: impl IntoIterator<Item = &'static CStr>) -> (*const *const c_char, usize) {
    let pointers = Vec::from_iter(names.into_iter().map(CStr::as_ptr)).leak();
    (pointers.as_ptr(), pointers.len())
}

// A host object is the configuration so far.
exports! {
    fn cuptiProfilerHostInitialize(params: &mut Initialize) {
        let config = if params.profiler == PM_SAMPLER { pm::CONFIG_MARK } else { "" };
        params.host = Box::into_raw(Box::new(config.to_owned())).cast();
        if CStr::from_ptr(params.chip) == CHIP { 0 } else { INVALID_PARAMETER }
    }
    fn cuptiProfilerHostDeinitialize(params: &mut Deinitialize) {
        drop(Box::from_raw(params.host.cast::<String>()));
        0
    }
    fn cuptiProfilerHostGetSupportedChips(params: &mut Chips) {
        (params.names, params.count) = array([CHIP]);
        0
    }
    fn cuptiProfilerHostGetBaseMetrics(params: &mut BaseMetrics) {
        let names = METRICS.iter().map(|metric| metric.0);
        (params.names, params.count) = array(names.filter(|_| params.kind == metric_type::COUNTER));
        0
    }
    fn cuptiProfilerHostGetSubMetrics(params: &mut SubMetrics) {
        let base = CStr::from_ptr(params.name);
        (params.names, params.count) = array(METRICS.iter().filter(|metric| metric.0 == base).map(|metric| metric.1));
        0
    }
    fn cuptiProfilerHostGetMetricProperties(params: &mut Properties) {
        if (&*params.host.cast::<String>()).starts_with(pm::CONFIG_MARK) {
            return pm::values_of(CStr::from_ptr(params.name).to_bytes()).map_or(INVALID_METRIC_NAME, |_| 0);
        }
        find(CStr::from_ptr(params.name).to_bytes()).map_or(INVALID_METRIC_NAME, |metric| {
            (params.description, params.unit, params.kind) = (c"made up".as_ptr(), metric.2.as_ptr(), metric_type::COUNTER);
            0
        })
    }
    fn cuptiProfilerHostConfigAddMetrics(params: &mut AddMetrics) {
        for &name in slice::from_raw_parts(params.names, params.count) {
            *params.host.cast::<String>() += &format!("{}\n", CStr::from_ptr(name).to_str().unwrap());
        }
        0
    }
    fn cuptiProfilerHostGetConfigImageSize(params: &mut ConfigSize) {
        params.config_bytes = (&*params.host.cast::<String>()).len();
        0
    }
    fn cuptiProfilerHostGetConfigImage(params: &mut Config) {
        slice::from_raw_parts_mut(params.config, params.config_bytes).copy_from_slice((&*params.host.cast::<String>()).as_bytes());
        0
    }
    fn cuptiProfilerHostGetNumOfPasses(params: &mut Passes) {
        let config = text_in(params.config, params.config_bytes);
        params.count = if config.starts_with(pm::CONFIG_MARK) { 1 } else { config.lines().count().div_ceil(METRICS_IN_PASS) };
        0
    }
    fn cuptiRangeProfilerGetCounterDataInfo(params: &mut RangeCount) {
        let ranges = || usize::from(!text_in(params.data, params.data_bytes).is_empty());
        params.count = pm::header_of(params.data).map_or_else(ranges, |(_, samples)| samples);
        0
    }
    fn cuptiProfilerHostEvaluateToGpuValues(params: &mut Evaluate) {
        if let Some((device, _)) = pm::header_of(params.data) {
            for (place, &name) in slice::from_raw_parts(params.names, params.count).iter().enumerate() {
                *params.values.add(place) = pm::values_of(CStr::from_ptr(name).to_bytes()).unwrap()[device.min(1)];
            }
            return 0;
        }
        let lines = text_in(params.data, params.data_bytes).lines().filter_map(|line| line.split_once(' '));
        for (place, &name) in slice::from_raw_parts(params.names, params.count).iter().enumerate() {
            let line = lines.clone().find(|line| line.0.as_bytes() == CStr::from_ptr(name).to_bytes());
            *params.values.add(place) = line.map_or(f64::NAN, |line| line.1.parse().unwrap());
        }
        0
    }
}
