//! This process's spool: made on first use, made anew after a fork, and closed at exit.

use std::ffi::{c_int, c_void};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Once, OnceLock};
use std::{env, fs, ptr};

use gpuscope_model::launcher;
use gpuscope_spool::event::{Event, ProcessStart, Trouble};
use gpuscope_spool::settings::{self, Settings};
use gpuscope_spool::{log, machine};

use crate::window::Window;
use crate::{clock, guest, tracer};

const MAX_COMMAND_LINE_BYTES: usize = 4096;

pub struct Process {
    pub spool: PathBuf,
    pub log: log::Writer,
    pub window: Window,
}

impl Process {
    pub fn note(&self, trouble: Trouble) {
        self.log.append(&Event::Trouble(trouble));
    }
}

type Slot = OnceLock<Option<Process>>;

/// A forked child abandons the parent's slot, with any locks in it that other threads held.
static SLOT: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

unsafe extern "C" {
    /// glibc's `atexit` that also gives the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn settings() -> Option<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::decode(&env::var(settings::VARIABLE).ok()?)).as_ref()
}

/// The spool, if this process has made one.
pub fn started() -> Option<&'static Process> {
    // SAFETY: the pointer is null or to a leaked slot.
    unsafe { SLOT.load(Ordering::Acquire).as_ref() }?.get()?.as_ref()
}

/// The spool, made now if need be. `None` if that failed.
pub fn current() -> Option<&'static Process> {
    if SLOT.load(Ordering::Acquire).is_null() {
        let fresh = Box::into_raw(Box::default());
        let _ = SLOT.compare_exchange(ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: the pointer is null or to a leaked slot.
    let slot = unsafe { SLOT.load(Ordering::Acquire).as_ref() }?;
    slot.get_or_init(|| start(settings()?)).as_ref()
}

fn start(settings: &'static Settings) -> Option<Process> {
    static HOOKS: Once = Once::new();
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(after_fork_in_child));
        on_exit(at_exit, ptr::null_mut());
    });
    let folder = Path::new(&settings.folder);
    let first_event = describe_process();
    // 48 bits: unique in any job, and exact as a JSON number.
    let id =
        std::hash::RandomState::new().hash_one((&first_event.host, first_event.pid, first_event.time_ns))
            >> 16;
    let (hidden, spool) = (folder.join(format!(".{id}")), folder.join(id.to_string()));
    match create_log(&hidden, &spool, first_event) {
        Ok(log) => {
            let process = Process { spool, log, window: Window::new(&settings.window) };
            process.window.update(&process, |_| {});
            Some(process)
        }
        Err(error) => {
            let pid = std::process::id();
            let errno = error.raw_os_error().unwrap_or(libc::EIO);
            let _ = fs::remove_dir_all(&hidden);
            if fs::create_dir(folder.join(format!("{}{pid}-{errno}", gpuscope_spool::FAILED_PREFIX))).is_err()
            {
                let folder = folder.display();
                let _ = writeln!(io::stderr(), "gpuscope: process {pid} runs unrecorded: {folder}: {error}");
            }
            None
        }
    }
}

/// The recorder removes the two empty folders above a spool when its command ends, but descendants may live on.
/// That can fall between two of these steps.
fn create_folders(spool: &Path, mut create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    const RETRIES: usize = 8;
    let folders: Vec<&Path> = spool.ancestors().take(3).collect();
    let mut attempt = || {
        folders.iter().rev().try_for_each(|folder| match create(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        })
    };
    for _ in 0..RETRIES {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => return outcome,
        }
    }
    attempt()
}

/// The spool gets its name only when it says whose it is.
fn create_log(hidden: &Path, spool: &Path, first_event: ProcessStart) -> io::Result<log::Writer> {
    create_folders(hidden, |folder| fs::create_dir(folder))?;
    let mut log = log::Writer::create(hidden)?;
    log.note_seen(first_event.time_ns);
    log.append(&Event::ProcessStart(first_event));
    fs::rename(hidden, spool)?;
    log.moved_to(spool);
    Ok(log)
}

fn describe_process() -> ProcessStart {
    let placement = launcher::placement(|name| env::var(name).ok());
    let mut arguments = fs::read("/proc/self/cmdline").unwrap_or_default();
    arguments.truncate(MAX_COMMAND_LINE_BYTES);
    ProcessStart {
        time_ns: clock::now_ns(),
        host: machine::host_name(),
        machine: machine::identity(),
        pid: std::process::id(),
        rank: placement.as_ref().map(|placement| placement.rank),
        rank_count: placement.and_then(|placement| placement.rank_count),
        command_line: String::from_utf8_lossy(&arguments).replace('\0', " ").trim_end().to_owned(),
        visible_devices: env::var("CUDA_VISIBLE_DEVICES").ok(),
    }
}

extern "C" fn after_fork_in_child() {
    guest::enter(|| {
        SLOT.store(ptr::null_mut(), Ordering::Release);
        tracer::abandon();
    });
}

/// Takes no lock, because `exit` may come from a signal handler that interrupted us.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    guest::enter(|| {
        if let Some(process) = started() {
            process.log.note_seen(clock::now_ns());
            process.log.note_exit(status as u8);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_is_made_wherever_the_recorder_tidies_up() {
        for tidy_before_step in 0..3 {
            let root = tempfile::tempdir().unwrap();
            let spool = root.path().join("spool/0/.7");
            let mut steps = 0..;
            let create = |folder: &Path| {
                if steps.next() == Some(tidy_before_step) {
                    spool.ancestors().skip(1).take(2).for_each(|empty| drop(fs::remove_dir(empty)));
                }
                fs::create_dir(folder)
            };
            create_folders(&spool, create).unwrap();
            assert!(spool.is_dir());
        }
    }

    #[test]
    fn a_removed_recording_stays_removed() {
        let root = tempfile::tempdir().unwrap();
        let outcome = create_folders(&root.path().join("gone/spool/0/.7"), |folder| fs::create_dir(folder));
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
