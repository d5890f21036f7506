//! Passes signals on to the program exactly once.
//!
//! The program shares our process group, so a signal to the group (Ctrl-C, `timeout`, a batch system)
//! reaches it directly, and a second one would make launchers and servers skip their clean-up. Only a
//! signal to the recorder alone needs passing on. The kernel does not say which it was, so a witness,
//! an idle `cat` in the same group, tells: it dies of a signal to the group.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, SIG_SETMASK, SIGCHLD, c_int, sigset_t};

/// The signals that others send, and that would end us.
fn passed_on() -> impl Iterator<Item = c_int> + Clone {
    use libc::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF,
        SIGIO, SIGPWR,
    ]
    .into_iter()
    .chain(SIGRTMIN()..=SIGRTMAX())
}

/// For the witness to die, and for a sender that goes through a job's processes one by one.
const WITNESS_DELAY: Duration = Duration::from_millis(50);

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: the set is a live local, for which zeros are valid.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Restores the default action of signals, without a core dump. Safe between `fork` and `exec`.
fn be_killable_by(signals: impl Iterator<Item = c_int> + Clone) {
    // SAFETY: the pointers are to live locals, and no handler is installed.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        signals.clone().for_each(|signal| _ = libc::signal(signal, SIG_DFL));
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(signals), ptr::null_mut());
    }
}

/// Ends this process as the program ended, so that shells and launchers see the same status.
pub fn die_of(signal: c_int) {
    be_killable_by([signal].into_iter());
    // SAFETY: this call takes no pointers.
    unsafe {
        // A core handler that reads from a pipe ignores the size limit.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::raise(signal);
    }
}

/// It reads a pipe from us, so it ends when we do.
fn start_witness() -> Option<Child> {
    let mut witness = Command::new("cat");
    witness.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        witness.pre_exec(|| {
            be_killable_by(passed_on());
            Ok(())
        })
    };
    witness.spawn().ok()
}

/// Holds signals back from all threads that start after it.
pub struct Relay {
    original_mask: sigset_t,
    ignored_children: bool,
    witness: Option<Child>,
}

impl Relay {
    pub fn new() -> Self {
        // With SIGXFSZ blocked, a write past `ulimit -f` fails as one to a full disk does.
        let blocked = set_of(passed_on().chain([SIGCHLD, libc::SIGXFSZ]));
        let mut original_mask = set_of([]);
        // SAFETY: the pointers are to live locals, and no handler is installed.
        let ignored_children = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut original_mask);
            libc::signal(SIGCHLD, SIG_DFL) == SIG_IGN
        };
        Self { original_mask, ignored_children, witness: start_witness() }
    }

    /// Starts the program with the signal state that we inherited.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let (mask, ignored_children) = (self.original_mask, self.ignored_children);
        // SAFETY: the closure makes only async-signal-safe calls, on its own copies.
        unsafe {
            command.pre_exec(move || {
                libc::signal(SIGCHLD, if ignored_children { SIG_IGN } else { SIG_DFL });
                libc::pthread_sigmask(SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            })
        };
        command.spawn()
    }

    /// Takes a pending signal of the set, waiting at most so long. Gives it with its `si_code`.
    fn take(signals: sigset_t, patience: Duration) -> Option<(c_int, c_int)> {
        let timeout =
            libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
        // SAFETY: zeros are a valid `siginfo_t`, and the pointers are to live locals.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&signals, &mut info, &timeout) > 0).then_some((info.si_signo, info.si_code))
        }
    }

    /// Whether the witness has died of a signal since it was last asked.
    fn group_was_signalled(&mut self) -> bool {
        let Some(Ok(Some(status))) = self.witness.as_mut().map(Child::try_wait) else { return false };
        self.witness = start_witness();
        status.signal().is_some()
    }

    fn pass_on(&mut self, program: &Child, signal: c_int, code: c_int) {
        thread::sleep(WITNESS_DELAY);
        let is_from_terminal = code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
        let went_to_group = self.group_was_signalled() || is_from_terminal;
        if went_to_group {
            // Whatever else came meanwhile is taken to be the group's too: `timeout` signals us and then the group.
            while Self::take(set_of(passed_on()), Duration::ZERO).is_some() {}
        }
        let pid = program.id() as libc::pid_t;
        // SAFETY: these calls take no pointers, and the pid is still our child's, as it is not yet reaped.
        unsafe {
            if !went_to_group || libc::getpgid(pid) != libc::getpgrp() {
                libc::kill(pid, signal);
            }
        }
    }

    /// Waits for the program to end, calling `meanwhile` about once a period. That gives the next period.
    pub fn wait(
        &mut self,
        program: &mut Child,
        mut period: Duration,
        mut meanwhile: impl FnMut() -> Duration,
    ) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = program.try_wait()? {
                return Ok(status);
            }
            match Self::take(set_of(passed_on().chain([SIGCHLD])), period) {
                Some((SIGCHLD, _)) | None => period = meanwhile(),
                Some((signal, code)) => self.pass_on(program, signal, code),
            }
        }
    }

    /// Lets new signals end the recorder. What is not converted by then is converted on first open.
    pub fn release(mut self) {
        while Self::take(set_of(passed_on()), Duration::ZERO).is_some() {}
        // SAFETY: the pointer is to a live local.
        unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(passed_on()), ptr::null_mut()) };
        if let Some(mut witness) = self.witness.take() {
            let _ = witness.kill();
            let _ = witness.wait();
        }
    }
}
