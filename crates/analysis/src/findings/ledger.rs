//! Keeps the claims of all rules on one timeline, and turns them into findings.

use gpuscope_store::Result;

use super::busy_time::{BusyTime, ON_GPU};
use super::claim::{Claims, Piece, Subject};
use super::copies::{self, PINNING_NS_PER_BYTE, PinnedRate};
use super::idle_time::{IdleTime, LEAST_REPEATS, MOST_TRACING_COST_NS};
use super::job::{Candidate, Outcome};
use super::migrations::{Migrated, Stalls};
use super::streams::Streams;
use super::{Rule, words};
use crate::gpu_timeline::{Class, Operation};
use crate::idle::Cause;
use crate::idle::host::{BACK_TO_BACK_NS, Gap};
use crate::steps::{Loop, Phase};
use crate::sweep::{Explained, Sweep};
use crate::{GpuTimeline, View};

/// A GPU that is busier than this sets the pace, whether or not the host is seen to wait.
const LEAST_BOUND_SHARE: f64 = 0.9;
/// A run of fewer late launches is not worth a graph.
const LEAST_LATE_LAUNCHES: u64 = 10;
/// What happens once must take this share of the whole run to be worth telling. Every program loads its kernels.
const LEAST_ONE_OFF_SHARE: f64 = 0.1;
const LEAST_START_UP_LOADING_SHARE: f64 = 0.2;

/// The work since the host last let the GPU run dry.
#[derive(Default)]
struct Stretch {
    start_ns: i64,
    busy_before_ns: i64,
    blocked_ns: i64,
    held_up_ns: i64,
}

pub struct Ledger<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) timeline: GpuTimeline<'a>,
    pub(super) claims: Claims,
    pub(super) busy: BusyTime<'a>,
    pub(super) idle: IdleTime,
    pub(super) streams: Streams,
    pub(super) migrated: Migrated,
    stalls: Stalls,
    stretch: Stretch,
    previous: Option<Operation>,
    first_start_ns: Option<i64>,
    is_steady: bool,
    /// Of the gaps, by the causes that tell whether the timeline waits for others.
    idle_ns: i64,
    mpi_ns: i64,
    host_ns: i64,
}

impl<'a> Ledger<'a> {
    pub fn new(view: &'a View, timeline: GpuTimeline<'a>, has_one_gpu: bool) -> Result<Self> {
        let gpu = timeline.gpu()?;
        Ok(Self {
            view,
            timeline,
            claims: Claims::default(),
            busy: BusyTime::new(view, PinnedRate::of(view, timeline, &gpu)?, &gpu),
            idle: IdleTime::new(has_one_gpu),
            streams: Streams::of(timeline)?,
            migrated: Migrated::of(view, timeline)?,
            stalls: Stalls::default(),
            stretch: Stretch::default(),
            previous: None,
            first_start_ns: None,
            is_steady: false,
            idle_ns: 0,
            mpi_ns: 0,
            host_ns: 0,
        })
    }

    /// Faster work brings the next launch forward only by as much as the host was held up. Gives the host's
    /// waiting that is left.
    #[inline]
    fn settle(&mut self, gap_ns: i64, next_start_ns: i64) -> i64 {
        let next =
            Stretch { start_ns: next_start_ns, busy_before_ns: self.busy.busy_ns, ..Stretch::default() };
        let stretch = std::mem::replace(&mut self.stretch, next);
        let busy_ns = self.busy.busy_ns - stretch.busy_before_ns;
        let serial_ns = self.streams.settle(busy_ns);
        let mut kept = 1.0;
        if serial_ns > 0.0 {
            // Work that runs beside other work is no longer alone.
            kept -= serial_ns / busy_ns as f64;
            let (start_ns, is_steady) = (stretch.start_ns, self.is_steady);
            let piece = Piece {
                start_ns,
                observed_ns: busy_ns as f64,
                saving_ns: serial_ns,
                is_steady,
                subject: None,
            };
            self.busy.claim_later(Rule::DefaultStream, piece);
        }
        if !std::mem::take(&mut self.busy.has_pending) {
            return stretch.blocked_ns;
        }
        let kept = |rule| if rule == Rule::DefaultStream { 1.0 } else { kept };
        let claimed_ns: f64 = ON_GPU.iter().map(|&rule| self.busy.pending[rule].saving_ns * kept(rule)).sum();
        let sure = (stretch.held_up_ns as f64 / claimed_ns).clamp(0.0, 1.0);
        let doubtful = if gap_ns < busy_ns { 1.0 - sure } else { 0.0 };
        for rule in ON_GPU {
            if self.busy.pending[rule].count > 0 {
                self.claims[rule].absorb(
                    &mut self.busy.pending[rule],
                    sure * kept(rule),
                    doubtful * kept(rule),
                );
            }
        }
        (stretch.blocked_ns - (claimed_ns * sure) as i64).max(0)
    }

