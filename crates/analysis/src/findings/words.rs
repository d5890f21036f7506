//! The evidence and the advice of each finding.

use gpuscope_model::names::without_middle;
use gpuscope_model::ranks::RankSet;
use gpuscope_model::{Text, units};

use super::claim::{Claim, Subject};
use super::job::Outcome;
use super::ledger::Ledger;
use super::sharing::Sharing;
use super::{Finding, Rule};
use crate::GpuTimeline;
use crate::gpu_timeline::{Class, Fit};
use crate::idle::Place;
use crate::idle::calls::CallNames;
use crate::occupancy::Limit;

const MAX_NAME_CHARS: usize = 80;
/// Many gaps that are shorter than this on average are a framework's own work between launches.
const LONGEST_DISPATCH_NS: f64 = 1e6;

fn time(ns: f64) -> String {
    units::duration(ns as i64)
}

/// ` in range R, operator O`, with its share if that is not all, or nothing.
fn inside(claim: &Claim) -> String {
    let place = claim.place();
    let part = |kind, name: &Option<Text>| {
        Some(format!("{kind} {}", without_middle(name.as_ref()?, MAX_NAME_CHARS)))
    };
    let parts: Vec<String> =
        [part("range", &place.range), part("operator", &place.operator)].into_iter().flatten().collect();
    match claim.share_of(&place) * 100.0 {
        _ if parts.is_empty() => String::new(),
        98.0.. => format!(" in {}", parts.join(", ")),
        percent => format!(" ({percent:.0}% of it in {})", parts.join(", ")),
    }
}

fn is_in_loader(claim: &Claim) -> bool {
    claim.place().is_named_like(&["load", "input", "read"])
}

/// What accounts for most of a claim.
#[derive(Default)]
struct Culprit {
    /// For people, and whole.
    label: String,
    name: Option<Text>,
    fit: Option<Fit>,
    /// Its share of the claim.
    share: f64,
}

fn culprit(ledger: &Ledger, claim: &Claim, calls: &CallNames) -> Option<Culprit> {
    let (&subject, weight) = claim.subjects.most()?;
    let share = weight / claim.subjects.total();
    Some(match subject {
        Subject::Call(call) => {
            let name = calls.text(call);
            Culprit { label: without_middle(&name, MAX_NAME_CHARS), name: Some(name), fit: None, share }
        }
        Subject::Kernel(code, fit) => {
            let name = &ledger.view.kernel_kinds.get(code as usize)?.name;
            Culprit { label: name.short.to_string(), name: Some(name.full.clone()), fit, share }
        }
        Subject::Copy(class, bytes) => {
            let direction = if class == Class::Upload { "uploads" } else { "downloads" };
            let size = if bytes == 0 { String::new() } else { format!(" of {}", units::bytes(bytes)) };
            Culprit { label: format!("{direction}{size}"), share, ..Culprit::default() }
        }
    })
}

impl Culprit {
    /// `, mostly NAME` and the like, or nothing.
    fn aside(&self, preposition: &str) -> String {
        match self.share {
            _ if self.label.is_empty() => String::new(),
            0.99.. => format!(", all {preposition}{}", self.label),
            0.5.. => format!(", mostly {preposition}{}", self.label),
            _ => format!(", above all {preposition}{}", self.label),
        }
    }
}

fn occupancy_advice(limit: Limit) -> &'static str {
    match limit {
        Limit::Registers => {
            "Use fewer registers: add __launch_bounds__ with more blocks per SM, or split the kernel. Check that it \
             does not spill."
        }
        Limit::SharedMemory => {
            "Use less shared memory for each block, or give each block more threads to share it."
        }
        _ => "Use blocks of 128 to 256 threads.",
    }
}

fn of_kernels(rule: Rule, claim: &Claim, culprit: &Culprit) -> (String, String) {
    let Some(fit) = culprit.fit else { return Default::default() };
    let (name, alone) = (&culprit.label, time(claim.observed_ns));
    let launches = units::counted(claim.count, "launch", "launches");
    let all = match culprit.share {
        0.99.. => format!("{launches} ran alone for {alone}"),
        _ => format!("{launches} of it and of others like it ran alone for {alone}"),
    };
    if rule == Rule::SmallGrid {
        let blocks = units::counted(fit.blocks.into(), "block", "blocks");
        let advice = format!(
            "Give it at least {} blocks: spread inner loops over threads, use smaller blocks, or batch more work \
             into a launch. Launches that do not depend on each other can run in separate streams instead.",
            fit.sm_count
        );
        return (
            format!("{name} has a grid of {blocks}, on a GPU with {} SMs. {all}.", fit.sm_count),
            advice,
        );
    }
    let limit = fit.limit.as_str().replace('_', " ");
    let blocks = units::counted(fit.blocks_per_sm.into(), "block", "blocks");
    let evidence = format!(
        "{name} has a theoretical occupancy of {}%: {blocks} of {} threads on an SM, limited by {limit}. {all}.",
        fit.occupancy_pct, fit.block_threads
    );
    (
        evidence,
        format!("{} The estimate assumes that the kernel waits on memory.", occupancy_advice(fit.limit)),
    )
}

