//! The analyses that need the host's calls beside the GPU's work: idle time, steps and findings.

use std::collections::VecDeque;
use std::thread;

use gpuscope_model::Text;
use gpuscope_model::events::Call;
use gpuscope_model::measures::Metric;
use gpuscope_store::Result;

use crate::counters::faults;
use crate::devices::{self, DeviceRow, Usage, Use};
use crate::findings::ledger::Ledger;
use crate::findings::{Finding, job};
use crate::idle::host::BACK_TO_BACK_NS;
use crate::idle::{Cause, Causes, GapRow, IdleRow};
use crate::lane::{self, Class, Depth, Operation};
use crate::steps::{Loop, Phase, Step};
use crate::sweep::{Explained, Sweep, Visitor};
use crate::{Filter, Lane, View};

/// What the host did before a lane's first operation.
#[derive(Clone, Copy)]
pub struct LeadIn {
    pub first_work_ns: i64,
    pub causes: Causes,
}

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    /// The share of the lanes' spans in which they were idle for causes that the recording does not show.
    pub unexplained_pct: f64,
    /// The shares in which they were idle at all, with the largest cause, and in which they only communicated.
    pub idle_pct: f64,
    pub main_cause: Option<Cause>,
    pub communicating_pct: f64,
    /// Whether it rests on hardware counters alone, with no timeline.
    pub is_of_counters: bool,
}

pub struct Survey<'a> {
    /// `None` if no work has times or counters.
    pub verdict: Option<Verdict>,
    /// Those of [`devices::devices`], but work without times may be missing from the counts.
    pub devices: Vec<DeviceRow<'a>>,
    pub idle: Vec<IdleRow>,
    pub longest_gaps: Vec<GapRow<'a>>,
    pub loops: Vec<(Lane<'a>, Loop)>,
    /// Of the lane that starts first. `None` if that part was not recorded or is filtered out.
    pub lead_in: Option<LeadIn>,
}

/// The idle time of all lanes.
#[derive(Default)]
struct IdleTotals<'a> {
    /// By phase, and last that of lanes without steps.
    causes: [Causes; 4],
    gaps: [u64; Cause::ALL.len()],
    longest: Vec<GapRow<'a>>,
    unexplained_ns: f64,
}

impl IdleTotals<'_> {
    fn rows(&self, has_steps: bool) -> Vec<IdleRow> {
        let total_ns = |cause| self.causes.iter().map(|causes| causes[cause]).fold(0, i64::saturating_add);
        let all_ns: f64 = Cause::ALL.iter().map(|&cause| total_ns(cause) as f64).sum();
        let row = |cause: Cause| IdleRow {
            cause,
            total_ns: total_ns(cause),
            percent: total_ns(cause) as f64 * 100.0 / all_ns,
            by_phase_ns: has_steps.then(|| [0, 1, 2].map(|phase| self.causes[phase][cause])),
            gaps: self.gaps[cause as usize],
        };
        let mut rows: Vec<IdleRow> = Cause::ALL.into_iter().map(row).filter(|row| row.total_ns > 0).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
        rows
    }
}

struct Surveyor<'t, 'a> {
    filter: &'a Filter,
    lane: Lane<'a>,
    ledger: Ledger<'a>,
    steps: Loop,
    usage: Usage,
    causes: [Causes; 4],
    totals: &'t mut IdleTotals<'a>,
    kept_gaps: usize,
}

fn passes(filter: &Filter, gap: &GapRow) -> bool {
    let mut names =
        [&gap.place.range, &gap.place.operator, &gap.call].into_iter().flatten().map(Text::as_ref);
    filter.keeps_name(gap.causes.largest().as_str()) || names.any(|name| filter.keeps_name(name))
}

impl Visitor for Surveyor<'_, '_> {
    #[inline]
    fn gap(&mut self, explained: &mut Explained, next: &Operation) -> Result<()> {
        self.ledger.add_gap(explained, next)?;
        let (totals, duration_ns) = (&mut *self.totals, explained.gap.duration_ns());
        self.usage.idle_ns += duration_ns;
        self.causes[explained.phase.map_or(3, |phase| phase as usize)].add_gap(&explained.gap.causes);
        totals.gaps[explained.largest as usize] += 1;
        let causes = &explained.gap.causes;
        totals.unexplained_ns +=
            (causes[Cause::Queued] + causes[Cause::Unknown] - BACK_TO_BACK_NS).max(0) as f64;
        let longest = &mut totals.longest;
        if longest.len() < self.kept_gaps || longest.last().is_some_and(|last| last.duration_ns < duration_ns)
        {
            let row = explained.row(self.lane)?;
            if passes(self.filter, &row) {
                longest.insert(longest.partition_point(|known| known.duration_ns >= duration_ns), row);
                longest.truncate(self.kept_gaps);
            }
        }
        Ok(())
    }

