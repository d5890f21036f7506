//! Stands between the program and a library's functions, without knowing their types.
//!
//! All of them take only integers and pointers. So each gets a stub of two instructions, which hands its [`Hook`] and
//! the [`Call`] to a handler. A handler holds nothing to drop while it forwards: a cancelled thread or a C++ exception
//! may unwind through it.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod machine;
mod next;
mod objects;

use std::mem::transmute;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub use self::machine::Call;
pub use self::next::{Family, LIBC, MPI, Next, OPENMP, global};
pub use self::objects::{Object, for_each_object, is_own, load_count, overwrite};

/// `MPI_Rget_accumulate` has most.
pub const MAX_ARGUMENTS: usize = 13;

#[repr(C)]
pub struct Hook<Data: 'static> {
    /// First, where the stubs look for it.
    pub handler: unsafe extern "C-unwind" fn(&'static Hook<Data>, Call) -> usize,
    pub next: Next,
    pub data: Data,
}

pub struct Stub {
    pub next: &'static Next,
    pub code: unsafe extern "C" fn(),
}

impl Stub {
    pub fn address(&self) -> usize {
        self.code as usize
    }
}

/// Gives the [`Stub`] of a new hook. An `exported` one has the function's symbol. A `hidden` one must be patched in.
macro_rules! hook {
    (exported $name:expr, $($rest:tt)*) => { hook!(#[unsafe(export_name = $name)] => $name, $($rest)*) };
    (hidden $name:expr, $($rest:tt)*) => { hook!(#[allow(unused)] => $name, $($rest)*) };
    (#[$attribute:meta] => $name:expr, $family:expr, $handler:expr, $type:ty, $data:expr) => {{
        use $crate::host::linking as here;
        static HOOK: here::Hook<$type> =
            here::Hook { handler: $handler, next: here::Next::new(concat!($name, "\0"), &$family), data: $data };
        #[$attribute]
        #[unsafe(naked)]
        unsafe extern "C" fn code() {
            here::machine::stub!(HOOK)
        }
        here::Stub { next: &HOOK.next, code }
    }};
}
pub(crate) use hook;

type Word = usize;

/// Calls a function with more arguments than it may take, which does no harm.
///
/// # Safety
/// The arguments must suit the function at that address.
#[inline]
pub unsafe fn call_with_all(function: usize, arguments: &[Word; MAX_ARGUMENTS]) -> usize {
    #[rustfmt::skip]
    type Function = unsafe extern "C-unwind" fn(
        Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> Word;
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = *arguments;
    // SAFETY: the caller's promise.
    unsafe { transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m) }
}

/// Likewise, for up to six.
///
/// # Safety
/// The arguments must suit the function at that address.
#[inline]
pub unsafe fn call_with<const COUNT: usize>(function: usize, arguments: [Word; COUNT]) -> usize {
    type Function = unsafe extern "C-unwind" fn(Word, Word, Word, Word, Word, Word) -> Word;
    const { assert!(COUNT <= 6) };
    let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    unsafe { transmute::<usize, Function>(function)(a, b, c, d, e, f) }
}

impl<Data> Hook<Data> {
    /// Fails as a system call does if no library has the function: the program found it by looking for our symbol.
    ///
    /// # Safety
    /// The arguments must suit the function.
    #[inline]
    pub unsafe fn forward(&self, call: Call, arguments: [Word; 6]) -> usize {
        // SAFETY: the caller's promise, and libc gives the address of this thread's errno.
        unsafe {
            match self.next.find(call.return_address()) {
                Some(function) => call_with(function, arguments),
                None => {
                    *libc::__errno_location() = libc::ENOSYS;
                    usize::MAX
                }
            }
        }
    }
}

static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// Changes whenever an address may have come to mean other code.
#[inline]
pub fn generation() -> u32 {
    UNLOADS.load(Acquire)
}

/// `dlopen` is left alone, because it searches by who called it.
unsafe extern "C-unwind" fn unload(hook: &Hook<()>, call: Call) -> usize {
    // SAFETY: the arguments are the program's.
    let status = unsafe { hook.forward(call, call.registers()) };
    UNLOADS.fetch_add(1, AcqRel);
    status
}

static DLCLOSE: Stub = hook!(exported "dlclose", LIBC, unload, (), ());

/// Looking a function up is not safe in a signal handler, and clears what `dlerror` would say.
pub fn prepare() {
    let stubs = super::files::HOOKS.iter().chain(&super::signal::HOOKS).chain(&super::threads::HOOKS);
    stubs.chain([&DLCLOSE]).for_each(|stub| _ = stub.next.find(0));
    [&MPI, &OPENMP].into_iter().for_each(Family::note_if_linked);
    next::hide_from_weak_imports([&MPI, &OPENMP]);
}
