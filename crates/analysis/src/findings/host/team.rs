//! Ranks that run side by side, and the time that the rules have left of each.

use std::collections::BTreeMap;

use gpuscope_model::ranks::RankSet;
use gpuscope_store::{MpiLaunch, Result};

use super::{GpuClaims, LEAST_SAVING_NS};
use crate::View;
use crate::findings::LEAST_SHARE;
use crate::job::{self, Member};
use crate::mpi::{self, Waited};

pub struct Worker<'a> {
    pub rank: u32,
    pub main: Member<'a>,
    /// The main process, and those of the rank that ran beside it.
    pub members: Vec<Member<'a>>,
    /// The main thread's time outside MPI, less what earlier rules would save of it.
    pub work_ns: f64,
    pub waited: Waited,
}

impl Worker<'_> {
    pub fn outside_mpi_ns(&self) -> f64 {
        (self.main.usage.recorded_ns - self.main.usage.mpi_ns.unwrap_or(0)).max(0) as f64
    }
}

pub struct Team<'a> {
    /// Never empty.
    pub workers: Vec<Worker<'a>>,
    pub has_mpi: bool,
    pub has_gpu_work: bool,
    pub run_ns: f64,
    pub claimed_ns: f64,
}

/// One for each launch of MPI, or one of all ranks without it.
pub fn teams<'a>(view: &'a View) -> Result<Vec<Team<'a>>> {
    if !view.job.is_watched() {
        return Ok(Vec::new());
    }
    let (profile, mut by_launch) = (mpi::profile(view)?, BTreeMap::<Option<MpiLaunch>, Vec<Worker>>::new());
    for rank in job::ranks(view) {
        for &main in &rank.mains {
            let is_beside = |other: &Member| {
                other.part.id == main.part.id
                    || other.part.mpi_launch.is_none()
                        && other.usage.start_ns < main.usage.end_ns
                        && main.usage.start_ns < other.usage.end_ns
            };
            let members = rank.members.iter().copied().filter(is_beside).collect();
            let waited = profile.waited.get(&main.part.id).copied().unwrap_or_default();
            let worker = Worker { rank: rank.rank, main, members, work_ns: 0.0, waited };
            by_launch
                .entry(main.part.mpi_launch)
                .or_default()
                .push(Worker { work_ns: worker.outside_mpi_ns(), ..worker });
        }
    }
    let team = |(launch, workers): (Option<MpiLaunch>, Vec<Worker<'a>>)| Team {
        has_mpi: launch.is_some(),
        has_gpu_work: workers
            .iter()
            .flat_map(|worker| &worker.members)
            .any(|member| job::has_gpu_work(member.part)),
        run_ns: workers.iter().map(|worker| worker.main.usage.recorded_ns).max().unwrap_or(0) as f64,
        claimed_ns: 0.0,
        workers,
    };
    Ok(by_launch.into_iter().map(team).collect())
}

/// The position of the first of the largest.
pub fn largest(values: impl IntoIterator<Item = f64>) -> usize {
    values.into_iter().enumerate().min_by(|a, b| b.1.total_cmp(&a.1)).map_or(0, |found| found.0)
}

impl Team<'_> {
    pub fn mean(&self, figure: impl Fn(&Worker) -> f64) -> f64 {
        self.workers.iter().map(figure).sum::<f64>() / self.workers.len() as f64
    }

    /// The position of the rank that works longest.
    pub fn pacer(&self) -> usize {
        largest(self.workers.iter().map(|worker| worker.work_ns))
    }

    pub fn communicating_pct(&self) -> f64 {
        let waited = |worker: &Worker| worker.waited.communicating_ns;
        (self.mean(waited) * 100.0 / self.run_ns).min(100.0)
    }

    /// How much earlier the job ends if each rank is spared this much.
    pub fn gain_ns(&self, spared_ns: &[f64]) -> f64 {
        let most_ns = self.workers[self.pacer()].work_ns;
        let room_ns = self.workers.iter().zip(spared_ns).map(|(worker, ns)| most_ns - worker.work_ns + ns);
        room_ns.fold(f64::MAX, f64::min)
    }

    /// The part of the run in which no GPU hides what the host does, and which no rule but `host_work` has claimed.
    pub fn exposed_ns(&self, gpu: &GpuClaims) -> f64 {
        (self.run_ns - self.claimed_ns - if self.has_gpu_work { gpu.busy_ns + gpu.idle_ns } else { 0.0 })
            .max(0.0)
    }

    /// Takes a saving, as far as the run has room for it, if that is worth telling.
    pub fn claim(&mut self, saving_ns: f64, gpu_claims_ns: f64) -> Option<f64> {
        let taken_ns = self.claimed_ns + if self.has_gpu_work { gpu_claims_ns } else { 0.0 };
        let saving_ns = saving_ns.min(self.run_ns - taken_ns);
        (saving_ns >= LEAST_SAVING_NS.max(self.run_ns * LEAST_SHARE)).then(|| {
            self.claimed_ns += saving_ns;
            saving_ns
        })
    }

    /// For a fault in the ranks' own work. Its time is no longer `host_work`, which says less about it.
    pub fn claim_work(&mut self, spared_ns: &[f64], gpu: &mut GpuClaims) -> Option<f64> {
        let saving_ns = self.gain_ns(spared_ns).min(self.exposed_ns(gpu));
        let saving_ns = self.claim(saving_ns, gpu.all_ns - gpu.host_work_ns)?;
        for (worker, ns) in self.workers.iter_mut().zip(spared_ns) {
            worker.work_ns = (worker.work_ns - ns).max(0.0);
        }
        let moved_ns = if self.has_gpu_work { saving_ns.min(gpu.host_work_ns) } else { 0.0 };
        (gpu.host_work_ns, gpu.all_ns) = (gpu.host_work_ns - moved_ns, gpu.all_ns - moved_ns);
        Some(saving_ns)
    }

    /// For time in MPI, of which `exposed_communication` keeps what it has.
    pub fn claim_communication(&mut self, saving_ns: f64, gpu: &mut GpuClaims) -> Option<f64> {
        let told_ns = if self.has_gpu_work { saving_ns.min(gpu.communication_ns) } else { 0.0 };
        gpu.communication_ns -= told_ns;
        self.claim(saving_ns - told_ns, gpu.all_ns)
    }

    /// The ranks that have at least half as much of a fault as the one with most.
    pub fn sufferers(&self, amounts: &[f64]) -> RankSet {
        let most = amounts.iter().copied().fold(0.0, f64::max);
        let pairs = self.workers.iter().zip(amounts);
        pairs.filter(|(_, amount)| **amount * 2.0 >= most).map(|(worker, _)| worker.rank).collect()
    }

    /// What a sentence about one rank begins with.
    pub fn subject(&self, position: usize) -> String {
        match self.workers.len() > 1 || self.has_mpi {
            true => format!("Rank {}", self.workers[position].rank),
            false => "The program".to_owned(),
        }
    }
}
