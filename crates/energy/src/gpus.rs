//! NVIDIA's GPUs, through NVML.

use std::rc::Rc;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::{Count, Counter};

fn counter(nvml: &Rc<Nvml>, index: u32) -> Option<Counter> {
    let (gpu, nvml) = (nvml.device_by_index(index).ok()?, nvml.clone());
    let read = move || {
        let unreadable = |error: NvmlError| format!("NVML gives neither its energy nor its power: {error}");
        let gpu = nvml.device_by_index(index).map_err(unreadable)?;
        match (gpu.total_energy_consumption(), gpu.power_usage()) {
            (Err(error), Err(_)) => Err(unreadable(error)),
            (millijoules, milliwatts) => Ok(Count {
                microjoules: millijoules.ok().map(|millijoules| millijoules.saturating_mul(1000)),
                watts: milliwatts.ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            }),
        }
    };
    Some(Counter {
        id: gpu.uuid().ok()?,
        name: gpu.name().ok(),
        wrap_microjoules: None,
        read: Box::new(read),
    })
}

pub fn all() -> Result<Vec<Counter>, String> {
    let nvml =
        Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().map_err(|error| match error {
            NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded => {
                "there is no NVIDIA driver".to_owned()
            }
            error => format!("NVML did not start: {error}"),
        })?;
    // Shutting it down can take as long as starting it, and the process is about to end by then.
    let nvml = std::mem::ManuallyDrop::new(Rc::new(nvml));
    let found: Vec<_> =
        (0..nvml.device_count().unwrap_or(0)).filter_map(|index| counter(&nvml, index)).collect();
    if found.is_empty() { Err("NVML shows no GPU".to_owned()) } else { Ok(found) }
}
