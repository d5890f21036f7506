//! The sampler's signal, shared with the program.
//!
//! It is SIGURG, because that is ignored by default and does not queue: one that arrives after an `exec`, or after the
//! program has reset its handlers, does no harm. Debuggers pass it silently, and SIGPROF stays free for gprof.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::{mem, ptr};

use libc::{
    SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, sigaction, sigset_t,
};

use super::linking::{Call, Hook, LIBC, Stub, hook};
use super::sampler;

pub const SIGNAL: c_int = libc::SIGURG;
/// The `si_code`s of a descriptor's signals. Those of a socket's urgent data have another.
const POLL_CODES: std::ops::RangeInclusive<c_int> = 1..=6;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
/// What the program believes to be installed. The kernel keeps only so much of a mask.
static HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);
static MASK: AtomicU64 = AtomicU64::new(0);

/// What our timers' signals carry.
pub fn timer_mark() -> *mut c_void {
    HANDLER.as_ptr().cast()
}

fn bit_of(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn bits_of(set: &sigset_t) -> u64 {
    // SAFETY: a set begins with the word of the first 64 signals.
    unsafe { ptr::from_ref(set).cast::<u64>().read() }
}

fn set_of(bits: u64) -> sigset_t {
    // SAFETY: as above, and zeros are a valid set.
    unsafe {
        let mut set: sigset_t = mem::zeroed();
        (&raw mut set).cast::<u64>().write(bits);
        set
    }
}

fn change_mask(how: c_int, bits: u64) {
    // SAFETY: the pointer is to a live local of that size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const bits, 0usize, size_of::<u64>()) };
}

fn program_handles_it() -> bool {
    ![SIG_DFL, SIG_IGN].contains(&HANDLER.load(Acquire))
}

fn programs_action() -> sigaction {
    let (sa_sigaction, sa_flags) = (HANDLER.load(Acquire), FLAGS.load(Relaxed));
    sigaction { sa_sigaction, sa_flags, sa_mask: set_of(MASK.load(Relaxed)), sa_restorer: None }
}

unsafe extern "C-unwind" fn on_signal(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
) {
    // SAFETY: the kernel passes both, a timer's signal has a value, and the handler is one that the program installed.
    unsafe {
        let code = (*info).si_code;
        if POLL_CODES.contains(&code)
            || code == libc::SI_TIMER && (*info).si_value().sival_ptr == timer_mark()
        {
            return sampler::on_tick(&*context);
        }
        let action = programs_action();
        if [SIG_DFL, SIG_IGN].contains(&action.sa_sigaction) {
            return;
        }
        if action.sa_flags & SA_RESETHAND != 0 {
            HANDLER.store(SIG_DFL, Release);
        }
        let itself = if action.sa_flags & SA_NODEFER == 0 { bit_of(signal) } else { 0 };
        change_mask(libc::SIG_SETMASK, bits_of(&(*context).uc_sigmask) | bits_of(&action.sa_mask) | itself);
        type Handler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut libc::ucontext_t);
        mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
    }
}

fn real_sigaction(new: *const sigaction, old: &mut sigaction) {
    type Function = unsafe extern "C" fn(c_int, *const sigaction, *mut sigaction) -> c_int;
    let Some(real) = HOOKS[0].next.find(0) else { return };
    // SAFETY: that is the function's type, and the pointers are null or live.
    unsafe { mem::transmute::<usize, Function>(real)(SIGNAL, new, old) };
}

/// Takes note of the program's action, and installs ours with those of its flags that only the kernel can follow.
fn stand_in_for(theirs: &sigaction) {
    FLAGS.store(theirs.sa_flags, Relaxed);
    MASK.store(bits_of(&theirs.sa_mask), Relaxed);
    HANDLER.store(theirs.sa_sigaction, Release);
    let flags = if program_handles_it() { theirs.sa_flags & (SA_RESTART | SA_ONSTACK) } else { SA_RESTART };
    let sa_sigaction = on_signal as *const () as usize;
    let ours = sigaction {
        sa_sigaction,
        sa_flags: flags | SA_SIGINFO,
        sa_mask: set_of(u64::MAX),
        sa_restorer: None,
    };
    real_sigaction(&ours, &mut programs_action());
}

pub fn install() {
    let mut inherited = programs_action();
    real_sigaction(ptr::null(), &mut inherited);
    stand_in_for(&inherited);
    IS_INSTALLED.store(true, Release);
}

/// A new thread has often inherited a mask of all signals.
pub fn unblock() {
    if !program_handles_it() {
        change_mask(libc::SIG_UNBLOCK, bit_of(SIGNAL));
    }
}

fn is_ours(signal: usize) -> bool {
    signal as c_int == SIGNAL && IS_INSTALLED.load(Acquire)
}

unsafe extern "C-unwind" fn set_action(hook: &Hook<()>, call: Call) -> usize {
    let arguments @ [signal, new, old, ..] = call.registers();
    // SAFETY: the arguments are those of `sigaction`, whose pointers are null or live, and may be equal.
    unsafe {
        if !is_ours(signal) {
            return hook.forward(call, arguments);
        }
        let before = programs_action();
        (new as *const sigaction).as_ref().inspect(|new| stand_in_for(new));
        (old as *mut sigaction).as_mut().into_iter().for_each(|old| *old = before);
    }
    0
}

/// The hook's data are the flags that the function stands for.
unsafe extern "C-unwind" fn set_handler(hook: &Hook<c_int>, call: Call) -> usize {
    let arguments @ [signal, sa_sigaction, ..] = call.registers();
    if !is_ours(signal) || sa_sigaction == libc::SIG_ERR {
        // SAFETY: the arguments are the program's.
        return unsafe { hook.forward(call, arguments) };
    }
    let before = HANDLER.load(Acquire);
    stand_in_for(&sigaction { sa_sigaction, sa_flags: hook.data, sa_mask: set_of(0), sa_restorer: None });
    before
}

/// A program that blocks all signals means those that it could get, and is still sampled.
unsafe extern "C-unwind" fn set_mask(hook: &Hook<()>, call: Call) -> usize {
    let (mut arguments, wholesale) =
        (call.registers(), bit_of(SIGNAL) | bit_of(libc::SIGPROF) | bit_of(libc::SIGWINCH));
    let is_blocking =
        arguments[0] as c_int != libc::SIG_UNBLOCK && IS_INSTALLED.load(Acquire) && !program_handles_it();
    // SAFETY: the set is null or live, and so is the one that takes its place.
    unsafe {
        let bits = (arguments[1] as *const sigset_t).as_ref().filter(|_| is_blocking).map_or(0, bits_of);
        let spared = set_of(bits & !bit_of(SIGNAL));
        if bits & wholesale == wholesale {
            arguments[1] = &raw const spared as usize;
        }
        hook.forward(call, arguments)
    }
}

pub static HOOKS: [Stub; 8] = [
    hook!(exported "sigaction", LIBC, set_action, (), ()),
    hook!(exported "signal", LIBC, set_handler, c_int, SA_RESTART),
    hook!(exported "bsd_signal", LIBC, set_handler, c_int, SA_RESTART),
    hook!(exported "ssignal", LIBC, set_handler, c_int, SA_RESTART),
    hook!(exported "sysv_signal", LIBC, set_handler, c_int, SA_RESETHAND | SA_NODEFER),
    hook!(exported "__sysv_signal", LIBC, set_handler, c_int, SA_RESETHAND | SA_NODEFER),
    hook!(exported "sigprocmask", LIBC, set_mask, (), ()),
    hook!(exported "pthread_sigmask", LIBC, set_mask, (), ()),
];
