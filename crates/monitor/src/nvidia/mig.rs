//! The instances of a GPU that MIG has split.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::{calls, gpm, processes, reading};
use crate::process::Process;
use crate::{Instance, Missing, Reading};

/// With their indexes, which have gaps where an instance was destroyed or is another job's.
fn devices<'nvml>(parent: &Device<'nvml>) -> Reading<Vec<(u32, Device<'nvml>)>> {
    let device = |index| match parent.mig_device_by_index(index) {
        Err(NvmlError::NotFound | NvmlError::NoPermission) => None,
        outcome => Some(reading(outcome).map(|device| (index, device))),
    };
    (0..parent.mig_device_count()?).filter_map(device).collect()
}

/// The parent's own list takes a privilege.
pub fn all_processes(parent: &Device, lists_graphics: bool) -> Reading<Vec<Process>> {
    let mut all = Vec::new();
    for (index, device) in devices(parent)? {
        all.extend(
            processes::list(&device, lists_graphics)?
                .into_iter()
                .map(|one| Process { instance: Some(index), ..one }),
        );
    }
    Ok(all)
}

/// A meter for each GPU instance, by its id.
#[derive(Default)]
pub struct Meters<'nvml>(BTreeMap<u32, gpm::Meter<'nvml>>);

impl<'nvml> Meters<'nvml> {
    /// `gpm` says why activity is not to be measured, if it is not.
    pub fn instances(&mut self, parent: &Device<'nvml>, gpm: Reading<()>) -> Reading<Vec<Instance>> {
        let mut all = Vec::new();
        for (index, device) in devices(parent)? {
            let gpu_instance = calls::gpu_instance(&device)?;
            let meter = self.0.entry(gpu_instance).or_default();
            let profile = |name: String| Some(name.rsplit_once("MIG ")?.1.to_owned());
            all.push(Instance {
                index,
                gpu_instance,
                compute_instance: calls::compute_instance(&device)?,
                uuid: reading(device.uuid()),
                profile: reading(device.name()).and_then(|name| profile(name).ok_or(Missing::OldDriver)),
                sm_count: reading(device.attributes()).map(|attributes| attributes.multiprocessor_count),
                memory: calls::memory(&device),
                activity: gpm.and_then(|()| meter.read(|| parent.gpm_mig_sample(gpu_instance))),
            });
        }
        self.0.retain(|id, _| all.iter().any(|instance| instance.gpu_instance == *id));
        Ok(all)
    }
}
