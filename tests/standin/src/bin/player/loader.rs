//! Runs code while this thread holds the loader's lock, as a library's constructor does.

use std::cell::Cell;
use std::ptr;

/// A deadlock ends with SIGALRM after so long.
const LONGEST_S: u32 = 60;

thread_local!(static BODY: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) });

extern "C" fn run_body(_: i32) {
    // SAFETY: the signal is raised on the thread that lends the closure, during the loan.
    unsafe { (*BODY.get().cast::<&mut dyn FnMut()>())() };
}

/// The library's constructor must raise SIGUSR1.
pub fn inside_constructor(library: &str, mut body: &mut dyn FnMut()) {
    BODY.set(ptr::from_mut(&mut body).cast());
    // SAFETY: the handler interrupts nothing but that call to `raise`, which is all that the library does.
    unsafe {
        libc::signal(libc::SIGUSR1, run_body as *const () as usize);
        libc::alarm(LONGEST_S);
        libloading::Library::new(library).unwrap();
        libc::alarm(0);
    }
}
