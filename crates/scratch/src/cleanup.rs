//! The scratch paths of this process, and the signal handler that removes them before the process dies.
//!
//! The handler is installed when a path is made, and only for signals that would kill the process anyway. So a signal
//! that is ignored stays ignored, a command's own handler stays, and a child starts with what gpuscope inherited.

use std::ffi::CString;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, fence};
use std::sync::{Mutex, PoisonError, TryLockError};
use std::{mem, process, ptr};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ, c_int, sighandler_t};

use crate::remove::remove;

#[derive(Clone, PartialEq)]
pub struct Entry {
    /// A forked child leaves the paths of its parent alone.
    pub pid: u32,
    pub path: CString,
}

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// A signal that came while the entries were locked, or 0. Whoever unlocks them acts on it.
static PENDING_SIGNAL: AtomicI32 = AtomicI32::new(0);
static EXITS_ON_SIGNAL: AtomicBool = AtomicBool::new(false);

fn disposition(signal: c_int) -> sighandler_t {
    // SAFETY: zeros are a valid `sigaction`, the pointer is to a live local, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn handler() -> sighandler_t {
    extern "C" fn on_signal(signal: c_int) {
        // `signal_hook` also calls the handler that it has replaced, and the command then ends by itself.
        if disposition(signal) == handler() {
            PENDING_SIGNAL.store(signal, SeqCst);
            end_if_signalled();
        }
    }
    on_signal as *const () as sighandler_t
}

fn install(signal: c_int) {
    // SAFETY: the handler makes only async-signal-safe calls. It tries the lock and never waits for it.
    unsafe { libc::signal(signal, handler()) };
}

/// It never unlocks the entries, so other threads can make no new path.
fn end_if_signalled() {
    // Either the handler finds the lock free, or the thread that frees it finds the signal.
    fence(SeqCst);
    let signal = PENDING_SIGNAL.load(SeqCst);
    let entries = match (signal != 0).then(|| ENTRIES.try_lock()) {
        Some(Ok(entries)) => entries,
        Some(Err(TryLockError::Poisoned(poisoned))) => poisoned.into_inner(),
        None | Some(Err(TryLockError::WouldBlock)) => return,
    };
    entries.iter().filter(|entry| entry.pid == process::id()).for_each(|entry| remove(&entry.path));
    // SAFETY: these calls are async-signal-safe, zeros are an empty set, and the pointer is to a live local.
    unsafe {
        if EXITS_ON_SIGNAL.load(SeqCst) && matches!(signal, SIGHUP | SIGINT | SIGTERM) {
            libc::_exit(0);
        }
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        libc::raise(signal);
        // The first process of a container does not die of its own signal.
        libc::_exit(128 + signal);
    }
}

/// A signal takes effect only when `change` is done.
pub fn with_entries<T>(change: impl FnOnce(&mut Vec<Entry>) -> T) -> T {
    let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ];
    fatal.into_iter().filter(|&signal| disposition(signal) == SIG_DFL).for_each(install);
    let outcome = change(&mut ENTRIES.lock().unwrap_or_else(PoisonError::into_inner));
    end_if_signalled();
    outcome
}

/// For short work that must not stop half-way. It must not itself make or drop anything of this crate.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    with_entries(|_| work())
}

/// For a server, whose usual end is a signal: SIGINT, SIGTERM and SIGHUP then clean up and exit with status 0.
/// Under `nohup`, SIGHUP stays ignored.
pub fn exit_on_signal() {
    EXITS_ON_SIGNAL.store(true, SeqCst);
    [SIGINT, SIGTERM].into_iter().chain((disposition(SIGHUP) != SIG_IGN).then_some(SIGHUP)).for_each(install);
}
