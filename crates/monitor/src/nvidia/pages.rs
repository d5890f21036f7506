//! Gives NVML its memory in one step. As it starts it clears 12 MB or more of globals, and taking those pages one
//! fault at a time is a third of a query.

use std::ffi::{CStr, c_int, c_void};

/// Beyond this, a library is unlikely to touch it all.
const MAX_BYTES: usize = 32 << 20;
/// From Linux 5.14 on.
const MADV_POPULATE_WRITE: c_int = 23;

/// # Safety
/// Only `dl_iterate_phdr` may call this.
unsafe extern "C" fn advise_if_nvml(library: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, whose name and headers live during the call.
    let (base, name, segments) = unsafe {
        let library = &*library;
        let segments = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
        (library.dlpi_addr, CStr::from_ptr(library.dlpi_name), segments)
    };
    if !name.to_bytes().ends_with(super::LIBRARY.as_bytes()) {
        return 0;
    }
    // SAFETY: this call takes no pointers.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD) {
        let at = |offset| (base + segment.p_vaddr + offset) as usize;
        let start = at(segment.p_filesz).next_multiple_of(page_bytes);
        if let bytes @ 1..=MAX_BYTES = at(segment.p_memsz).saturating_sub(start) {
            for advice in [libc::MADV_HUGEPAGE, MADV_POPULATE_WRITE] {
                // SAFETY: the range is mapped, and neither advice changes what it holds. A kernel may refuse both.
                unsafe { libc::madvise(std::ptr::without_provenance_mut(start), bytes, advice) };
            }
        }
    }
    1
}

/// Runs NVML's start, which is left to report any failure to load it.
pub fn with_memory_ready<T>(start: impl FnOnce() -> T) -> T {
    let name = std::ffi::CString::new(super::LIBRARY).expect("it has no NUL");
    // SAFETY: the name is a C string, of the library that is about to be loaded anyway.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
    if handle.is_null() {
        return start();
    }
    // SAFETY: the callback ignores its data.
    unsafe { libc::dl_iterate_phdr(Some(advise_if_nvml), std::ptr::null_mut()) };
    let outcome = start();
    // SAFETY: the handle is ours and is closed once. A later start can then load a library that was replaced.
    unsafe { libc::dlclose(handle) };
    outcome
}
