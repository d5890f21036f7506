//! Claims on the time in which the GPU was busy. An operation can give up only the time in which it ran alone.

use gpuscope_model::resources::Device;

use super::Rule;
use super::claim::{Claims, Piece, Sampler, Subject};
use super::copies::{self, PinnedRate, Pipeline};
use crate::View;
use crate::gpu_timeline::{Class, Fit, Operation, Size};

/// No change of shape is expected to make a kernel shorter than this.
const SHORTEST_KERNEL_NS: f64 = 10_000.0;
/// A kernel that waits on memory gains from more warps up to about this occupancy.
const ENOUGH_OCCUPANCY_PCT: f64 = 50.0;
const HIGHEST_LOW_OCCUPANCY_PCT: u8 = 33;
/// Parts of the names of library kernels whose low occupancy is by design.
const TUNED_KERNELS: [&str; 14] = [
    "gemm", "cutlass", "nvjet", "cudnn", "cublas", "xmma", "flash", "fmha", "wgrad", "dgrad", "convolve",
    "winograd", "bmm_", "cijk_",
];
/// Parts of the names of cuBLAS's and CUTLASS's matrix products on the FP32 pipes.
const FP32_PRODUCTS: [&str; 2] = ["_sgemm_", "gemm_f32f32_f32f32_f32_"];
/// The share of their time that such products take in TF32, though its peak is seven times FP32's or more.
const TF32_SHARE: f64 = 1.0 / 3.0;
/// GPUs run at most 128 kernels at once.
const MAX_RUNNING: usize = 512;

/// The rules whose claims wait until it is known whether the host was held up by them.
pub const ON_GPU: [Rule; 7] = [
    Rule::PageableCopies,
    Rule::CopyOverlap,
    Rule::SmallGrid,
    Rule::LowOccupancy,
    Rule::UnusedTensorCores,
    Rule::ExposedCommunication,
    Rule::DefaultStream,
];

/// What a kernel's name tells.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Unknown,
    Library,
    Fp32Product,
}

struct Running {
    operation: Operation,
    /// For communication, the time without computing.
    alone_ns: i64,
    is_steady: bool,
    /// Its time is claimed as a stall of unified memory.
    has_faulted: bool,
    follows_small_copy: bool,
}

pub struct BusyTime<'a> {
    view: &'a View<'a>,
    /// The first to end is last.
    running: Vec<Running>,
    now_ns: i64,
    pub rate: PinnedRate,
    pub pipeline: Pipeline,
    /// Claims on the work since the GPU last ran dry, and whether there are any.
    pub pending: Claims,
    pub has_pending: bool,
    samplers: [Sampler; Rule::ALL.len()],
    pub busy_ns: i64,
    pub compute_ns: i64,
    /// Computing with no communication beside it, and the reverse.
    pub bare_compute_ns: i64,
    pub exposed_communication_ns: i64,
    pub collectives: u64,
    /// By kernel, once it has been asked.
    origins: Vec<Option<Origin>>,
    has_fast_tf32: bool,
}

impl<'a> BusyTime<'a> {
    pub fn new(view: &'a View, rate: PinnedRate, gpu: &Device) -> Self {
        Self {
            view,
            running: Vec::new(),
            now_ns: 0,
            rate,
            pipeline: Pipeline::default(),
            pending: Claims::default(),
            has_pending: false,
            samplers: Default::default(),
            busy_ns: 0,
            compute_ns: 0,
            bare_compute_ns: 0,
            exposed_communication_ns: 0,
            collectives: 0,
            origins: vec![None; view.kernel_kinds.len()],
            // On the other GPUs from Ampere on, TF32 is at most twice as fast.
            has_fast_tf32: matches!(
                (gpu.compute_major, gpu.compute_minor),
                (Some(8), Some(0)) | (Some(9 | 10), _)
            ),
        }
    }

    #[inline]
    fn pass(&mut self, duration_ns: i64) {
        self.busy_ns += duration_ns;
        let is_computing = self.running.iter().any(|running| running.operation.class == Class::Compute);
        self.compute_ns += if is_computing { duration_ns } else { 0 };
        let is_alone = self.running.len() == 1;
        match self.running.iter_mut().find(|running| running.operation.class == Class::Communication) {
            Some(_) if is_computing => {}
            Some(communication) => {
                communication.alone_ns += duration_ns;
                self.exposed_communication_ns += duration_ns;
            }
            None => {
                self.bare_compute_ns += if is_computing { duration_ns } else { 0 };
                self.running[0].alone_ns += if is_alone { duration_ns } else { 0 };
            }
        }
    }

    /// Lets time pass, and makes the claims of the operations that end.
    #[inline]
    pub fn advance(&mut self, to_ns: i64, claims: &mut Claims) {
        while let Some(end_ns) = self.running.last().map(|first| first.operation.end_ns) {
            self.pass(end_ns.min(to_ns) - self.now_ns);
            self.now_ns = end_ns.min(to_ns);
            if end_ns > to_ns {
                break;
            }
            self.retire_first(claims);
            self.running.pop();
        }
    }