fn of_copies(ledger: &Ledger, rule: Rule, culprit: &Culprit, place: &str) -> (String, &'static str) {
    let (claim, pipeline) = (&ledger.claims[rule], &ledger.busy.pipeline);
    let (copies, took, which) =
        (units::counted(claim.count, "copy", "copies"), time(claim.observed_ns), culprit.aside(""));
    let pinned = if pipeline.largest_pageable_bytes > 0 { "Even from pinned memory, " } else { "" };
    match rule {
        Rule::PageableCopies => {
            let rate = ledger.busy.rate;
            let source = if rate.is_measured { "ran at" } else { "should run at about" };
            let rate = units::rate((rate.bytes_per_ns * 1e9) as u64);
            (
                format!(
                    "{copies} of pageable memory held the GPU for {took}{place}{which}. Pinned copies {source} {rate}."
                ),
                "Allocate the host buffers once with cudaMallocHost, or pin them with cudaHostRegister. In PyTorch, \
                 use pin_memory=True and non_blocking=True.",
            )
        }
        Rule::SmallCopies => (
            format!("{copies} of 64 KiB or less, and the gaps around them, took {took}{place}{which}."),
            "Pack the data into one buffer and copy it once, or pass small values as kernel arguments.",
        ),
        Rule::CopyOverlap => (
            format!(
                "{pinned}{copies} take {took} with no kernel beside them{which}. Kernels ran for {}.",
                time(ledger.busy.compute_ns as f64)
            ),
            "Copy the next chunk while this one computes: pinned buffers, cudaMemcpyAsync, and a stream for each \
             chunk in flight. Data that does not change need be copied only once.",
        ),
        _ => {
            let (bytes, comes_back) = pipeline.repeated_bytes().unwrap_or_default();
            let way = if comes_back {
                "comes back from the GPU and goes to it again"
            } else {
                "goes to the GPU again"
            };
            let rounds = units::counted(pipeline.rounds, "time", "times");
            (
                format!(
                    "{} {way} {rounds}. {pinned}{copies} take {took}, more than kernels can hide.",
                    units::bytes(bytes)
                ),
                "If it is the same data, keep it on the GPU: copy it before the loop, and fetch the result after \
                 it. Only sizes are recorded, so new data of that size looks the same.",
            )
        }
    }
}

