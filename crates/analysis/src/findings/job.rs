//! From what each timeline could save to what the job would: timelines that run side by side end with the slowest.

use std::cmp::Reverse;

use gpuscope_store::Result;
use serde::{Deserialize, Serialize};

use super::busy_time::ON_GPU;
use super::{Finding, LEAST_SHARE, Rule, sharing, words};
use crate::idle::Place;
use crate::{GpuTimeline, View};

/// A timeline with less than this share of the work of the busiest does not set the pace, however long it lives.
const LEAST_WORKING_SHARE: f64 = 0.05;

/// Less is not worth telling, unless the whole run is that short too.
const LEAST_SAVING_NS: i64 = 1_000_000;

/// A finding as one timeline sees it.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub finding: Finding,
    pub saving_ns: f64,
    pub steady_share: f64,
    /// The share of the whole run that it must save at least, whatever the span.
    pub least_run_share: f64,
}

/// What one timeline came to.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub rank: u32,
    pub device: u32,
    /// From its first operation to the end of its last.
    pub period_ns: (i64, i64),
    pub span_ns: i64,
    /// What extra contexts cost after the last operation.
    pub tail_ns: i64,
    /// No window or filter has cut it.
    pub is_whole: bool,
    /// The time and the count of its steady steps.
    pub steady: Option<(i64, u64)>,
    pub operations: u64,
    pub busy_ns: i64,
    pub compute_ns: i64,
    /// Idle while the host was away from CUDA.
    pub host_ns: i64,
    /// The host's own work that removing waits would hide, and where it is.
    pub work_after_waits: (f64, Place),
    pub collectives: u64,
    /// In collective kernels with no computing beside them, or idle in MPI.
    pub communicating_ns: i64,
    pub candidates: Vec<Candidate>,
}

impl Outcome {
    pub fn shift(&mut self, by_ns: i64) {
        let starts_ns =
            self.candidates.iter_mut().filter_map(|candidate| candidate.finding.start_ns.as_mut());
        starts_ns
            .chain([&mut self.period_ns.0, &mut self.period_ns.1])
            .for_each(|ns| *ns = ns.saturating_add(by_ns));
    }

    /// The span with the start-up before it.
    fn run_ns(&self) -> i64 {
        if self.is_whole { self.period_ns.0.max(0) + self.span_ns + self.tail_ns } else { self.span_ns }
    }

    pub fn candidate(&self, rule: Rule) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.finding.rule == rule)
    }

    fn saving_ns(&self, rule: Rule) -> f64 {
        self.candidate(rule).map_or(0.0, |candidate| candidate.saving_ns)
    }

    /// The candidate with the job's saving, if that is worth telling.
    fn worthwhile(&self, candidate: &Candidate, saving_ns: f64) -> Option<Finding> {
        let steady_ns = saving_ns * candidate.steady_share;
        let is_large = saving_ns >= self.span_ns as f64 * LEAST_SHARE
            || self
                .steady
                .is_some_and(|(all_ns, _)| steady_ns >= all_ns as f64 * LEAST_SHARE && steady_ns > 0.0);
        (is_large && saving_ns >= (candidate.least_run_share * self.run_ns() as f64).max(1.0)).then(|| {
            Finding {
                saving_ns: saving_ns as i64,
                step_saving_ns: self
                    .steady
                    .filter(|_| steady_ns > 0.0)
                    .map(|(_, count)| (steady_ns / count as f64) as i64),
                ..candidate.finding.clone()
            }
        })
    }
}

