//! Threads and ranks that wait for each other.

use gpuscope_model::api_calls::is_mpi_init_or_finalize;
use gpuscope_model::diagnostic::Diagnostic;
use gpuscope_model::host::Group;
use gpuscope_model::{Text, units};
use gpuscope_store::Result;

use super::team::{Team, Worker, largest};
use super::{GpuClaims, MAX_NAME_CHARS, cores, finding, time};
use crate::findings::{Finding, Rule};
use crate::mpi::{self, CallRow};
use crate::openmp::{self, Region};
use crate::{Filter, View, cpu};

/// If this much of the ranks' waiting is for messages, the sender is the thing to name.
const LEAST_SENDER_SHARE: f64 = 0.75;
/// Fewer samples beyond the mean are chance.
const LEAST_EXCESS_SAMPLES: f64 = 3.0;

fn has_diagnostic(worker: &Worker, code: &str) -> Result<bool> {
    Ok(worker.main.part.load::<Diagnostic>()?.iter().any(|found| &*found.code == code))
}

pub fn of_threads(team: &mut Team, gpu: &mut GpuClaims) -> Result<Option<Finding>> {
    let excess_ns = |worker: &Worker| {
        // Threads that run tasks at a barrier only look idle.
        if has_diagnostic(worker, "openmp_tasks")? {
            return Ok(0.0);
        }
        Ok(openmp::regions_of(worker.main.part)?.iter().map(Region::main_excess_ns).sum::<f64>())
    };
    let spared_ns: Vec<f64> = team.workers.iter().map(excess_ns).collect::<Result<_>>()?;
    let Some(saving_ns) = team.claim_work(&spared_ns, gpu) else { return Ok(None) };
    let worst = largest(spared_ns.iter().copied());
    let regions = openmp::regions_of(team.workers[worst].main.part)?;
    let Some(region) = regions.get(largest(regions.iter().map(Region::main_excess_ns))) else {
        return Ok(None);
    };
    let (number, most_ns) = region.busiest().unwrap_or_default();
    let evidence = format!(
        "{} ran the region{} {}, for {}. Thread {number} worked for {} of that, and the {} threads for {} on average.",
        team.subject(worst),
        region.site.label(MAX_NAME_CHARS).map_or(String::new(), |place| format!(" in {place}")),
        units::counted(region.count, "time", "times"),
        time(region.total_ns),
        time(most_ns),
        region.thread_count(),
        time(region.mean_work_ns()),
    );
    let advice = "Share the iterations out with schedule(dynamic) or schedule(guided), or collapse nested loops so \
                  that there are more of them. Move what one thread does alone out of the region.";
    let (ranks, name) = (team.sufferers(&spared_ns), region.site.function.clone());
    Ok(Some(finding(Rule::ThreadImbalance, saving_ns, ranks, name, evidence, advice)))
}

