//! Claims on the time in which the GPU was idle. Each part of a gap goes to one rule, or to none.

use gpuscope_store::Result;

use super::Rule;
use super::claim::{Claim, Claims, Piece, Subject};
use super::copies;
use crate::gpu_timeline::{Class, LEAST_SHAPED_KERNEL_NS, Operation};
use crate::idle::calls::{CallName, Purpose};
use crate::idle::host::BACK_TO_BACK_NS;
use crate::idle::{Cause, Causes, Place};
use crate::steps::Phase;
use crate::sweep::Explained;

/// What tracing adds to a migration, and at most to a launch call, of which it is about a third.
pub const MOST_TRACING_COST_NS: i64 = 3_000;
/// Without a tracer, a graph's launch call takes about this long. Tracing its nodes adds a microsecond or two for each.
const GRAPH_LAUNCH_NS: i64 = 10_000;
/// A call takes up to this long to notice that the GPU is done. Beyond it, it waits for something else.
const LONGEST_WAKING_NS: i64 = 100_000;
/// A launched operation that takes longer to start waits for something other than the GPU's scheduler.
const LONGEST_SCHEDULING_NS: i64 = 50_000;
/// The driver queues about this many launches, so the host can get no further ahead.
const QUEUE_OPERATIONS: u64 = 1024;
/// What happens this often is a habit of the program.
pub const LEAST_REPEATS: u64 = 3;

/// How far ahead of the GPU the host would be, had it not waited.
struct Lead {
    left_ns: i64,
    rule: Rule,
    call: CallName,
    place: Place,
    until_operation: u64,
}

#[derive(Default)]
pub struct IdleTime {
    lead: Option<Lead>,
    pub operations: u64,
    pub waits: u64,
    /// When the last of them began. One wait can come before many gaps, as in a graph.
    last_wait_ns: Option<i64>,
    pub frees: u64,
    /// The host's time just before loading modules at start-up, which is compiling if it happens again and again.
    pub before_loads: Claim,
    /// The host's own work that removing waits would hide.
    pub after_waits: Claim,
    pub first_context: Option<u32>,
    /// Whether the process has no other GPU for which it could need a context.
    has_one_gpu: bool,
}

/// The parts of a gap that nobody has claimed yet.
struct Unclaimed<'g, 's, 'a> {
    explained: &'g mut Explained<'s, 'a>,
    causes: Causes,
    tracing_ns: i64,
}

impl Unclaimed<'_, '_, '_> {
    #[inline]
    fn take(&mut self, cause: Cause, most_ns: i64) -> i64 {
        let taken_ns = self.causes[cause].min(most_ns).max(0);
        self.causes[cause] -= taken_ns;
        taken_ns
    }

    #[inline]
    fn take_all(&mut self, causes: &[Cause]) -> i64 {
        causes.iter().map(|&cause| self.take(cause, i64::MAX)).sum()
    }

    /// The wait of a small operation for its turn on the GPU, beyond what any operation takes.
    #[inline]
    fn take_scheduling(&mut self) -> i64 {
        let queued_ns = self.causes[Cause::Queued];
        self.take(
            Cause::Queued,
            if queued_ns <= LONGEST_SCHEDULING_NS { queued_ns - BACK_TO_BACK_NS } else { 0 },
        )
    }

    #[inline]
    fn piece(&self, observed_ns: i64, saving_ns: i64, subject: Option<Subject>) -> Piece {
        Piece {
            start_ns: self.explained.gap.start_ns,
            observed_ns: observed_ns as f64,
            saving_ns: saving_ns as f64,
            is_steady: self.explained.phase == Some(Phase::Steady),
            subject,
        }
    }

    #[inline]
    fn give(
        &mut self,
        claim: &mut Claim,
        observed_ns: i64,
        saving_ns: i64,
        subject: Option<Subject>,
    ) -> Result<()> {
        claim.add_at(self.piece(observed_ns, saving_ns, subject), || self.explained.place().cloned())
    }

    #[inline]
    fn give_call(&mut self, claim: &mut Claim, cause: Cause, taken_ns: i64) -> Result<()> {
        let call = self.explained.gap.call(cause).map(Subject::Call);
        self.give(claim, taken_ns, taken_ns, call)
    }
}

fn copy_subject(copy: &Operation) -> Option<Subject> {
    Some(Subject::Copy(copy.class, copy.host_bytes()?))
}

impl IdleTime {
    pub fn new(has_one_gpu: bool) -> Self {
        Self { has_one_gpu, ..Self::default() }
    }