    #[inline]
    fn operation(&mut self, operation: &Operation, phase: Option<Phase>) {
        self.ledger.add_operation(operation, phase);
        let used_for = match operation.class {
            Class::Compute => Use::Compute,
            Class::Communication => Use::Communication,
            _ => Use::Transfer,
        };
        self.usage.operations += 1;
        self.usage.add(operation.start_ns, operation.end_ns, used_for);
    }

    #[inline]
    fn step(&mut self, step: Step) {
        self.steps.add(step);
    }
}

/// The lanes that pass the filter, each with all the GPUs that its process gave work.
fn lanes<'a>(view: &View<'a>) -> Result<Vec<(Lane<'a>, Vec<u32>)>> {
    let all = lane::lanes(view)?;
    let with_devices = all.chunk_by(|a, b| a.part.id == b.part.id).flat_map(|of_process| {
        let devices: Vec<u32> = of_process.iter().map(|lane| lane.device).collect();
        of_process.iter().map(move |&lane| (lane, devices.clone()))
    });
    Ok(with_devices.filter(|(lane, _)| view.filter.keeps_device(Some(lane.device))).collect())
}

/// Goes through every lane once. It keeps so many of the longest gaps.
pub fn survey<'a>(view: &'a View, kept_gaps: usize) -> Result<Survey<'a>> {
    thread::scope(|scope| survey_with(view, kept_gaps, scope))
}

fn survey_with<'a: 's, 's>(
    view: &'a View,
    kept_gaps: usize,
    scope: &'s thread::Scope<'s, '_>,
) -> Result<Survey<'a>> {
    let (mut totals, mut outcomes, mut loops) = (IdleTotals::default(), Vec::new(), Vec::new());
    let (mut lead_in, mut device_rows) = (None::<LeadIn>, Vec::new());
    for (lane, devices) in lanes(view)? {
        let mut sweep = Sweep::new(view, lane, &devices, Depth::Everything, Some(scope))?;
        let ledger = Ledger::new(view, lane, devices.len() == 1)?;
        let mut surveyor = Surveyor {
            filter: &view.filter,
            lane,
            ledger,
            steps: Loop::default(),
            usage: Usage::default(),
            causes: Default::default(),
            totals: &mut totals,
            kept_gaps,
        };
        while sweep.advance(&mut surveyor)? {}
        let Surveyor { ledger, steps, usage, causes, .. } = surveyor;
        totals.causes.iter_mut().zip(&causes).for_each(|(all, own)| *all += own);
        device_rows.push(usage.into_row(lane)?);
        let steps = sweep
            .stepper
            .as_ref()
            .map(|found| Loop { operations_per_step: found.operations_per_step(), ..steps });
        outcomes.extend(ledger.finish(&mut sweep, steps.as_ref())?);
        loops.extend(steps.map(|steps| (lane, steps)));
        if let Some((gap, _)) =
            sweep.lead_in.as_ref().filter(|_| !view.filter.limits_time() && !sweep.has_windows())
            && lead_in.is_none_or(|known| gap.end_ns < known.first_work_ns)
        {
            lead_in = Some(LeadIn { first_work_ns: gap.end_ns, causes: gap.causes });
        }
    }
    let spans_ns: f64 = outcomes.iter().map(|outcome| outcome.span_ns as f64).sum();
    // A profile whose counters were refused has kernels and no calls, so that its idle time says nothing.
    if view.parts().all(|part| part.row_count::<Metric>() > 0 && part.row_count::<Call>() == 0) {
        (totals, outcomes, loops) = Default::default();
    }
    let unexplained_pct = totals.unexplained_ns * 100.0 / spans_ns.max(1.0);
    let share_pct = |ns: f64| ns * 100.0 / spans_ns.max(1.0);
    let idle_pct = share_pct(outcomes.iter().map(|outcome| (outcome.span_ns - outcome.busy_ns) as f64).sum());
    let communicating_pct = share_pct(outcomes.iter().map(|outcome| outcome.communicating_ns as f64).sum());
    let main_cause = totals.rows(false).first().map(|row| row.cause);
    let mut verdict = if outcomes.is_empty() {
        None
    } else {
        let mut findings = job::findings(view, outcomes)?;
        findings.retain(|finding| view.filter.keeps_name(finding.rule.as_str()));
        Some(Verdict {
            findings,
            unexplained_pct,
            idle_pct,
            main_cause,
            communicating_pct,
            is_of_counters: false,
        })
    };
    if let Some(of_kernels) = faults::findings(view)? {
        let all = &mut verdict.get_or_insert(Verdict { is_of_counters: true, ..Verdict::default() }).findings;
        // A timeline shows a small grid too.
        let told: Vec<_> = all.iter().map(|finding| (finding.rule, finding.name.clone())).collect();
        all.extend(
            of_kernels.into_iter().filter(|finding| !told.contains(&(finding.rule, finding.name.clone()))),
        );
        all.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
    }
    let mut idle = totals.rows(!loops.is_empty());
    idle.retain(|row| view.filter.keeps_name(row.cause.as_str()));
    // A lane may have only work without times, or none that passes the filter.
    if device_rows.iter().any(|row| row.times.is_none()) {
        device_rows = devices::devices(view)?;
    }
    Ok(Survey { verdict, devices: device_rows, idle, longest_gaps: totals.longest, loops, lead_in })
}

