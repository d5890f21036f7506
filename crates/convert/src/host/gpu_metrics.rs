//! Converts what the recorder sampled of the GPUs.

use std::collections::BTreeMap;

use gpuscope_model::diagnostic::Diagnostic;
use gpuscope_model::diagnostic::Severity::Warning;
use gpuscope_model::gpu_metrics::{GpuSample, Hindrance, SampledGpu, SamplerNews, Sampling};
use gpuscope_model::units;
use gpuscope_store::{PartWriter, Result, TableWriter};

pub struct GpuMetrics {
    pub asked: Option<Sampling>,
    gpus: Vec<SampledGpu>,
    samples: TableWriter<GpuSample>,
    has_samples: bool,
    /// One for each cause, with the GPUs that it hit.
    hindrances: Vec<(Hindrance, Vec<u32>)>,
    /// By GPU.
    gap_counts: BTreeMap<u32, u64>,
}

impl GpuMetrics {
    pub fn new(part: &PartWriter) -> Self {
        let (gpus, hindrances, gap_counts) = Default::default();
        Self { asked: None, gpus, samples: part.table(), has_samples: false, hindrances, gap_counts }
    }

    pub fn take(&mut self, news: SamplerNews) -> Result<()> {
        match news {
            SamplerNews::Asked(sampling) => self.asked = Some(sampling),
            SamplerNews::Gpu(gpu) => self.gpus.push(gpu),
            SamplerNews::Samples(samples) => {
                self.has_samples = true;
                samples.into_iter().try_for_each(|sample| self.samples.push(sample))?;
            }
            SamplerNews::Hindered(gpu, why) => {
                match self.hindrances.iter_mut().find(|known| known.0 == why) {
                    Some((_, gpus)) => gpus.extend(gpu),
                    None => self.hindrances.push((why, gpu.into_iter().collect())),
                }
            }
            SamplerNews::Lost(gpu) => *self.gap_counts.entry(gpu).or_default() += 1,
        }
        Ok(())
    }

    pub fn diagnostics(&self, host: &str, is_running: bool) -> Vec<Diagnostic> {
        let refused = self.hindrances.iter().map(|(Hindrance { cause, advice }, gpus)| {
            let gpus: Vec<String> = gpus.iter().map(u32::to_string).collect();
            let which = if gpus.is_empty() { String::new() } else { format!(" of GPU {}", gpus.join(", ")) };
            let message = format!("GPU metrics{which} on {host} are missing, because {cause}.");
            Diagnostic::new(Warning, "gpu_metrics_refused", message).advice(advice.as_str())
        });
        let lost = self.gap_counts.iter().map(|(gpu, &count)| {
            let gaps = units::counted(count, "gap", "gaps");
            let message = format!(
                "GPU metrics of GPU {gpu} on {host} have {gaps}, because the recorder fell behind the GPU."
            );
            Diagnostic::new(Warning, "gpu_metrics_lost", message)
                .advice("Lower the rate with --gpu-metrics=HZ, or leave a core free for the recorder.")
                .count(count)
        });
        let is_empty = !self.has_samples && self.hindrances.is_empty() && !is_running;
        let empty = is_empty.then(|| {
            let message =
                format!("There are no GPU metrics on {host}: the recording ended before the first sample.");
            Diagnostic::new(Warning, "gpu_metrics_empty", message)
                .advice("Sampling takes about a second to start. Record a longer run or window.")
        });
        refused.chain(lost).chain(empty).collect()
    }

    pub fn finish(self, part: &mut PartWriter) -> Result<()> {
        part.write_all(self.asked)?;
        part.write_all(self.gpus)?;
        part.finish(self.samples)
    }
}
