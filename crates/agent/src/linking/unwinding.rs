//! Lets the program's unwinding pass through our frames: that of a cancelled thread, of `pthread_exit` and of an exception.
//!
//! The agent has an unwinder of its own. Rust's personality routine would hand it the state of the program's, and crash.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const CONTINUE_UNWIND: c_int = 8;

type Personality = unsafe extern "C" fn(c_int, c_int, u64, usize, usize) -> c_int;

unsafe extern "C" {
    /// The compiler makes this word, and the unwind tables of all our functions point to it.
    #[link_name = "DW.ref.rust_eh_personality"]
    safe static PERSONALITY: AtomicUsize;
}

static RUSTS_PERSONALITY: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn personality(
    version: c_int,
    actions: c_int,
    class: u64,
    exception: usize,
    state: usize,
) -> c_int {
    if !std::thread::panicking() {
        return CONTINUE_UNWIND;
    }
    // SAFETY: the word held such a function, and the arguments are those of our own unwinder.
    unsafe {
        let rusts = std::mem::transmute::<usize, Personality>(RUSTS_PERSONALITY.load(Relaxed));
        rusts(version, actions, class, exception, state)
    }
}

/// To be called once, before any function is wrapped.
pub fn ignore_foreign_unwinding() {
    RUSTS_PERSONALITY.store(PERSONALITY.load(Relaxed), Relaxed);
    PERSONALITY.store(personality as Personality as usize, Relaxed);
}
