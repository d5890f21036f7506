//! The analyses that need the host's calls beside the GPU's work: idle time, steps and findings.

mod process;
mod rows;

use std::cmp::Reverse;

use gpuscope_model::events::Call;
use gpuscope_model::measures::Metric;
use gpuscope_store::Result;
use serde::{Deserialize, Serialize};

use self::process::IdleTotals;
pub(crate) use self::process::Lanes;
pub use self::process::SUMMARISED_GAPS;
pub use self::rows::{gaps, steps};
use crate::counters::faults;
use crate::devices::{self, DeviceRow};
use crate::findings::{Finding, job};
use crate::idle::{Cause, Causes, GapRow, IdleRow};
use crate::steps::Loop;
use crate::{Lane, View};

/// What the host did before a lane's first operation.
#[derive(Clone, Copy, Serialize, Deserialize)]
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

/// It keeps so many of the longest gaps.
pub fn survey<'a>(view: &'a View, kept_gaps: usize) -> Result<Survey<'a>> {
    let (mut totals, mut outcomes, mut loops) = (IdleTotals::default(), Vec::new(), Vec::new());
    let (mut lead_in, mut device_rows, mut longest_gaps) = (None::<LeadIn>, Vec::new(), Vec::<GapRow>::new());
    for part in view.parts().filter(|part| crate::job::has_gpu_work(part)) {
        let saved = (kept_gaps <= SUMMARISED_GAPS).then(|| view.saved::<Lanes>(part)).flatten();
        for found in saved.map_or_else(|| Lanes::survey(view, part, kept_gaps), Ok)?.0 {
            let lane = Lane { part, device: found.device };
            totals.merge(&found.idle);
            device_rows.push(DeviceRow::of(lane, found.operations, found.times)?);
            outcomes.extend(found.outcome.map(|outcome| (lane, outcome)));
            loops.extend(found.steps.map(|steps| (lane, steps)));
            lead_in = lead_in.into_iter().chain(found.lead_in).min_by_key(|lead_in| lead_in.first_work_ns);
            longest_gaps.extend(found.longest_gaps.into_iter().map(|gap| GapRow { lane, gap }));
            longest_gaps.sort_by_key(|row| Reverse(row.gap.duration_ns));
            longest_gaps.truncate(kept_gaps);
        }
    }
    let spans_ns: f64 = outcomes.iter().map(|(_, outcome)| outcome.span_ns as f64).sum();
    // A profile whose counters were refused has kernels and no calls, so that its idle time says nothing.
    if view.parts().all(|part| part.row_count::<Metric>() > 0 && part.row_count::<Call>() == 0) {
        (totals, outcomes, loops, longest_gaps) = Default::default();
    }
    let unexplained_pct = totals.unexplained_ns * 100.0 / spans_ns.max(1.0);
    let share_pct = |ns: f64| ns * 100.0 / spans_ns.max(1.0);
    let idle_pct =
        share_pct(outcomes.iter().map(|(_, outcome)| (outcome.span_ns - outcome.busy_ns) as f64).sum());
    let communicating_pct =
        share_pct(outcomes.iter().map(|(_, outcome)| outcome.communicating_ns as f64).sum());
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
        all.sort_by_key(|finding| Reverse(finding.saving_ns));
    }
    let mut idle = totals.rows(!loops.is_empty());
    idle.retain(|row| view.filter.keeps_name(row.cause.as_str()));
    // A lane may have only work without times, or none that passes the filter.
    if device_rows.iter().any(|row| row.times.is_none()) {
        device_rows = devices::devices(view)?;
    }
    Ok(Survey { verdict, devices: device_rows, idle, longest_gaps, loops, lead_in })
}