fn of_host(
    ledger: &Ledger,
    rule: Rule,
    culprit: &Culprit,
    place: &str,
    span_ns: i64,
) -> (String, &'static str) {
    let claim = &ledger.claims[rule];
    let (count, idle, in_call) = (units::count(claim.count), time(claim.observed_ns), culprit.aside("in "));
    match rule {
        Rule::LaunchBound => (
            format!(
                "The GPU was idle for {idle} of {} waiting for {count} launches{place}, {} each, while an operation \
                 runs for {} on average.",
                time(span_ns as f64),
                time(claim.observed_ns / claim.count as f64),
                time(ledger.busy.busy_ns as f64 / ledger.idle.operations as f64),
            ),
            "Capture the launches in a CUDA graph, or fuse the kernels, or give each more work. In PyTorch, use \
             torch.compile(mode=\"reduce-overhead\") or a larger batch.",
        ),
        Rule::FrequentWaits => {
            let hidden = &ledger.idle.after_waits;
            let work = match hidden.saving_ns * 4.0 >= claim.saving_ns {
                true => format!(
                    " For {} of that, the host did its own work{}.",
                    time(hidden.saving_ns),
                    inside(hidden)
                ),
                false => String::new(),
            };
            let waits = units::count(ledger.idle.waits);
            (
                format!(
                    "The host waited for the GPU {waits} times{place}{in_call}. The GPU then sat idle for {idle}.{work}"
                ),
                "Remove the waits that only order work, since a stream does that. Read results less often (in \
                 PyTorch: .item(), .cpu(), printing a tensor), or launch the next work before waiting.",
            )
        }
        Rule::AllocationInLoop => (
            format!(
                "Allocating and freeing memory left the GPU idle {count} times, for {idle}{place}{in_call}."
            ),
            "Allocate once before the loop and reuse the buffers, or use cudaMallocAsync with a pool that keeps its \
             memory. In PyTorch, do not call empty_cache, and try expandable_segments.",
        ),
        Rule::ModuleLoading => {
            let steady = match claim.steady_ns > 0.0 {
                true => format!(" {} of it came after start-up.", time(claim.steady_ns)),
                false => String::new(),
            };
            (
                format!(
                    "Loading or compiling kernels kept the GPU waiting for {idle}{place}{}.{steady}",
                    culprit.aside("in or just before ")
                ),
                "Build for this GPU's architecture, load each module once, and keep the JIT caches between runs \
                 (CUDA_CACHE_PATH, TRITON_CACHE_DIR). CUDA_MODULE_LOADING=EAGER moves lazy loads to the start.",
            )
        }
        Rule::ExtraContexts => (
            format!("Creating, switching and destroying further contexts took {idle}{place}{in_call}."),
            "Use the primary context throughout (cuDevicePrimaryCtxRetain), with streams for concurrency. Choose the \
             GPU before any other CUDA call, and do not reset it.",
        ),
        _ => (
            format!(
                "The GPU was idle for {idle} while the host was away from CUDA{place}, in {}.",
                units::counted(claim.count, "gap", "gaps")
            ),
            if claim.saving_ns < LONGEST_DISPATCH_NS * claim.count as f64
                && claim.count >= 10
                && !is_in_loader(claim)
            {
                "Gaps this short are mostly the interpreter or the framework between launches. A CUDA graph or \
                 torch.compile removes them, and a larger batch makes them count for less."
            } else {
                "Speed that code up, or do it on another thread while the GPU works: prefetch the next input (in \
                 PyTorch, more DataLoader workers), and write output in the background."
            },
        ),
    }
}

fn of_gpu(ledger: &Ledger, rule: Rule, culprit: &Culprit, place: &str) -> (String, &'static str) {
    let claim = &ledger.claims[rule];
    let took = time(claim.observed_ns);
    match rule {
        Rule::DefaultStream => {
            let (crossings, turns) = (ledger.streams.crossings, ledger.streams.thread_turns);
            let how = match crossings >= turns {
                true => format!(
                    "Work in the default stream came between other streams {} times",
                    units::count(crossings)
                ),
                false => format!("Threads took turns in the default stream {} times", units::count(turns)),
            };
            (
                format!("{how}, so {took} of work that leaves room on the GPU ran one after another."),
                "Launch nothing in the default stream there, memsets and copies included. Or create the streams with \
                 cudaStreamNonBlocking, or build with --default-stream per-thread.",
            )
        }
        Rule::UnusedTensorCores => (
            format!(
                "{} multiplied FP32 matrices without the tensor cores, for {took}{}.",
                units::counted(claim.count, "launch", "launches"),
                culprit.aside("in "),
            ),
            "If 10 bits of mantissa will do for the inputs, allow TF32: torch.set_float32_matmul_precision(\"high\"), \
             or CUBLAS_TF32_TENSOR_OP_MATH in cuBLAS. BF16 is faster still.",
        ),
        Rule::UnifiedThrashing => {
            let moved = ledger.migrated;
            (
                format!(
                    "Page faults moved {} to the GPU and {} back, in stalls of {took}{}. {:.0}% of those bytes had \
                     gone the same way before.",
                    units::bytes(moved.to_gpu_bytes),
                    units::bytes(moved.to_host_bytes),
                    culprit.aside("in "),
                    moved.repeated_share() * 100.0,
                ),
                "Keep the data on one side: do the host's part in a kernel too. Otherwise move it in bulk with \
                 cudaMemPrefetchAsync, or mark it cudaMemAdviseSetReadMostly if it is only read.",
            )
        }
        _ => (
            format!(
                "Communication ran for {took} with no computing beside it{place}{}. Computing ran alone for {}.",
                culprit.aside("in "),
                time(ledger.busy.bare_compute_ns as f64)
            ),
            "Start it earlier, in its own stream or with non-blocking calls, and wait only where the result is \
             needed. In PyTorch, use async_op=True or smaller gradient buckets. Or send less.",
        ),
    }
}

