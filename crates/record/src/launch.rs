//! Starts the command with the agent's variables set, and waits for it.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Context;
use gpuscope_model::launcher;
use gpuscope_model::resources::Ending;
use gpuscope_nvidia::{driver, locate, nvtx};
use gpuscope_spool::machine;
use gpuscope_spool::profile::ProfileChoice;
use gpuscope_spool::settings::{self, Settings, WindowChoice};
use gpuscope_store::Recording;
use gpuscope_store::folder::Claim;
use gpuscope_store::manifest::{Command, Manifest};

use crate::drain::{Drain, Tidying};
use crate::signals::Relay;
use crate::{agent_file, now_ns};

const DEFAULT_FOLDER_PREFIX: &str = "gpuscope-";
const NEW_SPOOL_PERIOD: Duration = Duration::from_millis(100);
const VARIABLES: [&str; 3] = [driver::INJECTION_VARIABLE, nvtx::INJECTION_VARIABLE, settings::VARIABLE];

#[derive(Default)]
pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// What the recording calls the command, if not that.
    pub title: Option<String>,
    pub output: Option<PathBuf>,
    pub replace: bool,
    pub cupti: Option<PathBuf>,
    pub all_calls: bool,
    pub whole_graphs: bool,
    pub window: WindowChoice,
    pub profile: Option<ProfileChoice>,
}

pub struct Outcome {
    pub ending: Ending,
    /// `None` if the disk was full from the start.
    pub root: Option<PathBuf>,
    /// Under a launcher, true only for the last rank to finish.
    pub should_report: bool,
    _tidying: Option<Tidying>,
}

/// What the user should hear while the command runs.
pub enum News<'a> {
    Trouble(&'a str),
    /// From rank 0 at the start, because a launcher may kill the recorders before one can report.
    SharedRecording(&'a Path),
}

#[derive(Debug)]
pub struct CannotStart {
    program: OsString,
    cause: io::Error,
}

impl CannotStart {
    /// As a shell gives it.
    pub fn exit_status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl std::fmt::Display for CannotStart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let program = self.program.display();
        writeln!(f, "cannot start {program}: {}.", self.cause)?;
        match Path::new(&self.program).is_file() && self.cause.kind() == io::ErrorKind::NotFound {
            true if !self.program.as_encoded_bytes().contains(&b'/') => write!(f, "Name it as ./{program}"),
            _ => write!(f, "Check that the command after `--` runs by itself."),
        }
    }
}

impl std::error::Error for CannotStart {}

/// Asked before `--force` removes a recording, so that a typing error loses nothing.
fn check_startable(program: &OsStr) -> Result<(), CannotStart> {
    let places: Vec<PathBuf> = match env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => vec![program.into()],
        Some(folders) => env::split_paths(&folders).map(|folder| folder.join(program)).collect(),
        None => return Ok(()),
    };
    let found: Vec<fs::Metadata> = places.iter().filter_map(|place| place.metadata().ok()).collect();
    if found.iter().any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0) {
        return Ok(());
    }
    let cause = io::Error::from_raw_os_error(if found.is_empty() { libc::ENOENT } else { libc::EACCES });
    Err(CannotStart { program: program.to_owned(), cause })
}

/// Open MPI gives ranks on other hosts only the variables that are named with `-x`.
fn needs_variables_named(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    ["mpirun", "mpiexec", "orterun"].iter().any(|launcher| name.split('.').next() == Some(launcher))
        && process::Command::new(program).arg("--version").stdin(Stdio::null()).output().is_ok_and(|output| {
            let version = String::from_utf8_lossy(&output.stdout);
            version.contains("Open MPI") || version.contains("OpenRTE")
        })
}

fn name_variables_for_open_mpi(command: &mut process::Command, arguments: &[OsString]) {
    // It refuses `-x` together with this list, so the list is extended where there is one.
    const LIST: &str = "OMPI_MCA_mca_base_env_list";
    let has_list_argument = arguments.iter().any(|argument| argument == "mca_base_env_list");
    match env::var(LIST) {
        Ok(list) => _ = command.env(LIST, format!("{list};{}", VARIABLES.join(";"))),
        Err(_) if has_list_argument => {}
        Err(_) => _ = command.args(VARIABLES.into_iter().flat_map(|name| ["-x", name])),
    }
}

/// Replacing a recording that another launch still writes to would mix the two.
fn refuse_if_in_use(root: &Path, ours: &Command, job: &Option<String>) -> gpuscope_store::Result<()> {
    let Ok(manifest) = Manifest::read(root) else { return Ok(()) };
    let is_our_launch = job.is_some() && manifest.job == *job;
    let is_in_the_way = |other: &Command| {
        (!is_our_launch || other.id == ours.id)
            && other.ending.is_none()
            && other.recorder_pid != ours.recorder_pid
            && machine::is_running(&other.machine, other.recorder_pid) == Some(true)
    };

    match Recording::read_commands(root).unwrap_or_default().into_iter().find(is_in_the_way) {
        // A rank of this launch may have replaced the recording meanwhile.
        Some(other) if Manifest::read(root).is_ok_and(|now| now == manifest) => {
            Err(gpuscope_store::Error::InUse { path: root.to_owned(), pid: other.recorder_pid })
        }
        _ => Ok(()),
    }
}

