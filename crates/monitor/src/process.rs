//! The processes on a GPU, and who they are.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{fs, ptr};

use gpuscope_model::{launcher, secrets};
use gpuscope_sys::host::{proc_path, proc_text};
use gpuscope_sys::procfs::{self, Environment, Stat, field};

use crate::{Missing, Reading};

/// The kernel gives the first PID namespace this number.
const HOST_NAMESPACE: &str = "pid:[4026531836]";
const GPU_FILES: [&str; 4] = ["/dev/nvidia", "/dev/dxg", "/dev/kfd", "/dev/dri/"];
/// Programs rename themselves. Reading a name takes the lock on their memory map.
const NAME_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Compute,
    Graphics,
    Both,
    /// A client of the multi-process service.
    Mps,
}

#[derive(Clone, Debug)]
pub struct Process {
    /// As the driver gives it, which may be in another PID namespace.
    pub pid: u32,
    pub kind: Use,
    pub memory_bytes: Reading<u64>,
    /// The share of time in which it had work on the GPU.
    pub busy_pct: Reading<u32>,
    /// The index of its MIG device.
    pub instance: Option<u32>,
    /// Missing unless the process with this pid here is shown to be the one that holds the GPU.
    pub owner: Reading<Owner>,
}

impl Process {
    pub(crate) fn new(pid: u32, kind: Use, memory_bytes: Reading<u64>) -> Self {
        let unasked = Missing::NotAsked;
        Self { pid, kind, memory_bytes, busy_pct: Err(unasked), instance: None, owner: Err(unasked) }
    }

    pub(crate) fn total_memory_bytes(processes: &[Self]) -> u64 {
        processes.iter().filter_map(|process| process.memory_bytes.ok()).fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub user: String,
    /// The first word of the command.
    pub program: String,
    /// With its secrets masked.
    pub command: String,
    /// Another user's environment cannot be read.
    pub rank: Reading<Option<u32>>,
    pub slurm_job: Option<String>,
    /// Of one core.
    pub cpu_pct: Option<f64>,
    pub resident_bytes: u64,
    pub age: Option<Duration>,
    start_ticks: u64,
}

fn system_constant(name: libc::c_int) -> u64 {
    // SAFETY: this call takes no pointers.
    unsafe { libc::sysconf(name) }.max(1) as u64
}

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / system_constant(libc::_SC_CLK_TCK) as f64
}

fn user_name(uid: u32) -> String {
    let (mut entry, mut text, mut found) = (std::mem::MaybeUninit::uninit(), [0; 4096], ptr::null_mut());
    // SAFETY: the buffers are live locals of the stated size. A found entry's name is a C string in `text`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found
            .as_ref()
            .map_or_else(|| uid.to_string(), |found| CStr::from_ptr(found.pw_name).to_string_lossy().into())
    }
}

/// Whether the driver's pids are surely ours.
pub fn is_in_host_namespace() -> bool {
    let namespace = fs::read_link(proc_path("1/ns/pid")).or_else(|_| fs::read_link(proc_path("self/ns/pid")));
    namespace.is_ok_and(|namespace| namespace.as_os_str() == HOST_NAMESPACE)
}

fn holds_a_gpu(pid: u32) -> bool {
    procfs::open_files(proc_path(format!("{pid}/fd")))
        .any(|target| GPU_FILES.iter().any(|start| target.to_string_lossy().starts_with(start)))
}

/// Any user may read a process's cgroup, which Slurm names after the job. From 26.05 on that is by its SLUID.
fn job_in_cgroup(cgroups: &str) -> Option<String> {
    let parts = cgroups.lines().filter(|line| line.contains("slurm")).flat_map(|line| line.split('/'));
    let is_sluid = |id: &str| {
        id.len() == 13 && id.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
    };
    let job = |part: &str| match part.strip_prefix("job_") {
        Some(number) => number.parse::<u64>().ok().map(|number| number.to_string()),
        None => part.strip_prefix('s').is_some_and(is_sluid).then(|| part.to_owned()),
    };
    parts.filter_map(job).next()
}

