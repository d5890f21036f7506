//! What the SMs do, from GPU performance monitoring. It needs no privilege, and leaves the profiler's counters free.

use std::time::{Duration, Instant};

use nvml_wrapper::GpmSample;
use nvml_wrapper::enums::gpm::GpmMetricId as Metric;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;

use crate::{Activity, Missing, Reading, Traffic};

/// Closer samples give zeros and NaN.
pub const SHORTEST_SPAN: Duration = Duration::from_millis(110);
/// Counters that are read one after another can pass 100% by a little.
const MAX_PCT: f64 = 110.0;
const METRICS: [Metric; 13] = [
    Metric::GraphicsUtil,
    Metric::SmUtil,
    Metric::SmOccupancy,
    Metric::AnyTensorUtil,
    Metric::Fp16Util,
    Metric::Fp32Util,
    Metric::Fp64Util,
    Metric::IntegerUtil,
    Metric::DramBwUtil,
    Metric::PcieTxPerSec,
    Metric::PcieRxPerSec,
    Metric::NvlinkTotalTxPerSec,
    Metric::NvlinkTotalRxPerSec,
];

fn between(old: &GpmSample, new: &GpmSample) -> Reading<Activity> {
    let results = gpm_metrics_get(new.nvml(), old, new, &METRICS)?;
    let values: Vec<Reading<f64>> = results.into_iter().map(|result| Ok(result?.value)).collect();
    let within = |metric: Metric, limit: f64| {
        let value = values[METRICS.iter().position(|&known| known == metric).ok_or(Missing::NotAsked)?]?;
        if (0.0..=limit).contains(&value) { Ok(value.abs()) } else { Err(Missing::Implausible) }
    };
    let percent = |metric| within(metric, MAX_PCT).map(|value| value.min(100.0));
    let traffic = |sent, received| {
        let bytes_per_s = |metric| within(metric, 1e9).map(|mib| (mib * f64::from(1 << 20)) as u64);
        Ok(Traffic { sent_bytes_per_s: bytes_per_s(sent)?, received_bytes_per_s: bytes_per_s(received)? })
    };
    Ok(Activity {
        busy_pct: percent(Metric::GraphicsUtil),
        sm_pct: percent(Metric::SmUtil),
        occupancy_pct: percent(Metric::SmOccupancy),
        tensor_pct: percent(Metric::AnyTensorUtil),
        fp16_pct: percent(Metric::Fp16Util),
        fp32_pct: percent(Metric::Fp32Util),
        fp64_pct: percent(Metric::Fp64Util),
        integer_pct: percent(Metric::IntegerUtil),
        dram_pct: percent(Metric::DramBwUtil),
        pcie: traffic(Metric::PcieTxPerSec, Metric::PcieRxPerSec),
        nvlink: traffic(Metric::NvlinkTotalTxPerSec, Metric::NvlinkTotalRxPerSec),
    })
}

/// Follows one GPU or one GPU instance.
#[derive(Default)]
pub struct Meter<'nvml>(Option<(GpmSample<'nvml>, Instant, Reading<Activity>)>);

impl<'nvml> Meter<'nvml> {
    pub fn read(
        &mut self,
        sample: impl FnOnce() -> Result<GpmSample<'nvml>, NvmlError>,
    ) -> Reading<Activity> {
        if let Some((_, _, latest)) = self.0.as_ref().filter(|old| old.1.elapsed() < SHORTEST_SPAN) {
            return *latest;
        }
        let (old, new) = (self.0.take(), sample()?);
        let activity = old.map_or(Err(Missing::NotYet), |old| between(&old.0, &new));
        self.0 = Some((new, Instant::now(), activity));
        activity
    }
}