fn claim_folder(options: &Options) -> gpuscope_store::Result<Claim> {
    let placement = launcher::placement(|name| env::var(name).ok());
    let arguments = match &options.title {
        Some(title) => title.split(' ').map(str::to_owned).collect(),
        None => options.command.iter().map(|argument| argument.to_string_lossy().into_owned()).collect(),
    };
    let command = Command {
        id: placement.as_ref().map_or(0, |placement| placement.rank),
        rank_count: placement.as_ref().and_then(|placement| placement.rank_count),
        arguments,
        host: machine::host_name(),
        machine: machine::identity(),
        recorder_pid: process::id(),
        start_ns: now_ns(),
        replaced_tool: env::var(driver::INJECTION_VARIABLE).ok().filter(|tool| !tool.is_empty()),
        ..Command::default()
    };
    // Hashed, because a launcher's job id can hold its address.
    let job = placement.filter(|placement| placement.rank_count != Some(1)).map(|placement| {
        format!("{:08x}", crc32fast::hash(format!("{} {:?}", placement.job, placement.rank_count).as_bytes()))
    });
    if let Some(root) = options.output.as_ref().filter(|_| options.replace) {
        refuse_if_in_use(root, &command, &job)?;
    }
    match &options.output {
        Some(root) => Claim::new(root, command, job, options.replace),
        None => Claim::first_free(DEFAULT_FOLDER_PREFIX, &command, job),
    }
}

fn inject(command: &mut process::Command, claim: &Claim, mut settings: Settings) -> anyhow::Result<()> {
    let agent = agent_file::unpack(&std::path::absolute(&claim.root)?)?;
    settings.folder = std::path::absolute(claim.spool_folder())?.into();
    // If this fails, so does each agent, and says so.
    let _ = fs::create_dir_all(&settings.folder);
    settings.window.origin_ns = now_ns();
    command.env(driver::INJECTION_VARIABLE, &agent).env(nvtx::INJECTION_VARIABLE, &agent);
    command.env(settings::VARIABLE, settings.encode());
    Ok(())
}

fn ending_of(status: process::ExitStatus) -> Ending {
    status.signal().map_or(Ending::Exit(status.code().unwrap_or(1)), Ending::Signal)
}

/// Runs the command to its end.
pub fn record(options: &Options, tell: impl Fn(News)) -> anyhow::Result<Outcome> {
    let warn = |message: &str| tell(News::Trouble(message));
    let (program, arguments) = options.command.split_first().context("there is no command to record")?;
    let resolve_cupti = |path: &PathBuf| {
        locate::resolve(path).map(OsString::from).with_context(|| {
            format!(
                "there is no libcupti at {}.\nGive --cupti the library or the folder that holds it.",
                path.display()
            )
        })
    };
    let settings = Settings {
        folder: OsString::new(),
        cupti: options.cupti.as_ref().map(resolve_cupti).transpose()?,
        all_calls: options.all_calls,
        whole_graphs: options.whole_graphs,
        skips_structure: env::var_os(settings::SKIP_STRUCTURE_VARIABLE)
            .is_some_and(|value| !value.is_empty()),
        window: options.window.clone(),
        profile: options.profile.clone(),
    };
    check_startable(program)?;
    let mut command = process::Command::new(program);
    let names_variables = needs_variables_named(program);
    let mut relay = Relay::new();
    let mut claim = match claim_folder(options) {
        Ok(claim) => Some(claim),
        // A job that has waited hours in a queue should still run.
        Err(error) if error.is_disk_full() => {
            warn(&format!("the program runs unrecorded, because the disk is full: {error}"));
            None
        }
        Err(error @ gpuscope_store::Error::Io { .. }) => {
            anyhow::bail!(
                "cannot make the recording: {error}.\nChoose a folder that you can write to with -o."
            )
        }
        Err(error) => return Err(error.into()),
    };
    if claim.is_some() && names_variables {
        name_variables_for_open_mpi(&mut command, arguments);
    }
    command.args(arguments);
    let started =
        claim.as_ref().map_or(Ok(()), |claim| inject(&mut command, claim, settings)).and_then(|()| {
            relay.spawn(&mut command).map_err(|cause| CannotStart { program: program.clone(), cause }.into())
        });
    let mut child = started.inspect_err(|_| claim.take().map_or((), Claim::withdraw))?;
    let Some(mut claim) = claim else {
        let ending = ending_of(relay.wait(&mut child, Duration::from_secs(1), || {})?);
        return Ok(Outcome { ending, root: None, should_report: false, _tidying: None });
    };

    if claim.is_shared && claim.command.id == 0 {
        tell(News::SharedRecording(&claim.root));
    }
    let save = |claim: &Claim| claim.save().unwrap_or_else(|error| warn(&error.to_string()));
    claim.command.pid = Some(child.id());
    save(&claim);
    let mut drain = Drain::new(&claim);
    let ending = ending_of(relay.wait(&mut child, NEW_SPOOL_PERIOD, || drain.follow_new_spools())?);
    (claim.command.end_ns, claim.command.ending) = (Some(now_ns()), Some(ending));
    save(&claim);
    let _tidying = Some(drain.finish());
    relay.release();
    let should_report = claim.finish_and_ask_if_last();
    Ok(Outcome { ending, should_report, root: Some(claim.root), _tidying })
}
