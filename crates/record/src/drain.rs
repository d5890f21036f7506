//! Converts spools while their processes run, so that the report is ready when the command ends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpuscope_model::resources::ProcessId;
use gpuscope_store::folder::Claim;
use gpuscope_store::manifest;

use crate::convert::{self, Conversion};
use crate::pace;

const POLL_PERIOD: Duration = Duration::from_millis(25);
/// At first. Samples and MPI calls come slowly.
const HOST_POLL_PERIOD: Duration = Duration::from_millis(250);
/// How long a process may outlive the command, as ranks do that a launcher has just killed.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Drain {
    root: PathBuf,
    command: u32,
    folder: PathBuf,
    command_ended: Arc<OnceLock<Instant>>,
    followers: BTreeMap<u64, JoinHandle<()>>,
    /// Each follower holds a sender until its tables are written.
    converting: (Sender<()>, Receiver<()>),
}

/// Whether the spool is no longer needed. On any failure it stays, and whoever opens the recording tries again and reports.
fn follow(
    root: &Path,
    command: u32,
    id: ProcessId,
    spool: &Path,
    ended: &OnceLock<Instant>,
) -> anyhow::Result<bool> {
    let (began, mut conversion) = (Instant::now(), Conversion::start(spool, root, command, id)?);
    loop {
        conversion.catch_up()?;
        match (conversion.is_running(), ended.get()) {
            // A launcher outlives its ranks on other hosts.
            (Some(false), _) | (None, Some(_)) => break,
            (Some(true), Some(ended)) if ended.elapsed() > STRAGGLER_PATIENCE => return Ok(false),
            (_, None) if !conversion.has_gpu_side() => {
                thread::park_timeout(pace::period(began, HOST_POLL_PERIOD))
            }
            _ => thread::park_timeout(POLL_PERIOD),
        }
    }
    let is_surely_over = conversion.is_running().is_some() || conversion.status()?.exit_status.is_some();
    conversion.finish(false)?;
    Ok(is_surely_over)
}

impl Drain {
    pub fn new(claim: &Claim) -> Self {
        let (root, command, folder) = (claim.root.clone(), claim.command.id, claim.spool_folder());
        Self {
            root,
            command,
            folder,
            command_ended: Arc::default(),
            followers: BTreeMap::new(),
            converting: mpsc::channel(),
        }
    }

    pub fn follow_new_spools(&mut self) {
        let spools = manifest::numbered_entries(&self.folder, "").unwrap_or_default();
        // A thread's stack is only freed with its handle.
        self.followers
            .retain(|id, follower| !follower.is_finished() || spools.iter().any(|spool| spool.0 == *id));
        for (id, spool) in spools {
            if self.followers.contains_key(&id) {
                continue;
            }
            let (root, command, ended) = (self.root.clone(), self.command, self.command_ended.clone());
            let converting = self.converting.0.clone();
            let body = move || {
                let is_done = follow(&root, command, ProcessId(id), &spool, &ended);
                drop(converting);
                if is_done.unwrap_or(false) {
                    convert::remove_spool(&spool, &root, ProcessId(id));
                }
            };
            if let Ok(follower) = thread::Builder::new().stack_size(convert::STACK_BYTES).spawn(body) {
                self.followers.insert(id, follower);
            }
        }
    }

    /// Returns once the tables are written. Removing large spools takes a while, and goes on meanwhile.
    pub fn finish(mut self) -> Tidying {
        let _ = self.command_ended.set(Instant::now());
        self.follow_new_spools();
        self.followers.values().for_each(|follower| follower.thread().unpark());
        drop(self.converting.0);
        let _ = self.converting.1.recv();
        Tidying { folder: self.folder, followers: self.followers.into_values().collect() }
    }
}

/// Dropping it waits until the spools are gone.
pub struct Tidying {
    folder: PathBuf,
    followers: Vec<JoinHandle<()>>,
}

impl Drop for Tidying {
    fn drop(&mut self) {
        self.followers.drain(..).for_each(|follower| drop(follower.join()));
        convert::remove_empty_spool_folders(&self.folder);
    }
}