/// Collects the rows of a table from a sweep.
trait Collector<'a>: Visitor {
    type Row;

    fn new(view: &'a View, lane: Lane<'a>) -> Self;
    fn rows(&mut self) -> &mut VecDeque<Self::Row>;
}

/// The rows of one lane after another, as they are found.
fn stream<'a, Rows: Collector<'a>>(view: &'a View) -> Result<impl Iterator<Item = Result<Rows::Row>>> {
    let (mut lanes, mut current) = (lanes(view)?.into_iter(), None::<(Option<Sweep>, Rows)>);
    let mut next_row = move || loop {
        if let Some((sweep, collector)) = &mut current {
            if let Some(row) = collector.rows().pop_front() {
                return Ok(Some(row));
            }
            if let Some(unfinished) = sweep {
                if !unfinished.advance(collector)? {
                    *sweep = None;
                }
                continue;
            }
        }
        let Some((lane, devices)) = lanes.next() else { return Ok(None) };
        current =
            Some((Some(Sweep::new(view, lane, &devices, Depth::Launches, None)?), Rows::new(view, lane)));
    };
    Ok(std::iter::from_fn(move || next_row().transpose()))
}

struct Gaps<'a>(&'a Filter, Lane<'a>, VecDeque<GapRow<'a>>);

impl Visitor for Gaps<'_> {
    fn gap(&mut self, explained: &mut Explained, _: &Operation) -> Result<()> {
        self.2.extend(Some(explained.row(self.1)?).filter(|row| passes(self.0, row)));
        Ok(())
    }
}

impl<'a> Collector<'a> for Gaps<'a> {
    type Row = GapRow<'a>;

    fn new(view: &'a View, lane: Lane<'a>) -> Self {
        Self(&view.filter, lane, VecDeque::new())
    }

    fn rows(&mut self) -> &mut VecDeque<Self::Row> {
        &mut self.2
    }
}

struct Steps<'a>(Lane<'a>, VecDeque<(Lane<'a>, Step)>);

impl Visitor for Steps<'_> {
    fn step(&mut self, step: Step) {
        self.1.push_back((self.0, step));
    }
}

impl<'a> Collector<'a> for Steps<'a> {
    type Row = (Lane<'a>, Step);

    fn new(_: &'a View, lane: Lane<'a>) -> Self {
        Self(lane, VecDeque::new())
    }

    fn rows(&mut self) -> &mut VecDeque<Self::Row> {
        &mut self.1
    }
}

pub fn gaps<'a>(view: &'a View) -> Result<impl Iterator<Item = Result<GapRow<'a>>>> {
    stream::<Gaps>(view)
}

pub fn steps<'a>(view: &'a View) -> Result<impl Iterator<Item = Result<(Lane<'a>, Step)>>> {
    stream::<Steps>(view)
}
