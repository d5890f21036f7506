//! Lists a GPU's processes, in whichever layout the driver has.

use std::time::{Duration, SystemTime};

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};

use super::calls::{ListProcesses, function_named, process_samples};
use crate::process::{Process, Use};
use crate::{Gpu, Missing, Reading};

/// An entry is 64-bit words: the pid, its memory, then MIG's ids, then protected memory.
const MAX_ENTRY_WORDS: usize = 4;
const FIRST_CAPACITY: u32 = 64;
const MAX_CAPACITY: u32 = 1 << 16;
/// The driver samples each process up to six times a second.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);

/// The newest function, and the words in each of its entries.
fn lister(device: &Device, family: &str) -> Option<(ListProcesses, usize)> {
    let has = |name| function_named(device, name).is_some();
    // The first releases of driver 535 grew the entry without renaming the function. Only they have these symbols so.
    let is_grown =
        has("nvmlDeviceGetConfComputeMemSizeInfo") && !has("nvmlDeviceGetRunningProcessDetailList");
    [("_v3", if is_grown { 4 } else { 3 }), ("_v2", 3), ("", 2)].into_iter().find_map(|(version, words)| {
        Some((function_named(device, &format!("nvmlDeviceGet{family}RunningProcesses{version}"))?, words))
    })
}

fn list_one(device: &Device, family: &str, kind: Use) -> Reading<Vec<Process>> {
    let (list, entry_words) = lister(device, family).ok_or(Missing::OldDriver)?;
    let mut capacity = FIRST_CAPACITY;
    loop {
        let (mut words, mut count) = (vec![0u64; capacity as usize * MAX_ENTRY_WORDS], capacity);
        // SAFETY: all versions have this signature, and there is room for `count` entries of the largest layout.
        match nvml_try(unsafe { list(device.handle(), &mut count, words.as_mut_ptr()) }) {
            Err(NvmlError::InsufficientSize(_)) if capacity < MAX_CAPACITY => {
                capacity = count.max(capacity).saturating_mul(2).min(MAX_CAPACITY);
                continue;
            }
            outcome => outcome?,
        }
        let process = |entry: &[u64]| {
            let memory = Some(entry[1]).filter(|&bytes| bytes != u64::MAX).ok_or(Missing::NotSupported);
            Process::new(entry[0] as u32, kind, memory)
        };
        return Ok(words.chunks_exact(entry_words).take(count.min(capacity) as usize).map(process).collect());
    }
}

/// Of a whole GPU or of one MIG device.
pub fn list(device: &Device, lists_graphics: bool) -> Reading<Vec<Process>> {
    let mut all = list_one(device, "Compute", Use::Compute)?;
    // Clients of MPS are there only beside its server, which computes.
    let mps = (!all.is_empty()).then_some(("MPSCompute", Use::Mps));
    for (family, kind) in lists_graphics.then_some(("Graphics", Use::Graphics)).into_iter().chain(mps) {
        for process in list_one(device, family, kind).unwrap_or_default() {
            // The driver gives 0 for each process that it cannot place in this PID namespace.
            match all.iter_mut().find(|known| known.pid == process.pid && process.pid != 0) {
                Some(known) => known.kind = if kind == Use::Graphics { Use::Both } else { kind },
                None => all.push(process),
            }
        }
    }
    Ok(all)
}

/// Fills in each process's mean time busy since `since`.
pub fn measure(device: &Device, gpu: &Gpu, processes: &mut [Process], since: Option<SystemTime>) {
    if processes.is_empty() {
        return;
    }
    let start = since.into_iter().fold(SystemTime::now() - SHORTEST_SPAN, SystemTime::min);
    let start_us = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let is_idle = gpu.busy.is_ok_and(|busy| busy.gpu_pct == 0);
    let samples = if gpu.is_mig_on() { Err(Missing::UnderMig) } else { process_samples(device, start_us) };
    // Idle processes have no samples. That means 0 only if the GPU's work is accounted for.
    let is_listed = |pid| processes.iter().any(|process| process.pid == pid);
    let is_complete = is_idle || samples.iter().flatten().any(|&(pid, _)| is_listed(pid));
    for process in processes {
        process.busy_pct = samples.as_ref().map_err(|reason| *reason).and_then(|samples| {
            let own = samples.iter().filter(|&&(pid, pct)| pid == process.pid && pct <= 100);
            let (sum, count) = own.fold((0u32, 0), |(sum, count), (_, pct)| (sum + pct, count + 1));
            sum.checked_div(count).or(is_complete.then_some(0)).ok_or(Missing::NotYet)
        });
    }
}
