//! Threads that were ready to run, and had no core.

use gpuscope_model::host::Thread;
use gpuscope_model::names::without_middle;
use gpuscope_model::ranks::RankSet;
use gpuscope_model::units;
use gpuscope_store::Result;

use super::team::{Team, Worker, largest};
use super::{GpuClaims, MAX_NAME_CHARS, finding, time};
use crate::findings::{Finding, Rule};
use crate::job::sound_ns;
use crate::ranks::cores_of;

/// Any machine makes its threads queue a little.
const LEAST_QUEUED_SHARE: f64 = 0.15;
/// A thread that wants a core for less of the time of its rank's busiest is a helper, and needs none of its own.
const LEAST_BUSY_SHARE: f64 = 0.25;

fn queued_ns(thread: &Thread) -> f64 {
    sound_ns(thread.queued_ns.unwrap_or(0)) as f64
}

fn wanted_ns(thread: &Thread) -> f64 {
    queued_ns(thread) + sound_ns(thread.cpu_ns.unwrap_or(0)) as f64
}

/// The one that wanted a core longest comes first.
fn busy_threads(worker: &Worker) -> Result<Vec<Thread>> {
    let mut threads = Vec::new();
    for member in &worker.members {
        threads.extend(member.part.load::<Thread>()?);
    }
    threads.sort_by(|a, b| wanted_ns(b).total_cmp(&wanted_ns(a)));
    let least_ns = threads.first().map_or(0.0, wanted_ns) * LEAST_BUSY_SHARE;
    threads.retain(|thread| wanted_ns(thread) >= least_ns);
    Ok(threads)
}

/// The busy threads of a rank against their cores, with those of the host's ranks that have the same cores.
fn crowd(team: &Team, threads: &[Vec<Thread>], position: usize) -> Option<(u64, RankSet)> {
    let host = |position: usize| &team.workers[position].main.part.process.host;
    let neighbours = || (0..threads.len()).filter(|&other| host(other) == host(position));
    let own = cores_of(&threads[position])?;
    let first = cores_of(threads[position].first())?;
    // All may be bound to one core, or be too many for the host.
    let candidates = [Some(first), Some(own), cores_of(neighbours().flat_map(|other| &threads[other]))];
    let within = |cores: RankSet| {
        let is_within = |thread: &&Thread| {
            let joined =
                thread.cores.as_ref().and_then(|own| format!("{cores},{own}").parse::<RankSet>().ok());
            joined.as_ref() == Some(&cores)
        };
        (neighbours().flat_map(|other| &threads[other]).filter(is_within).count() as u64, cores)
    };
    let crowds: Vec<_> = candidates.into_iter().flatten().map(within).collect();
    crowds.iter().find(|(count, cores)| *count > cores.len()).or(crowds.last()).cloned()
}

/// How long the thread that sets a rank's pace had no core, in the time that was recorded.
pub fn lost_ns(worker: &Worker) -> Result<f64> {
    Ok(queued_share(worker, &busy_threads(worker)?) * worker.main.usage.recorded_ns as f64)
}

/// A thread's figures are of its whole life, however little of that was recorded.
fn queued_share(worker: &Worker, threads: &[Thread]) -> f64 {
    let life_ns = worker.main.usage.end_ns.saturating_sub(worker.main.usage.start_ns) as f64;
    threads.first().map_or(0.0, |thread| queued_ns(thread) / life_ns.max(wanted_ns(thread)).max(1.0))
}

pub fn oversubscription(team: &mut Team, gpu: &GpuClaims) -> Result<Option<Finding>> {
    let threads: Vec<Vec<Thread>> = team.workers.iter().map(busy_threads).collect::<Result<_>>()?;
    let shares: Vec<f64> =
        team.workers.iter().zip(&threads).map(|(worker, threads)| queued_share(worker, threads)).collect();
    let spared_ns: Vec<f64> = shares.iter().map(|share| share * team.run_ns).collect();
    let gained_share = team.gain_ns(&spared_ns) / team.run_ns;
    // Queueing stretches all that the host does, also what other rules have claimed.
    let left_ns = team.exposed_ns(gpu) - if team.has_gpu_work { gpu.host_work_ns } else { 0.0 };
    let saving_ns = if gained_share >= LEAST_QUEUED_SHARE { gained_share * left_ns } else { 0.0 };
    let Some(saving_ns) = team.claim(saving_ns, gpu.all_ns) else { return Ok(None) };
    let worst = largest(shares.iter().copied());
    let Some(thread) = threads[worst].first() else { return Ok(None) };
    let mut evidence = format!(
        "{} had a thread that ran for {}, and waited {} for a core.",
        team.subject(worst),
        time(wanted_ns(thread) - queued_ns(thread)),
        time(queued_ns(thread)),
    );
    let mut advice = "Give the job cores of its own (srun --exclusive), bind each thread to one \
                      (OMP_PROC_BIND=true), and check that its container has no lower limit.";
    if let Some((count, cores)) = crowd(team, &threads, worst) {
        evidence += &format!(
            " The job has {} for {} there ({})",
            units::counted(count, "busy thread", "busy threads"),
            units::counted(cores.len(), "core", "cores"),
            without_middle(&cores.to_string(), MAX_NAME_CHARS),
        );
        if count > cores.len() {
            evidence += ".";
            advice = "Give each thread a core: ask for more (srun --cpus-per-task, mpirun --map-by slot:PE=N or \
                      --bind-to none), which the estimate assumes. Or start fewer ranks or threads (OMP_NUM_THREADS).";
        } else {
            evidence += ", which is enough. So other processes, or a limit on CPU time, held it up.";
        }
    }
    Ok(Some(finding(Rule::OversubscribedCores, saving_ns, team.sufferers(&shares), None, evidence, advice)))
}