    fn claim_loading(
        &mut self,
        gap: &mut Unclaimed,
        sides: [&Operation; 2],
        claims: &mut Claims,
    ) -> Result<()> {
        let [previous, next] = sides;
        let is_elsewhere = next.context != 0 && self.first_context.is_some_and(|first| first != next.context);
        let most_ns = if self.has_one_gpu { i64::MAX } else { gap.explained.gap.extra_context_ns };
        let mut context_ns = gap.take(Cause::Context, most_ns);
        if is_elsewhere {
            // Each context loads the kernels again.
            context_ns += gap.take_all(&[Cause::Module]);
        }
        if previous.context != next.context && previous.context != 0 && next.context != 0 {
            context_ns += gap.take(Cause::Queued, gap.causes[Cause::Queued] - BACK_TO_BACK_NS);
        }
        gap.give_call(&mut claims[Rule::ExtraContexts], Cause::Context, context_ns)?;

        let module_ns = gap.take_all(&[Cause::Module]);
        gap.give_call(&mut claims[Rule::ModuleLoading], Cause::Module, module_ns)?;
        let compiling_ns = gap.take(Cause::Host, gap.explained.gap.before_load_ns);
        let is_steady = gap.explained.phase == Some(Phase::Steady);
        let claim = if is_steady { &mut claims[Rule::ModuleLoading] } else { &mut self.before_loads };
        gap.give_call(claim, Cause::Module, compiling_ns)
    }

    fn claim_copying(gap: &mut Unclaimed, sides: [&Operation; 2], claims: &mut Claims) -> Result<()> {
        let [previous, next] = sides;
        let earlier_ns = gap.explained.gap.earlier_copy_ns;
        for (copy, most_ns) in [(previous, earlier_ns), (next, gap.causes[Cause::Copy] - earlier_ns)] {
            if copies::is_large(copy) && copy.is_pageable {
                // The driver copies it through a buffer of its own.
                let staging_ns = gap.take(Cause::Copy, most_ns);
                let piece = gap.piece(0, staging_ns, copy_subject(copy));
                claims[Rule::PageableCopies].add_more_at(piece, || gap.explained.place().cloned())?;
            }
        }
        let is_run = copies::is_small(previous) && copies::is_small(next);
        let taken_ns = match (is_run, sides.map(|side| copies::is_small(side) && side.class == Class::Upload))
        {
            (true, _) => {
                gap.take_all(&[Cause::Copy, Cause::LateLaunch])
                    + gap.take(Cause::Wait, LONGEST_WAKING_NS)
                    + gap.take(Cause::Queued, LONGEST_SCHEDULING_NS)
            }
            (_, [_, true]) => gap.take_all(&[Cause::Copy, Cause::LateLaunch]),
            (_, [true, _]) => gap.take(Cause::Copy, earlier_ns),
            _ => return Ok(()),
        };
        let tracing_ns = if copies::is_small(next) { gap.tracing_ns } else { 0 };
        let piece = gap.piece(taken_ns, taken_ns - tracing_ns, None);
        claims[Rule::SmallCopies].add_more_at(piece, || gap.explained.place().cloned())
    }

    /// Notes a wait that kept the host from getting `lead_ns` ahead, and claims the time until its call returned.
    fn claim_waking(
        &mut self,
        gap: &mut Unclaimed,
        sides: [&Operation; 2],
        lead_ns: i64,
        claims: &mut Claims,
    ) -> Result<()> {
        let Some(call) = gap.explained.gap.blocker else { return Ok(()) };
        let (rule, count) = match call.purpose {
            Purpose::Free => (Rule::AllocationInLoop, self.frees),
            _ => {
                self.waits += u64::from(self.last_wait_ns.replace(call.start_ns) != Some(call.start_ns));
                (Rule::FrequentWaits, self.waits)
            }
        };
        if gap.explained.phase != Some(Phase::Steady) && count < LEAST_REPEATS {
            return Ok(());
        }
        let place = gap.explained.place_of(&call)?;
        let mut waking_ns = gap.take(Cause::Wait, LONGEST_WAKING_NS);
        if sides.iter().any(|side| copies::is_small(side) && side.class == Class::Download) {
            waking_ns += gap.take(Cause::Copy, LONGEST_WAKING_NS);
        }
        let piece = gap.piece(waking_ns, waking_ns, Some(Subject::Call(call.name)));
        claims[rule].add_at(piece, || Ok(place.clone()))?;
        let left_ns = self
            .lead
            .as_ref()
            .filter(|lead| self.operations <= lead.until_operation)
            .map(|lead| lead.left_ns);
        if left_ns.is_none_or(|left_ns| lead_ns >= left_ns) {
            let until_operation = self.operations + QUEUE_OPERATIONS;
            self.lead = Some(Lead { left_ns: lead_ns, rule, call: call.name, place, until_operation });
        }
        Ok(())
    }

