//! Which GPUs a new program could use, and which are best.

use gpuscope_model::units;

use crate::process::{Process, Use};
use crate::{ComputeMode, Gpu, Instance, Part, Reading};

pub const PARTS: &[Part] = &[
    Part::Name,
    Part::Uuid,
    Part::Pci,
    Part::ComputeMode,
    Part::EccErrors,
    Part::RecoveryAction,
    Part::Memory,
    Part::UnifiedMemory,
    Part::Busy,
    Part::Processes,
    Part::Instances,
];

/// About what a context takes on a large GPU.
const CONTEXT_BYTES: u64 = 512 << 20;
/// Less than a context takes on any.
const HIDDEN_CONTEXT_BYTES: u64 = 96 << 20;
/// A desktop takes less than these. More is a program that may be hidden in another container.
const FREE_BELOW_BUSY_PCT: u32 = 10;
const FREE_BELOW_USED_PCT: f64 = 10.0;

/// A whole GPU or a MIG device: what one CUDA ordinal stands for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub gpu: &'a Gpu,
    pub instance: Option<&'a Instance>,
}

impl<'a> Target<'a> {
    /// A GPU under MIG comes before its instances.
    pub fn all(gpus: &'a [Gpu]) -> Vec<Self> {
        let of_gpu = |gpu: &'a Gpu| {
            [None]
                .into_iter()
                .chain(gpu.mig_instances().iter().map(Some))
                .map(move |instance| Self { gpu, instance })
        };
        gpus.iter().flat_map(of_gpu).collect()
    }

    pub fn uuid(self) -> Option<&'a str> {
        self.instance.map_or(&self.gpu.uuid, |instance| &instance.uuid).as_deref().ok()
    }

    /// As `1`, or `1:0` for a MIG device.
    pub fn label(self) -> String {
        match self.instance {
            Some(instance) => format!("{}:{}", self.gpu.index, instance.index),
            None => self.gpu.index.to_string(),
        }
    }

    pub fn memory(self) -> Reading<crate::Memory> {
        self.instance.map_or(self.gpu.usable_memory(), |instance| instance.memory)
    }

    fn computing(self) -> impl Iterator<Item = &'a Process> {
        let index = self.instance.map(|instance| instance.index);
        let all = self.gpu.processes.iter().flatten();
        all.filter(move |process| process.instance == index && process.kind != Use::Graphics)
    }

    fn busy_pct(self) -> Option<u32> {
        self.gpu.busy.ok().map(|busy| busy.gpu_pct)
    }

    /// Why a context could not be created now, judged without creating one.
    pub fn refusal(self) -> Option<String> {
        // An old driver counts its own reserve as used.
        let is_exact =
            self.instance.is_none() && self.memory().is_ok_and(|memory| memory.reserved_bytes.is_ok());
        let has_hidden_user =
            is_exact && self.gpu.unattributed_bytes().is_ok_and(|bytes| bytes >= HIDDEN_CONTEXT_BYTES);
        let is_roomy = !self.memory().is_ok_and(|memory| memory.free_bytes < CONTEXT_BYTES);
        match (self.gpu.problem, self.gpu.compute_mode, self.memory()) {
            (Some(reason), ..) => Some(reason.to_string()),
            _ if self.gpu.is_mig_on() && self.instance.is_none() => {
                Some("MIG is on, so only its instances can be used".into())
            }
            (_, Ok(ComputeMode::Prohibited), _) => Some("its compute mode is Prohibited".into()),
            // The holder is then MPS's server, which takes further clients.
            _ if self.computing().any(|process| process.kind == Use::Mps) && is_roomy => None,
            (_, Ok(mode), _) if mode.is_exclusive() && self.computing().next().is_some() => self
                .computing()
                .next()
                .map(|holder| format!("it is exclusive, and process {} has it", holder.pid)),
            (_, Ok(mode), _) if mode.is_exclusive() && has_hidden_user => {
                Some("it is exclusive, and a process that cannot be seen from here has it".into())
            }
            (.., Ok(memory)) if !is_roomy => {
                Some(format!("only {} of its memory is free", units::bytes(memory.free_bytes)))
            }
            _ => None,
        }
    }

    /// Why it is not to be picked, even to be shared.
    pub fn unfitness(self) -> Option<String> {
        self.refusal().or_else(|| match (self.gpu.compute_mode, &self.gpu.processes, self.gpu.ecc_errors) {
            (Err(reason), ..) if !reason.is_by_design() => {
                Some(format!("its compute mode is not known: {reason}"))
            }
            (Ok(mode), Err(reason), _) if mode.is_exclusive() => {
                Some(format!("it is exclusive, and its processes are not known: {reason}"))
            }
            (.., Ok(errors)) if errors.uncorrected > 0 => Some("it has uncorrected ECC errors".into()),
            _ if self.gpu.remapped_rows.is_ok_and(|rows| rows.has_failed) => {
                Some("it has bad memory that could not be remapped".into())
            }
            (Ok(mode), ..) if mode.is_exclusive() && self.computing().next().is_some() => {
                Some("it is exclusive, and serves clients of MPS only".into())
            }
            _ => self
                .gpu
                .awaited_recovery()
                .or_else(|| self.uuid().is_none().then(|| "its UUID is not known".into())),
        })
    }

    /// Who or what is using it.
    pub fn occupation(self) -> Option<String> {
        match (self.computing().count() as u64, self.busy_pct(), self.memory()) {
            (count @ 1.., ..) => Some(format!("it runs {}", units::counted(count, "process", "processes"))),
            (_, Some(pct @ FREE_BELOW_BUSY_PCT..), _) => Some(format!("it is {pct}% busy")),
            (.., Ok(memory)) if memory.used_pct() >= FREE_BELOW_USED_PCT => {
                Some(format!("{} of its memory is in use", units::bytes(memory.used_bytes)))
            }
            (.., Err(reason)) => Some(format!("its memory is not known: {reason}")),
            _ => [self.gpu.processes.as_ref().err().copied(), self.gpu.busy.err()]
                .into_iter()
                .flatten()
                .find(|reason| !reason.is_by_design())
                .map(|reason| format!("its use is not known: {reason}")),
        }
    }

    /// Smaller is better: free, then least busy, then the most free memory. Small differences are noise.
    pub fn rank(self) -> impl Ord {
        let free_gib = self.memory().map_or(0, |memory| memory.free_bytes >> 30);
        (self.occupation().is_some(), self.busy_pct().map_or(0, |pct| pct / 25), std::cmp::Reverse(free_gib))
    }
}