fn unpriced(rule: Rule, rank: u32, device: u32, evidence: String, advice: String) -> Finding {
    Finding {
        rule,
        saving_ns: 0,
        saving_pct: 0.0,
        step_saving_ns: None,
        evidence,
        advice,
        ranks: [rank].into_iter().collect(),
        device: Some(device),
        place: Place::default(),
        name: None,
        start_ns: None,
    }
}

pub fn finding(ledger: &Ledger, rule: Rule, calls: &CallNames, span_ns: i64) -> Finding {
    use Rule::*;
    let claim = &ledger.claims[rule];
    let (culprit, place) = (culprit(ledger, claim, calls).unwrap_or_default(), claim.place());
    let owned = |(evidence, advice): (String, &str)| (evidence, advice.to_owned());
    let (evidence, advice) = match rule {
        SmallGrid | LowOccupancy => of_kernels(rule, claim, &culprit),
        PageableCopies | SmallCopies | CopyOverlap | RepeatedCopies => {
            owned(of_copies(ledger, rule, &culprit, &inside(claim)))
        }
        DefaultStream | UnifiedThrashing | ExposedCommunication | UnusedTensorCores => {
            owned(of_gpu(ledger, rule, &culprit, &inside(claim)))
        }
        _ => owned(of_host(ledger, rule, &culprit, &inside(claim), span_ns)),
    };
    Finding {
        place,
        name: culprit.name,
        start_ns: claim.first_ns,
        ..unpriced(rule, ledger.timeline.part.process.rank, ledger.timeline.device, evidence, advice)
    }
}

pub fn shared_gpu(outcome: &Outcome, share: &Sharing, timelines: &[GpuTimeline]) -> Finding {
    let ranks: RankSet = share.timelines.iter().map(|&index| timelines[index].part.process.rank).collect();
    let who = if ranks.len() > 1 { format!(" ({})", ranks.labelled()) } else { String::new() };
    let evidence = format!(
        "{} processes{who} share the GPU {}. For {} of the {} in which this one had work for it, another had too.",
        share.timelines.len(),
        without_middle(&share.uuid, MAX_NAME_CHARS),
        time(share.contended_ns),
        time(share.wanted_ns),
    );
    let advice = "Give each process a GPU of its own: cudaSetDevice with the local rank, or srun --gpus-per-task=1. \
                  If there are too few, MPS lets kernels that leave room run side by side.";
    Finding { ranks, ..unpriced(Rule::SharedGpu, outcome.rank, outcome.device, evidence, advice.to_owned()) }
}

pub fn straggler(late: &[&Outcome], slowest: &Outcome, usual: &Outcome) -> Finding {
    let ranks: RankSet = late.iter().map(|outcome| outcome.rank).collect();
    let (rank, other) = (slowest.rank, usual.rank);
    let idle_ns = |outcome: &Outcome| outcome.span_ns - outcome.busy_ns;
    let more_compute_ns = slowest.compute_ns - usual.compute_ns;
    let excess_ns = |candidate: &&super::job::Candidate| {
        (candidate.saving_ns - usual.candidate(candidate.finding.rule).map_or(0.0, |same| same.saving_ns))
            as i64
    };
    let fault = slowest
        .candidates
        .iter()
        .max_by_key(excess_ns)
        .filter(|fault| excess_ns(fault) > more_compute_ns.max(0));
    let (why, advice) = match fault {
        Some(fault) => (
            format!("There: {}", fault.finding.evidence),
            format!("On rank {rank}: {}", fault.finding.advice),
        ),
        None => (
            format!(
                "It computed for {} against {}, and was idle for {} against {}.",
                units::duration(slowest.compute_ns),
                units::duration(usual.compute_ns),
                units::duration(idle_ns(slowest)),
                units::duration(idle_ns(usual)),
            ),
            format!(
                "Give rank {rank} less work. If its work is the same, check its GPU's clocks and its cores."
            ),
        ),
    };
    let evidence = format!(
        "The others wait for {}: rank {rank} spent {} communicating or waiting, and rank {other} {}. {why}",
        ranks.labelled(),
        units::duration(slowest.communicating_ns),
        units::duration(usual.communicating_ns),
    );
    // All ranks wait in the same places. What sets this one apart is its work between the waits.
    let (work_ns, work_place) = &slowest.work_after_waits;
    let place = match fault {
        Some(fault) if fault.finding.rule == Rule::FrequentWaits && work_ns * 2.0 > fault.saving_ns => {
            work_place.clone()
        }
        _ => fault.map(|fault| fault.finding.place.clone()).unwrap_or_default(),
    };
    Finding { ranks, place, ..unpriced(Rule::StragglerRank, rank, slowest.device, evidence, advice) }
}