fn identify(pid: u32, stat: &Stat) -> Option<Owner> {
    let mut arguments = Vec::new();
    let file = fs::File::open(proc_path(format!("{pid}/cmdline"))).ok()?;
    file.take(secrets::SCANNED_COMMAND_LINE_BYTES as u64).read_to_end(&mut arguments).ok()?;
    let arguments = secrets::command_line(&arguments);
    let arguments = if arguments.is_empty() { &stat.name } else { &arguments };
    let environment = proc_text(format!("{pid}/environ")).map(Environment);
    let variable = |name: &str| environment.as_ref()?.get(name);
    Some(Owner {
        user: user_name(field(&proc_text(format!("{pid}/status"))?, "Uid")?.parse().ok()?),
        program: arguments.split('\0').next()?.to_owned(),
        command: arguments.replace('\0', " "),
        rank: match environment {
            Some(_) => Ok(launcher::placement(variable).map(|placement| placement.rank)),
            None => Err(Missing::NoPermission),
        },
        slurm_job: variable("SLURM_JOB_ID").or_else(|| job_in_cgroup(&proc_text(format!("{pid}/cgroup"))?)),
        cpu_pct: None,
        resident_bytes: 0,
        age: None,
        start_ticks: stat.start_ticks,
    })
}

struct Known {
    owner: Owner,
    named_at: Instant,
    cpu_ticks: u64,
    counted_at: Instant,
}

/// Remembers who the processes of one GPU are.
#[derive(Default)]
pub(crate) struct Directory(HashMap<u32, Known>);

impl Directory {
    fn owner(&mut self, pid: u32, uptime_s: Option<f64>) -> Reading<Owner> {
        let absent = || if is_in_host_namespace() { Missing::Ended } else { Missing::OutsideNamespace };
        let stat = proc_text(format!("{pid}/stat")).and_then(|text| Stat::parse(&text)).ok_or_else(absent)?;
        let old = self.0.remove(&pid).filter(|old| old.owner.start_ticks == stat.start_ticks);
        let cpu_pct = old.as_ref().map(|old| {
            100.0 * seconds(stat.cpu_ticks.saturating_sub(old.cpu_ticks))
                / old.counted_at.elapsed().as_secs_f64()
        });
        let (mut owner, named_at) = match old.filter(|old| old.named_at.elapsed() < NAME_LIFE) {
            Some(old) => (old.owner, old.named_at),
            // In a container the driver may give the host's pid, which another process may have here.
            None if !is_in_host_namespace() && !holds_a_gpu(pid) => return Err(Missing::OutsideNamespace),
            None => (identify(pid, &stat).ok_or(Missing::Ended)?, Instant::now()),
        };
        owner.cpu_pct = cpu_pct;
        owner.resident_bytes = stat.resident_pages.saturating_mul(system_constant(libc::_SC_PAGESIZE));
        owner.age =
            uptime_s.and_then(|now| Duration::try_from_secs_f64(now - seconds(stat.start_ticks)).ok());
        let known =
            Known { owner: owner.clone(), named_at, cpu_ticks: stat.cpu_ticks, counted_at: Instant::now() };
        self.0.insert(pid, known);
        Ok(owner)
    }

    pub fn name_all(&mut self, processes: &mut [Process]) {
        self.0.retain(|pid, _| processes.iter().any(|process| process.pid == *pid));
        let uptime_s = proc_text("uptime").and_then(|text| text.split_whitespace().next()?.parse().ok());
        for process in processes {
            process.owner = self.owner(process.pid, uptime_s);
        }
    }
}

/// Signals a process only if it still is the one that was shown, and still holds a GPU.
pub fn signal(process: &Process, signal: i32) -> io::Result<()> {
    let owner = process.owner.as_ref().map_err(|reason| io::Error::other(format!("it is {reason}")))?;
    // Our own `/proc`, since that is where the pid will be looked up.
    let is_same = Stat::of(process.pid).is_some_and(|stat| stat.start_ticks == owner.start_ticks);
    let pid = i32::try_from(process.pid).ok().filter(|&pid| pid > 0 && is_same);
    let pid = pid.ok_or_else(|| io::Error::other("it has ended, or is in another PID namespace"))?;
    if !holds_a_gpu(process.pid) {
        return Err(io::Error::other("it is another user's, or has no GPU open"));
    }
    // SAFETY: this call takes no pointers, and a positive pid is one process.
    if unsafe { libc::kill(pid, signal) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_jobs_are_found_in_both_kinds_of_cgroup() {
        for cgroups in
            ["4:memory:/slurm/uid_1000/job_77/step_0\n", "0::/system.slice/slurmstepd.scope/job_77/step_0"]
        {
            assert_eq!(job_in_cgroup(cgroups).as_deref(), Some("77"));
        }
        let by_sluid = job_in_cgroup("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0");
        assert_eq!(by_sluid.as_deref(), Some("sEKNKTV3WPV500"));
        assert_eq!(job_in_cgroup("0::/ci/job_77\n"), None);
    }
}