    /// Had the host been ahead, the GPU would not have felt its next delays.
    #[inline]
    fn claim_by_lead(&mut self, gap: &mut Unclaimed, claims: &mut Claims) -> Result<()> {
        self.lead.take_if(|lead| lead.left_ns <= 0 || self.operations > lead.until_operation);
        let Some(lead) = &mut self.lead else { return Ok(()) };
        let late_ns = gap.take(Cause::LateLaunch, lead.left_ns);
        let host_ns = gap.take(Cause::Host, lead.left_ns - late_ns);
        lead.left_ns -= late_ns + host_ns;
        let saving_ns = late_ns + host_ns - gap.tracing_ns.min(late_ns);
        let piece = gap.piece(late_ns + host_ns, saving_ns, Some(Subject::Call(lead.call)));
        claims[lead.rule].add_more_at(piece, || Ok(lead.place.clone()))?;
        gap.give(&mut self.after_waits, host_ns, host_ns, None)
    }

    /// `sides` are the operations before and after. `lead_ns` is the host's waiting that no other rule has used.
    #[inline]
    pub fn claim(
        &mut self,
        explained: &mut Explained,
        sides: [&Operation; 2],
        lead_ns: i64,
        claims: &mut Claims,
    ) -> Result<()> {
        let ([previous, next], phase, facts) = (sides, explained.phase, explained.gap);
        let mut tracing_ns = MOST_TRACING_COST_NS.min(facts.launch_call_ns / 3);
        if next.is_in_graph {
            tracing_ns = tracing_ns.max(facts.launch_call_ns - GRAPH_LAUNCH_NS);
        }
        let gap = &mut Unclaimed { causes: facts.causes, tracing_ns, explained };
        if facts.causes[Cause::Context] + facts.causes[Cause::Module] > 0 || previous.context != next.context
        {
            self.claim_loading(gap, sides, claims)?;
        }
        if facts.causes[Cause::Mpi] > 0 {
            let mpi_ns = gap.take_all(&[Cause::Mpi]);
            gap.give_call(&mut claims[Rule::ExposedCommunication], Cause::Mpi, mpi_ns)?;
        }
        self.frees += u64::from(facts.has_free);
        // Until something has been freed, the program may only be setting up. Beside a loop, that takes a habit of it.
        let least_frees = match phase {
            Some(Phase::Steady) => 0,
            Some(_) => LEAST_REPEATS,
            None => 1,
        };
        if facts.causes[Cause::Allocation] > 0 && self.frees >= least_frees {
            let allocation_ns = gap.take_all(&[Cause::Allocation]);
            gap.give_call(&mut claims[Rule::AllocationInLoop], Cause::Allocation, allocation_ns)?;
        }
        let is_beside_host_copy =
            sides.iter().any(|side| matches!(side.class, Class::Upload | Class::Download));
        if is_beside_host_copy {
            Self::claim_copying(gap, sides, claims)?;
        }
        self.claim_waking(gap, sides, lead_ns, claims)?;
        self.claim_by_lead(gap, claims)?;
        // Older traces show a graph only by the launch that its nodes share.
        let is_in_graph = next.is_in_graph || next.launch.is_some() && next.launch == previous.launch;
        if facts.blocker.is_none() && !is_beside_host_copy && !is_in_graph {
            let is_short = next.duration_ns() < LEAST_SHAPED_KERNEL_NS;
            let late_ns = gap.take_all(&[Cause::LateLaunch, Cause::Copy]);
            let idle_ns = late_ns + if is_short { gap.take_scheduling() } else { 0 };
            let kernel = next.is_kernel().then_some(Subject::Kernel(next.code, None));
            gap.give(&mut claims[Rule::LaunchBound], idle_ns, idle_ns - tracing_ns.min(late_ns), kernel)?;
        }
        if phase.is_none_or(|phase| phase == Phase::Steady) {
            let host_ns = gap.take_all(&[Cause::Host]);
            gap.give(&mut claims[Rule::HostWork], host_ns, host_ns, None)?;
        }
        Ok(())
    }
}