/// The functions in which a rank has more samples than the mean, most first, each with its file.
fn excess_functions(view: &View, rank: u32) -> Result<Vec<(Text, Option<Text>)>> {
    let only = view.with_filter(Filter { ranks: Some([rank].into_iter().collect()), ..Filter::default() });
    let (all, own) = (cpu::profile(view)?, cpu::profile(&only)?);
    let mut found = Vec::new();
    for (key, tally) in &own.functions {
        let mean =
            all.functions.get(key).map_or(0.0, |same| same.own.spread.sum / all.rank_count.max(1) as f64);
        // A runtime that spins is waiting, however busy it looks.
        let is_work = !matches!(tally.own.group(), Some(Group::Mpi | Group::OpenMp));
        found.extend(
            key.as_ref()
                .filter(|function| is_work && &*function.name != "[gpuscope]")
                .map(|function| (tally.own.spread.sum - mean, function, tally)),
        );
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    let least = found.first().map_or(0.0, |first| first.0 / 4.0).max(LEAST_EXCESS_SAMPLES);
    let large = found.into_iter().take(2).filter(|entry| entry.0 >= least);
    Ok(large.map(|(_, function, tally)| (function.name.clone(), tally.file.clone())).collect())
}

/// Says how much longer a rank works than the others, and gives the function that has most of that.
fn describe_excess(view: &View, team: &Team, position: usize) -> Result<(String, Option<Text>)> {
    let worker = &team.workers[position];
    let count = team.workers.len() as f64;
    let others_ns =
        (team.mean(|worker| worker.outside_mpi_ns()) * count - worker.outside_mpi_ns()) / (count - 1.0);
    let functions = excess_functions(view, worker.rank)?;
    let label = |(name, file): &(Text, Option<Text>)| {
        let file =
            cpu::file_and_line(file.as_deref(), None).map_or(String::new(), |file| format!(" of {file}"));
        (cpu::short_name(name, MAX_NAME_CHARS), file)
    };
    let mut labels: Vec<(String, String)> = functions.iter().map(label).collect();
    if let [first, second] = &mut labels[..]
        && first.1 == second.1
    {
        first.1.clear();
    }
    let labels: Vec<String> = labels.into_iter().map(|(name, file)| name + &file).collect();
    let words = format!(
        "Rank {} spent {} outside MPI, and the others {} on average.{}",
        worker.rank,
        time(worker.outside_mpi_ns()),
        time(others_ns),
        if labels.is_empty() {
            String::new()
        } else {
            format!(" It has more to do in {}.", labels.join(" and "))
        }
    );
    Ok((words, functions.into_iter().next().map(|function| function.0)))
}

/// The call that has most of some waiting, as `MPI_Recv in main at app.c:20`, and its name.
fn main_call(view: &View, wait_ns: impl Fn(&CallRow) -> Option<i64>) -> Result<Option<(String, Text)>> {
    let sites = mpi::profile(view)?.sites();
    let worst = sites.get(largest(sites.iter().map(|row| wait_ns(row).unwrap_or(0) as f64)));
    Ok(worst.filter(|row| wait_ns(row) > Some(0)).map(|row| {
        let place = row.site.label(MAX_NAME_CHARS).map_or(String::new(), |place| format!(" in {place}"));
        (format!("{}{place}", row.name), row.name.clone())
    }))
}

/// `excess_ns` is the part of the saving that is owed to the ranks that work longest.
fn load_imbalance(view: &View, team: &Team, saving_ns: f64, excess_ns: f64) -> Result<Finding> {
    let call = main_call(view, |row| Some(row.wait?.wait_ns))?;
    let waiting = call.as_ref().map_or(String::new(), |(call, _)| {
        let wait = time(team.mean(|worker| worker.waited.for_collectives_ns));
        format!(" On average a rank waited {wait} for the last to reach a collective, above all {call}.")
    });
    if excess_ns * 2.0 < saving_ns {
        let evidence =
            format!("The ranks have about as much work in all, but not at the same times.{waiting}");
        let advice = "Even out the work between each two collectives, or meet less often, or use non-blocking \
                      collectives. If the work is even, look for other processes on the ranks' cores.";
        let (ranks, name) =
            (team.workers.iter().map(|worker| worker.rank).collect(), call.map(|call| call.1));
        return Ok(finding(Rule::LoadImbalance, saving_ns, ranks, name, evidence, advice));
    }
    let mean_ns = team.mean(|worker| worker.work_ns);
    let ranks =
        team.sufferers(&team.workers.iter().map(|worker| worker.work_ns - mean_ns).collect::<Vec<_>>());
    let (excess, function) = describe_excess(view, team, team.pacer())?;
    // A blocking send waits for its receiver, for instance.
    let waiting = match team.mean(|worker| worker.waited.for_collectives_ns) * 4.0 < excess_ns {
        true => main_call(view, |row| {
            row.traffic.total.total_ns().filter(|_| !is_mpi_init_or_finalize(&row.name))
        })?
        .map_or(String::new(), |(call, _)| format!(" The ranks are longest in {call}.")),
        false => waiting,
    };
    let advice = format!(
        "Give {} less of the work, so that all reach their MPI calls together. If the shares are equal already, \
         check the cores and the host there.",
        gpuscope_model::names::without_middle(&ranks.labelled(), MAX_NAME_CHARS)
    );
    Ok(finding(Rule::LoadImbalance, saving_ns, ranks, function, excess + &waiting, &advice))
}

fn late_sender(view: &View, team: &Team, saving_ns: f64, has_more_work: bool) -> Result<Finding> {
    let figures = |figure: fn(&Worker) -> f64| team.workers.iter().map(figure).collect::<Vec<_>>();
    let delays_ns = figures(|worker| worker.waited.kept_waiting_ns);
    let sender = largest(delays_ns.iter().copied());
    let receiver = &team.workers[largest(figures(|worker| worker.waited.for_senders_ns))];
    let call = main_call(view, |row| row.late_sender_ns)?;
    let mut evidence = format!(
        "Rank {} waited {} for messages whose sends had not begun.{} Rank {} kept others waiting most.",
        receiver.rank,
        time(receiver.waited.for_senders_ns),
        call.as_ref().map_or(String::new(), |(call, _)| format!(" Most such waiting is in {call}.")),
        team.workers[sender].rank,
    );
    let mut advice =
        "Send as soon as the data is ready, and do other work between MPI_Irecv and its wait.".to_owned();
    if has_more_work {
        evidence += &format!(" {}", describe_excess(view, team, team.pacer())?.0);
        advice =
            format!("Give rank {} less to do before it sends. {advice}", team.workers[team.pacer()].rank);
    }
    Ok(finding(
        Rule::LateSender,
        saving_ns,
        team.sufferers(&delays_ns),
        call.map(|call| call.1),
        evidence,
        &advice,
    ))
}

/// Uneven work shows as waiting in collectives or for messages. It goes to one rule, by where the ranks wait.
pub fn of_ranks(view: &View, team: &mut Team, gpu: &mut GpuClaims) -> Result<Vec<Finding>> {
    let is_watched = team.workers.iter().all(|worker| worker.main.usage.mpi_ns.is_some());
    // `straggler_rank` has told the same from the side of the GPUs.
    if team.workers.len() < 2 || !team.has_mpi || !is_watched || team.has_gpu_work && gpu.has_straggler {
        return Ok(Vec::new());
    }
    for worker in &team.workers {
        // The ranks of a job that was cut short end at different points of their work.
        if has_diagnostic(worker, "unfinished_mpi_call")? {
            return Ok(Vec::new());
        }
    }
    let pacer = &team.workers[team.pacer()];
    let excess_ns = pacer.work_ns - team.mean(|worker| worker.work_ns);
    // What the others wait beyond the busiest rank is its excess again. Its own waiting is a loss on top of that.
    let unsteady_ns =
        team.workers.iter().map(|worker| worker.waited.for_collectives_ns).fold(f64::MAX, f64::min);
    let unsteady_ns = unsteady_ns.min(pacer.work_ns);
    let hideable_ns: Vec<f64> =
        team.workers.iter().map(|worker| worker.waited.for_senders_ns.min(worker.work_ns)).collect();
    let mutual_ns = team.gain_ns(&hideable_ns);
    let for_senders_ns = team.mean(|worker| worker.waited.for_senders_ns) - mutual_ns;
    let for_collectives_ns = team.mean(|worker| worker.waited.for_collectives_ns) - unsteady_ns;
    let is_the_senders =
        for_senders_ns >= LEAST_SENDER_SHARE * (for_senders_ns + for_collectives_ns).max(excess_ns);
    let (for_balance_ns, for_sender_ns) = if is_the_senders { (0.0, excess_ns) } else { (excess_ns, 0.0) };

    let mut found = Vec::new();
    // Ranks that take turns on a core wait for each other too, and that is the fault of the cores.
    let queued_ns = team.workers.iter().map(cores::lost_ns).sum::<Result<f64>>()? / team.workers.len() as f64;
    let own_share = (1.0 - queued_ns / (unsteady_ns + mutual_ns).max(1.0)).max(0.0);
    let (unsteady_ns, mutual_ns) = (unsteady_ns * own_share, mutual_ns * own_share);
    let told_ns = if team.has_gpu_work { unsteady_ns.min(gpu.communication_ns) } else { 0.0 };
    gpu.communication_ns -= told_ns;
    if let Some(saving_ns) = team.claim(for_balance_ns + unsteady_ns - told_ns, gpu.all_ns) {
        found.push(load_imbalance(view, team, saving_ns, for_balance_ns)?);
    }
    if let Some(saving_ns) = team.claim_communication(for_sender_ns + mutual_ns, gpu) {
        found.push(late_sender(view, team, saving_ns, for_sender_ns * 2.0 >= saving_ns)?);
    }
    Ok(found)
}
