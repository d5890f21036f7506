//! What to fix on the hosts. `docs/findings.md` has the method.
//!
//! The ranks of a launch end with the one that works longest. Each rule takes time off some ranks, saves as much as
//! that brings the end forward, and leaves only the rest to the rules after it.

mod balance;
mod cores;
mod small;
mod team;

use std::cmp::Reverse;

use gpuscope_model::measures::Metric;
use gpuscope_model::ranks::RankSet;
use gpuscope_model::windows::Window;
use gpuscope_model::{Text, units};
use gpuscope_store::Result;

use self::team::Team;
use super::{Assessment, Finding, LEAST_SHARE, Rule};
use crate::View;
use crate::idle::Place;
use crate::timeline_analysis::TimelineAnalysis;

/// A shorter run is mostly its start, and a smaller saving is within the noise of starting processes.
const LEAST_RUN_NS: f64 = 250e6;
const LEAST_SAVING_NS: f64 = 40e6;
const MAX_NAME_CHARS: usize = 60;
const OF_IDLE_TIME: [Rule; 5] = [
    Rule::LaunchBound,
    Rule::FrequentWaits,
    Rule::AllocationInLoop,
    Rule::ModuleLoading,
    Rule::ExtraContexts,
];

fn time(ns: f64) -> String {
    units::duration(ns as i64)
}

fn finding(
    rule: Rule,
    saving_ns: f64,
    ranks: RankSet,
    name: Option<Text>,
    evidence: String,
    advice: &str,
) -> Finding {
    Finding {
        rule,
        saving_ns: saving_ns.round() as i64,
        saving_pct: 0.0,
        step_saving_ns: None,
        evidence,
        advice: advice.to_owned(),
        ranks,
        device: None,
        place: Place::default(),
        name,
        start_ns: None,
    }
}

/// What the rules of the GPU have made of the same run.
struct GpuClaims {
    /// Of the busiest GPU. The host's faults cost nothing while it works.
    busy_ns: f64,
    all_ns: f64,
    /// The part of that in which it was idle, apart from `host_work`.
    idle_ns: f64,
    /// What `exposed_communication` has, and no later rule has been charged for.
    communication_ns: f64,
    host_work_ns: f64,
    has_straggler: bool,
}

impl GpuClaims {
    fn of(survey: &TimelineAnalysis) -> Self {
        let findings = survey.assessment.as_ref().map_or(&[][..], |assessment| &assessment.findings);
        let sum = |is_wanted: &dyn Fn(Rule) -> bool| -> f64 {
            findings.iter().filter(|found| is_wanted(found.rule)).map(|found| found.saving_ns as f64).sum()
        };
        Self {
            busy_ns: survey.devices.iter().filter_map(|row| Some(row.times?.busy_ns)).max().unwrap_or(0)
                as f64,
            all_ns: sum(&|_| true),
            idle_ns: sum(&|rule| OF_IDLE_TIME.contains(&rule)),
            communication_ns: sum(&|rule| rule == Rule::ExposedCommunication),
            host_work_ns: sum(&|rule| rule == Rule::HostWork),
            has_straggler: sum(&|rule| rule == Rule::StragglerRank) > 0.0,
        }
    }
}

/// The run that shares are of: the command's, unless only part of it was recorded.
fn run_ns(view: &View, teams: &[Team]) -> f64 {
    let is_whole = view.parts().all(|part| part.row_count::<Window>() == 0);
    let commands = view.recording.commands.iter().filter(|_| is_whole);
    let command_ns =
        commands.filter_map(|command| Some(command.end_ns?.saturating_sub(command.start_ns))).max();
    let longest_ns = teams.iter().map(|team| team.run_ns).fold(0.0, f64::max);
    command_ns.map_or_else(|| teams.iter().map(|team| team.run_ns).sum(), |ns| longest_ns.max(ns as f64))
}

/// Adds the hosts' findings to the assessment of a survey. They rest on totals, so a period has none.
pub fn add_to(survey: &mut TimelineAnalysis, view: &View) -> Result<()> {
    // Replaying kernels for their counters distorts all times on the host.
    if view.filter.limits_time() || view.parts().any(|part| part.row_count::<Metric>() > 0) {
        return Ok(());
    }
    let mut teams = team::teams(view)?;
    teams.retain(|team| team.run_ns >= LEAST_RUN_NS);
    let Some(longest) = teams.iter().max_by(|a, b| a.run_ns.total_cmp(&b.run_ns)) else { return Ok(()) };
    let (communicating_pct, run_ns) = (longest.communicating_pct(), run_ns(view, &teams));
    let (mut gpu, mut found) = (GpuClaims::of(survey), Vec::new());
    let host_work_ns = gpu.host_work_ns;
    for team in &mut teams {
        // The rules that name a cause come first, since imbalance may be only their symptom.
        found.extend(small::writes(team, &mut gpu)?);
        found.extend(balance::of_threads(team, &mut gpu)?);
        found.extend(small::messages(team, &mut gpu)?);
        found.extend(balance::of_ranks(view, team, &mut gpu)?);
        found.extend(cores::oversubscription(team, &gpu)?);
    }
    found.sort_by_key(|finding| (finding.rule, Reverse(finding.saving_ns)));
    found.dedup_by(|smaller, largest| {
        let is_same = smaller.rule == largest.rule;
        largest.saving_ns = largest.saving_ns.saturating_add(if is_same { smaller.saving_ns } else { 0 });
        is_same
    });
    found
        .iter_mut()
        .for_each(|finding| finding.saving_pct = (finding.saving_ns as f64 * 100.0 / run_ns).min(100.0));
    found.retain(|finding| finding.saving_pct >= 1.0 && view.filter.keeps_name(finding.rule.as_str()));
    let all = &mut survey
        .assessment
        .get_or_insert(Assessment { communicating_pct, ..Assessment::default() })
        .findings;
    if gpu.host_work_ns < host_work_ns {
        let kept = gpu.host_work_ns / host_work_ns;
        all.retain_mut(|finding| {
            if finding.rule == Rule::HostWork {
                (finding.saving_ns, finding.saving_pct) =
                    (gpu.host_work_ns as i64, finding.saving_pct * kept);
                finding.step_saving_ns = finding.step_saving_ns.map(|ns| (ns as f64 * kept) as i64);
            }
            finding.rule != Rule::HostWork || finding.saving_pct >= LEAST_SHARE * 100.0
        });
    }
    all.extend(found);
    all.sort_by_key(|finding| Reverse(finding.saving_ns));
    Ok(())
}
