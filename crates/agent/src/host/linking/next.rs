//! Finds the function that a caller would have reached without us.
//!
//! Python's packages load private copies of MPI and OpenMP runtimes, several of one kind at times. Starting a region in one
//! copy while its code asks another for its thread number would give wrong results, so the answer depends on the caller.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use super::objects::{self, Object, is_own};

/// The functions of one kind of library.
pub struct Family {
    /// A function that all such libraries have, and how their functions' names begin.
    probe: &'static CStr,
    prefixes: &'static [&'static str],
    /// The program started with such a library, which so comes first for every caller.
    is_linked: AtomicBool,
}

pub static LIBC: Family = Family { probe: c"read", prefixes: &[], is_linked: AtomicBool::new(true) };
pub static MPI: Family =
    Family { probe: c"MPI_Comm_rank", prefixes: &["MPI_", "PMPI_"], is_linked: AtomicBool::new(false) };
pub static OPENMP: Family =
    Family { probe: c"GOMP_barrier", prefixes: &["omp_", "GOMP_"], is_linked: AtomicBool::new(false) };

fn symbol(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the scope is live and the name ends with a zero. An error of ours must not wait for the program's `dlerror`.
    unsafe {
        Some(libc::dlsym(scope, name.as_ptr()) as usize).filter(|&address| {
            address != 0 || {
                libc::dlerror();
                false
            }
        })
    }
}

/// What the program itself would find, which for data is its own copy.
pub fn global(name: &CStr) -> Option<usize> {
    symbol(libc::RTLD_DEFAULT, name)
}

/// In a loaded library and those that it needs.
fn below(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: the name ends with a zero. The library is loaded already, so closing the handle does not unload it.
    unsafe {
        let handle = Some(library).filter(|library| !library.is_empty())?;
        let handle = libc::dlopen(handle.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            libc::dlerror();
            return None;
        }
        let found = symbol(handle, name);
        super::DLCLOSE.next.find(0).inspect(|&close| _ = super::call_with(close, [handle as usize]));
        found.filter(|&address| !is_own(address))
    }
}

impl Object {
    /// In it and the libraries that it needs.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        below(&self.path, name)
    }
}

impl Family {
    /// Before the program can have loaded anything by itself.
    pub fn note_if_linked(&self) {
        self.is_linked.store(symbol(libc::RTLD_NEXT, self.probe).is_some(), Relaxed);
    }

    fn has(&self, name: &CStr) -> bool {
        self.prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix.as_bytes()))
    }

    /// Whether the loader has bound another of the caller's imports to that library, and none to the other.
    fn is_bound_to(&self, caller: &Object, library: usize, other: usize) -> bool {
        // SAFETY: the caller is running, so it is loaded.
        let targets: Vec<usize> =
            unsafe { caller.imports().filter(|(name, _)| self.has(name)).map(|(_, slot)| *slot).collect() };
        let is_used = |address| {
            Object::containing(address)
                .is_some_and(|object| targets.iter().any(|&target| object.contains(target)))
        };
        is_used(library) && !is_used(other)
    }

    /// Also for data, and for functions that have no hook.
    pub fn look_up(&self, name: &CStr, caller: usize) -> Option<usize> {
        let shared = symbol(libc::RTLD_NEXT, name);
        if self.is_linked.load(Relaxed) && (shared.is_some() || self.prefixes.is_empty()) {
            return shared;
        }
        let caller = Object::containing(caller);
        let private = caller.as_ref().and_then(|caller| Some((caller, below(&caller.path, name)?)));
        match (private, shared) {
            // The shared one may have been loaded after the caller was bound.
            (Some((caller, private)), Some(shared))
                if private != shared && self.is_bound_to(caller, private, shared) =>
            {
                Some(private)
            }
            (_, Some(found)) | (Some((_, found)), None) => Some(found),
            // The caller may be libffi, or may have left by a jump.
            (None, None) => {
                let mut libraries: Vec<CString> = Vec::new();
                objects::for_each_object(|object| libraries.push(object.path.clone()));
                libraries.iter().find_map(|library| below(library, name))
            }
        }
    }
}

/// A program that can do without a library tests for it by a weak symbol, which the loader has bound to our hook.
pub fn hide_from_weak_imports(families: [&Family; 2]) {
    let is_absent = |name: &CStr| {
        families.iter().any(|family| !family.is_linked.load(Relaxed) && family.has(name))
            && symbol(libc::RTLD_NEXT, name).is_none()
    };
    // SAFETY: these objects stay loaded, and without us such a word would be 0.
    objects::for_each_object(|object| unsafe {
        for (_, word) in object.imports().filter(|&(name, word)| is_own(*word) && is_absent(name)) {
            object.overwrite(word, 0);
        }
    });
}

/// What one caller gets.
struct Answer {
    caller: usize,
    function: AtomicUsize,
    generation: AtomicU32,
    older: Option<&'static Answer>,
}

pub struct Next {
    name: &'static str,
    family: &'static Family,
    /// What all callers get, or 0.
    for_all: AtomicUsize,
    /// The newest. They are never freed.
    answers: AtomicPtr<Answer>,
}

impl Next {
    /// The name ends with a zero.
    pub const fn new(name: &'static str, family: &'static Family) -> Self {
        Self { name, family, for_all: AtomicUsize::new(0), answers: AtomicPtr::new(ptr::null_mut()) }
    }

    pub fn name(&self) -> &'static CStr {
        CStr::from_bytes_with_nul(self.name.as_bytes()).unwrap_or_default()
    }

    #[inline]
    pub fn find(&self, caller: usize) -> Option<usize> {
        match self.for_all.load(Relaxed) {
            0 => self.find_for(caller),
            function => Some(function),
        }
    }

    fn find_for(&self, caller: usize) -> Option<usize> {
        // Callers on one page are in one library.
        let (page, generation) = (caller >> 12, super::generation());
        // SAFETY: the pointer is null or to a leaked answer.
        let newest = unsafe { self.answers.load(Acquire).as_ref() };
        let known = std::iter::successors(newest, |answer| answer.older).find(|answer| answer.caller == page);
        if let Some(answer) = known.filter(|answer| answer.generation.load(Acquire) == generation) {
            return Some(answer.function.load(Relaxed));
        }
        // SAFETY: libc gives the address of this thread's errno.
        let (errno, saved_errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
        let function = self.family.look_up(self.name(), caller);
        match (function, known) {
            (None, _) => {}
            (Some(function), _) if self.family.is_linked.load(Relaxed) => {
                self.for_all.store(function, Relaxed)
            }
            (Some(function), Some(answer)) => {
                answer.function.store(function, Relaxed);
                answer.generation.store(generation, Release);
            }
            // If two threads do this at once, one answer is lost and found again.
            (Some(function), None) => {
                let answer = Answer {
                    caller: page,
                    function: function.into(),
                    generation: generation.into(),
                    older: newest,
                };
                self.answers.store(Box::into_raw(Box::new(answer)), Release);
            }
        }
        // SAFETY: as above, on the same thread.
        unsafe { *errno = saved_errno };
        function
    }
}