fn add_sharing(view: &View, timelines: &[GpuTimeline], outcomes: &mut [Outcome]) -> Result<()> {
    for (outcome, share) in outcomes.iter_mut().zip(sharing::sharing(view, timelines)?) {
        let Some(share) = share.filter(|share| share.lost_ns > 0.0) else { continue };
        // Its operations look longer than they are, by the turns of the others.
        for candidate in
            outcome.candidates.iter_mut().filter(|candidate| ON_GPU.contains(&candidate.finding.rule))
        {
            candidate.saving_ns *= 1.0 - share.lost_ns / share.wanted_ns;
        }
        let finding = words::shared_gpu(outcome, &share, timelines);
        let unclaimed_ns =
            outcome.span_ns as f64 - outcome.candidates.iter().map(|known| known.saving_ns).sum::<f64>();
        let saving_ns = share.lost_ns.min(unclaimed_ns);
        outcome.candidates.push(Candidate { finding, saving_ns, steady_share: 0.0, least_run_share: 0.0 });
    }
    Ok(())
}

/// Lanes that run side by side. Ranks always do, whatever their clocks say; other processes may follow each other.
fn groups(mut outcomes: Vec<Outcome>) -> Vec<Vec<Outcome>> {
    if outcomes.windows(2).any(|pair| pair[0].rank != pair[1].rank) {
        return vec![outcomes];
    }
    outcomes.sort_by_key(|outcome| outcome.period_ns);
    let (mut groups, mut end_ns): (Vec<Vec<Outcome>>, i64) = (Vec::new(), i64::MIN);
    for outcome in outcomes {
        let is_apart = outcome.period_ns.0 > end_ns;
        end_ns = end_ns.max(outcome.period_ns.1);
        match groups.last_mut().filter(|_| !is_apart) {
            Some(group) => group.push(outcome),
            None => groups.push(vec![outcome]),
        }
    }
    groups
}

/// Whether the timelines meet in the same collectives, so that the time in them is mostly waiting for each other.
fn are_coupled(timelines: &[Outcome]) -> bool {
    let most = timelines.iter().map(|timeline| timeline.collectives).max().unwrap_or(0);
    timelines.len() > 1
        && timelines.iter().any(|timeline| timeline.communicating_ns > 0)
        && timelines.iter().all(|timeline| timeline.collectives * 10 >= most * 9)
}

/// How much time each timeline has to spare. The one that sets the pace has none.
fn slacks_ns(timelines: &[Outcome]) -> Vec<f64> {
    let is_coupled = are_coupled(timelines);
    // Where the waiting for other ranks is not recorded, it looks like time away from CUDA.
    let spare = |timeline: &Outcome| {
        if is_coupled { timeline.communicating_ns } else { timeline.host_ns - timeline.span_ns }
    };
    let least_ns = timelines.iter().map(spare).min().unwrap_or(0);
    timelines.iter().map(|timeline| (spare(timeline) - least_ns) as f64).collect()
}

/// The timelines with much less slack than is usual, if the rest wait for them. Takes its saving from the slacks.
fn straggler(timelines: &[Outcome], slacks_ns: &mut [f64]) -> Option<Finding> {
    let mut sorted = slacks_ns.to_vec();
    sorted.sort_by(f64::total_cmp);
    let usual_ns = sorted[sorted.len() / 2];
    // The job gains until the next slowest sets the pace.
    let saving_ns =
        sorted.into_iter().find(|&slack_ns| slack_ns * 2.0 > usual_ns).filter(|_| are_coupled(timelines))?;
    let with_slack = |is_wanted: &dyn Fn(f64) -> bool| -> Vec<&Outcome> {
        timelines
            .iter()
            .zip(&*slacks_ns)
            .filter(|(_, ns)| is_wanted(**ns))
            .map(|(timeline, _)| timeline)
            .collect()
    };
    let (slowest, usual) =
        (*with_slack(&|ns| ns == 0.0).first()?, *with_slack(&|ns| ns == usual_ns).first()?);
    let finding = words::straggler(&with_slack(&|ns| ns < saving_ns), slowest, usual);
    let steady_share = slowest.steady.map_or(0.0, |(ns, _)| (ns as f64 / slowest.span_ns as f64).min(1.0));
    let found = slowest
        .worthwhile(&Candidate { finding, saving_ns, steady_share, least_run_share: 0.0 }, saving_ns)?;
    slacks_ns.iter_mut().for_each(|slack_ns| *slack_ns = (*slack_ns - saving_ns).max(0.0));
    Some(found)
}