    #[inline]
    pub fn start(
        &mut self,
        operation: &Operation,
        is_steady: bool,
        follows_small_copy: bool,
        claims: &mut Claims,
    ) {
        self.advance(operation.start_ns, claims);
        self.now_ns = operation.start_ns;
        match operation.class {
            Class::Compute => self.pipeline.add_kernel(self.compute_ns),
            Class::Communication => self.collectives += 1,
            Class::Migration => self.running.iter_mut().for_each(|running| running.has_faulted = true),
            _ => {}
        }
        if self.running.len() == MAX_RUNNING {
            self.running.pop();
        }
        let place = self.running.partition_point(|running| running.operation.end_ns > operation.end_ns);
        let started =
            Running { operation: *operation, alone_ns: 0, is_steady, has_faulted: false, follows_small_copy };
        if place == self.running.len() {
            self.running.push(started)
        } else {
            self.running.insert(place, started)
        }
    }

    pub fn running_kernel(&self) -> Option<u32> {
        self.running
            .iter()
            .map(|running| &running.operation)
            .find(|work| work.is_kernel())
            .map(|work| work.code)
    }

    #[inline]
    fn origin(&mut self, code: u32) -> Origin {
        // A graph that was traced whole is no kernel.
        let Some(known) = self.origins.get_mut(code as usize) else { return Origin::Unknown };
        *known.get_or_insert_with(|| {
            let name = self.view.kernel_kinds[code as usize].name.full.to_lowercase();
            let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            match (has_any(&FP32_PRODUCTS), has_any(&TUNED_KERNELS)) {
                (true, _) => Origin::Fp32Product,
                (_, true) => Origin::Library,
                _ => Origin::Unknown,
            }
        })
    }

    /// The rule, and the share of its time that the kernel would still take.
    #[inline]
    fn judge_shape(&mut self, code: u32, fit: Fit) -> Option<(Rule, f64)> {
        if fit.blocks.saturating_mul(2) <= fit.sm_count.into() {
            return Some((Rule::SmallGrid, fit.sm_share()));
        }
        if !(1..=HIGHEST_LOW_OCCUPANCY_PCT).contains(&fit.occupancy_pct) || fit.is_tiled {
            return None;
        }
        // Room for more blocks helps only as long as blocks are waiting.
        let waves = f64::from(fit.blocks) / (f64::from(fit.sm_count) * f64::from(fit.blocks_per_sm));
        (self.origin(code) == Origin::Unknown).then(|| {
            (Rule::LowOccupancy, (f64::from(fit.occupancy_pct) / ENOUGH_OCCUPANCY_PCT).max(1.0 / waves))
        })
    }

    #[inline]
    pub fn claim_later(&mut self, rule: Rule, piece: Piece) {
        if piece.saving_ns > 0.0 {
            self.pending[rule].add_sampled(piece, &mut self.samplers[rule as usize]);
            self.has_pending = true;
        }
    }

    #[inline]
    fn retire_first(&mut self, claims: &mut Claims) {
        let Some(ended) = self.running.last() else { return };
        let (operation, is_steady) = (&ended.operation, ended.is_steady);
        let is_short = operation.duration_ns() as f64 <= SHORTEST_KERNEL_NS;
        if ended.has_faulted || operation.class == Class::Compute && is_short {
            return;
        }
        let (operation, follows_small_copy) = (&{ *operation }, ended.follows_small_copy);
        let (alone_ns, duration_ns) = (ended.alone_ns as f64, operation.duration_ns().max(1) as f64);
        let piece = |observed_ns, saving_ns, subject| Piece {
            start_ns: operation.start_ns,
            observed_ns,
            saving_ns,
            is_steady,
            subject: Some(subject),
        };
        match (operation.class, operation.size) {
            (Class::Compute, size) => {
                let (code, fit) = (operation.code, if let Size::Fit(fit) = size { Some(fit) } else { None });
                let judgement = fit.and_then(|fit| self.judge_shape(code, fit)).or_else(|| {
                    let could_use_tf32 = self.has_fast_tf32 && self.origin(code) == Origin::Fp32Product;
                    could_use_tf32.then_some((Rule::UnusedTensorCores, TF32_SHARE))
                });
                if let Some((rule, share)) = judgement {
                    let saving_ns = alone_ns * (1.0 - share.max(SHORTEST_KERNEL_NS / duration_ns));
                    self.claim_later(rule, piece(alone_ns, saving_ns, Subject::Kernel(code, fit)));
                }
            }
            (Class::Communication, _) => {
                let exposed = piece(alone_ns, alone_ns, Subject::Kernel(operation.code, None));
                self.claim_later(Rule::ExposedCommunication, exposed);
            }
            (Class::Upload | Class::Download, _) if copies::is_small(operation) => {
                let bytes = operation.host_bytes().unwrap_or(0);
                let saving_ns = (alone_ns - bytes as f64 / self.rate.bytes_per_ns).max(0.0);
                let copy = piece(alone_ns, saving_ns, Subject::Copy(operation.class, bytes));
                // A lone small download is how a host reads a result, and is a wait.
                if operation.class == Class::Upload || follows_small_copy {
                    claims[Rule::SmallCopies].add(copy);
                }
            }
            (Class::Upload | Class::Download, _) => {
                let subject = Subject::Copy(operation.class, operation.host_bytes().unwrap_or(0));
                let pinned_ns = self.rate.pinned_ns(operation);
                let exposed_ns = alone_ns * pinned_ns / duration_ns;
                if operation.is_pageable {
                    self.claim_later(Rule::PageableCopies, piece(alone_ns, alone_ns - exposed_ns, subject));
                }
                self.claim_later(Rule::CopyOverlap, piece(exposed_ns, exposed_ns, subject));
                self.pipeline.add_copy(operation, pinned_ns, exposed_ns);
            }
            _ => {}
        }
    }
}