    #[inline]
    fn note_waiting(&mut self, gap: &Gap) {
        self.busy.advance(gap.start_ns, &mut self.claims);
        self.stretch.blocked_ns += gap.blocked_ns;
        self.stretch.held_up_ns += gap.held_up_ns;
    }

    #[inline]
    pub fn add_gap(&mut self, explained: &mut Explained, next: &Operation) -> Result<()> {
        let gap = explained.gap;
        self.idle_ns += gap.duration_ns();
        self.note_waiting(gap);
        let by_host_ns = gap.duration_ns() - gap.causes[Cause::Queued] - gap.causes[Cause::Unknown];
        if by_host_ns <= 0 && gap.duration_ns() <= BACK_TO_BACK_NS {
            return Ok(());
        }
        self.mpi_ns += gap.causes[Cause::Mpi];
        self.host_ns += gap.causes[Cause::Host];
        let lead_ns = if by_host_ns > 0 { self.settle(by_host_ns, gap.end_ns) } else { 0 };
        match &self.previous {
            Some(previous) if !self.stalls.continues_with(next) => {
                self.idle.claim(explained, [previous, next], lead_ns, &mut self.claims)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn add_operation(&mut self, operation: &Operation, phase: Option<Phase>) {
        if self.first_start_ns.is_none() {
            (self.first_start_ns, self.stretch.start_ns) = (Some(operation.start_ns), operation.start_ns);
        }
        if operation.context != 0 {
            self.idle.first_context.get_or_insert(operation.context);
        }
        self.is_steady = phase == Some(Phase::Steady);
        self.idle.operations += 1;
        let follows_small_copy = self.previous.as_ref().is_some_and(copies::is_small);
        self.busy.start(operation, self.is_steady, follows_small_copy, &mut self.claims);
        self.streams.add(operation);
        let stall_ns = self.stalls.add(operation) as f64;
        if operation.class == Class::Migration {
            self.claims[Rule::UnifiedThrashing].add(Piece {
                start_ns: operation.start_ns,
                observed_ns: stall_ns,
                saving_ns: (stall_ns - MOST_TRACING_COST_NS as f64) * self.migrated.repeated_share(),
                is_steady: self.is_steady,
                subject: self.busy.running_kernel().map(|code| Subject::Kernel(code, None)),
            });
        }
        self.previous = Some(*operation);
    }

    /// Loading and extra contexts cost as much before the first operation and after the last.
    fn claim_ends(&mut self, sweep: &Sweep, tail: &Gap) -> Result<()> {
        let Some((before_first_work, place)) = &sweep.before_first_work else { return Ok(()) };
        let claims = [
            (
                Some(Rule::ModuleLoading),
                before_first_work,
                Cause::Module,
                before_first_work.causes[Cause::Module],
            ),
            (None, before_first_work, Cause::Module, before_first_work.before_load_ns),
            (
                Some(Rule::ExtraContexts),
                before_first_work,
                Cause::Context,
                before_first_work.extra_context_ns,
            ),
            (Some(Rule::ExtraContexts), tail, Cause::Context, tail.extra_context_ns),
        ];
        for (rule, gap, cause, ns) in claims {
            let (start_ns, subject) = (gap.focus(cause).from_ns, gap.call(cause).map(Subject::Call));
            let piece =
                Piece { start_ns, observed_ns: ns as f64, saving_ns: ns as f64, is_steady: false, subject };
            let claim = rule.map_or(&mut self.idle.before_loads, |rule| &mut self.claims[rule]);
            claim.add_at(piece, || {
                Ok(if cause == Cause::Module { place.clone() } else { Default::default() })
            })?;
        }
        Ok(())
    }

    /// The estimates that need the totals of the timeline.
    fn apply_totals(&mut self, sweep: &Sweep) {
        let claims = &mut self.claims;
        let is_named_compiling = self.idle.before_loads.place().is_named_like(&["compil", "nvrtc", "jit"]);
        if self.idle.before_loads.count >= LEAST_REPEATS || is_named_compiling {
            let count = claims[Rule::ModuleLoading].count;
            claims[Rule::ModuleLoading].absorb(&mut self.idle.before_loads, 1.0, 0.0);
            claims[Rule::ModuleLoading].count = count;
        }
        // Outside a loop, the copies must also pay for the pinning.
        let pageable = &mut claims[Rule::PageableCopies];
        let pinning_ns = self.busy.pipeline.largest_pageable_bytes as f64 * PINNING_NS_PER_BYTE;
        pageable.saving_ns = (pageable.saving_ns - pinning_ns).max(pageable.steady_ns);

        let shares = self.busy.pipeline.shares(self.busy.compute_ns);
        let exposed_ns = claims[Rule::CopyOverlap].saving_ns;
        claims[Rule::RepeatedCopies] = claims[Rule::CopyOverlap].clone();
        claims[Rule::RepeatedCopies].set_saving(exposed_ns * shares.repeated);
        claims[Rule::CopyOverlap].set_saving(exposed_ns * shares.overlap);

        let communication = &mut claims[Rule::ExposedCommunication];
        communication.set_saving(communication.saving_ns.min(self.busy.bare_compute_ns as f64));
        // Without the kinds of the streams, events may be what orders them.
        if !self.streams.are_kinds_known() && sweep.names.any(|name| name.ends_with("StreamWaitEvent")) {
            claims[Rule::DefaultStream].set_saving(0.0);
        }
    }

    /// The least share of the whole run that a rule must save. `None` if it has happened too seldom.
    fn least_run_share(&self, rule: Rule) -> Option<f64> {
        let claim = &self.claims[rule];
        let is_habit = claim.count >= LEAST_REPEATS;
        match rule {
            Rule::LaunchBound | Rule::SmallCopies => (claim.count >= LEAST_LATE_LAUNCHES).then_some(0.0),
            Rule::FrequentWaits => (self.idle.waits >= LEAST_REPEATS).then_some(0.0),
            Rule::AllocationInLoop => is_habit.then_some(0.0),
            Rule::ModuleLoading if claim.steady_ns * 2.0 < claim.saving_ns => {
                Some(LEAST_START_UP_LOADING_SHARE)
            }
            Rule::HostWork | Rule::ExtraContexts if !is_habit => Some(LEAST_ONE_OFF_SHARE),
            _ => Some(0.0),
        }
    }

    /// `None` if no operation had times.
    pub fn finish(mut self, sweep: &mut Sweep, steps: Option<&Loop>) -> Result<Option<Outcome>> {
        let (Some(start_ns), Some(tail)) = (self.first_start_ns, sweep.tail()?) else { return Ok(None) };
        self.note_waiting(&tail);
        // The program cannot end before its last work does.
        if self.stretch.blocked_ns == 0 {
            self.stretch.held_up_ns = i64::MAX;
        }
        self.settle(0, tail.start_ns);
        let span_ns = self.busy.busy_ns + self.idle_ns;
        let is_whole = !self.view.filter.limits_time() && !sweep.has_windows();
        if is_whole {
            self.claim_ends(sweep, &tail)?;
        }
        if !sweep.host.has_waited || self.busy.busy_ns as f64 >= span_ns as f64 * LEAST_BOUND_SHARE {
            ON_GPU.iter().for_each(|&rule| self.claims[rule].accept_doubtful());
        }
        self.apply_totals(sweep);
        let candidate = |rule: Rule| {
            let claim = &self.claims[rule];
            let least_run_share = self.least_run_share(rule).filter(|_| claim.saving_ns > 0.0)?;
            let finding = words::finding(&self, rule, &sweep.names, span_ns);
            Some(Candidate {
                finding,
                saving_ns: claim.saving_ns,
                steady_share: claim.steady_ns / claim.saving_ns,
                least_run_share,
            })
        };
        Ok(Some(Outcome {
            rank: self.timeline.part.process.rank,
            device: self.timeline.device,
            period_ns: (start_ns, tail.start_ns),
            span_ns,
            tail_ns: tail.extra_context_ns,
            is_whole,
            steady: steps.and_then(|found| {
                Some((found.durations.total.total_ns()?, found.steps - found.warm_up_steps))
            }),
            operations: self.idle.operations,
            busy_ns: self.busy.busy_ns,
            compute_ns: self.busy.compute_ns,
            host_ns: self.host_ns,
            work_after_waits: (self.idle.after_waits.saving_ns, self.idle.after_waits.place()),
            collectives: self.busy.collectives,
            communicating_ns: self.busy.exposed_communication_ns + self.mpi_ns,
            candidates: Rule::ALL.into_iter().filter_map(candidate).collect(),
        }))
    }
}