/// The findings of timelines that run side by side, and the length of their run.
fn findings_of_group(mut timelines: Vec<Outcome>) -> (Vec<Finding>, i64) {
    let most =
        |figure: fn(&Outcome) -> f64| timelines.iter().map(figure).fold(0.0, f64::max) * LEAST_WORKING_SHARE;
    let (least_busy_ns, least_operations) =
        (most(|timeline| timeline.busy_ns as f64), most(|timeline| timeline.operations as f64));
    timelines.retain(|timeline| {
        timeline.busy_ns as f64 >= least_busy_ns || timeline.operations as f64 >= least_operations
    });
    let mut slacks_ns = slacks_ns(&timelines);
    let Some((pacer, _)) = timelines.iter().zip(&slacks_ns).find(|(_, slack_ns)| **slack_ns == 0.0) else {
        return (Vec::new(), 0);
    };
    let mut findings = Vec::from_iter(straggler(&timelines, &mut slacks_ns));
    let mut candidates: Vec<&Candidate> = pacer.candidates.iter().collect();
    candidates.sort_by(|a, b| b.saving_ns.total_cmp(&a.saving_ns));
    for candidate in candidates {
        let rule = candidate.finding.rule;
        let room = |(timeline, slack_ns): (&Outcome, &f64)| timeline.saving_ns(rule) + slack_ns;
        let saving_ns = timelines.iter().zip(&slacks_ns).map(room).fold(candidate.saving_ns, f64::min);
        let Some(mut finding) = pacer.worthwhile(candidate, saving_ns) else { continue };
        for (timeline, slack_ns) in timelines.iter().zip(&mut slacks_ns) {
            *slack_ns -= (saving_ns - timeline.saving_ns(rule)).max(0.0);
        }
        if rule != Rule::SharedGpu {
            let sufferers = timelines.iter().filter(|timeline| timeline.saving_ns(rule) * 2.0 >= saving_ns);
            finding.ranks = sufferers.map(|timeline| timeline.rank).collect();
        }
        if finding.ranks.len() > 1 && rule != Rule::SharedGpu {
            finding.evidence = format!("Rank {}: {}", pacer.rank, finding.evidence);
        }
        findings.push(finding);
    }
    (findings, timelines.iter().map(|timeline| timeline.run_ns()).max().unwrap_or(0))
}

/// Largest saving first.
pub fn findings(view: &View, outcomes: Vec<(GpuTimeline, Outcome)>) -> Result<Vec<Finding>> {
    let (timelines, mut outcomes): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
    add_sharing(view, &timelines, &mut outcomes)?;
    let commands = view.recording.commands.iter().filter(|_| outcomes.iter().all(|outcome| outcome.is_whole));
    let command_ns =
        commands.filter_map(|command| Some(command.end_ns?.saturating_sub(command.start_ns))).max();
    let (found, runs_ns): (Vec<_>, Vec<_>) = groups(outcomes).into_iter().map(findings_of_group).unzip();
    let mut all: Vec<Finding> = found.into_iter().flatten().collect();
    all.sort_by_key(|finding| (finding.rule, Reverse(finding.saving_ns)));
    all.dedup_by(|smaller, largest| {
        let is_same = smaller.rule == largest.rule;
        largest.saving_ns += if is_same { smaller.saving_ns } else { 0 };
        is_same
    });
    let run_ns = runs_ns.into_iter().chain(command_ns).max().unwrap_or(0).max(1);
    all.iter_mut().for_each(|finding| {
        finding.saving_pct = (finding.saving_ns as f64 * 100.0 / run_ns as f64).min(100.0)
    });
    all.retain(|finding| finding.saving_ns >= LEAST_SAVING_NS || finding.saving_pct >= 1.0);
    all.sort_by_key(|finding| Reverse(finding.saving_ns));
    Ok(all)
}
