//! The machine itself, from `/proc` and `/sys`.

use std::fs;
use std::path::Path;

use gpuscope_sys::host::{proc_text, sys_path};
use gpuscope_sys::procfs::field_bytes;

use crate::{Memory, Missing, Pci, Reading};

/// Free is what programs could still get.
pub fn memory() -> Option<Memory> {
    let text = proc_text("meminfo")?;
    let (total_bytes, free_bytes) = (field_bytes(&text, "MemTotal")?, field_bytes(&text, "MemAvailable")?);
    let used_bytes = total_bytes.saturating_sub(free_bytes);
    Some(Memory { total_bytes, used_bytes, free_bytes, reserved_bytes: Err(Missing::NotSupported) })
}

/// Of a speed such as `16.0 GT/s PCIe`.
pub fn link_generation(speed: &str) -> Option<u32> {
    let transfers: f64 = speed.split(' ').next()?.parse().ok()?;
    (1..).zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0]).find(|known| known.1 == transfers).map(|known| known.0)
}

/// The fastest link of the outermost bridge above a device. A virtual machine may have none.
pub(crate) fn root_port_generation(pci: &Reading<Pci>) -> Reading<u32> {
    let [domain, bus, device, function] = pci.as_ref().map_err(|reason| *reason)?.address();
    let find = || {
        let link = sys_path(format!("bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.{function:x}"));
        let is_device =
            |folder: &&Path| folder.file_name().and_then(|name| Pci::parse_address(name.to_str()?)).is_some();
        let speed = fs::canonicalize(link)
            .ok()?
            .ancestors()
            .skip(1)
            .take_while(is_device)
            .last()?
            .join("max_link_speed");
        link_generation(&fs::read_to_string(speed).ok()?)
    };
    find().ok_or(Missing::NotSupported)
}

/// How busy all cores were between one call and the next.
#[derive(Default)]
pub struct CpuMeter {
    /// Idle and all.
    ticks: Option<(u64, u64)>,
}

impl CpuMeter {
    pub fn busy_pct(&mut self) -> Option<f64> {
        let text = proc_text("stat")?;
        let numbers = text.lines().next()?.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = numbers.filter_map(|word| word.parse().ok()).collect();
        let (idle, all) = (ticks.get(3)? + ticks.get(4)?, ticks.iter().sum());
        let (old_idle, old_all) = self.ticks.replace((idle, all))?;
        let span = all.checked_sub(old_all).filter(|&span| span > 0)?;
        Some(100.0 * span.saturating_sub(idle.saturating_sub(old_idle)) as f64 / span as f64)
    }
}
