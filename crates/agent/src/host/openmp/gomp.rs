//! GNU's runtime has no interface for tools, so its entry points are wrapped, and with them the function of each region.

use std::sync::atomic::{AtomicBool, Ordering};

use gpuscope_spool::host::Gap;

use crate::guest;
use crate::host::linking::{self, Call, Hook, Next, OPENMP, Object, Stub, hook};

static THREAD_NUMBER: Next = Next::new("omp_get_thread_num\0", &OPENMP);
static TEAM_SIZE: Next = Next::new("omp_get_num_threads\0", &OPENMP);

/// What the team gets in place of the region's own data.
#[repr(C)]
struct Shared {
    /// The runtime looks for a region's task reductions in the first word of its data.
    first_word: usize,
    outlined: usize,
    data: usize,
    site: u32,
    thread_number: usize,
    team_size: usize,
}

unsafe extern "C-unwind" fn work(shared: &Shared) {
    let thread = guest::enter(|| {
        let thread = super::current()?;
        // SAFETY: both take no arguments.
        let [number, size] = [shared.thread_number, shared.team_size]
            .map(|query| unsafe { linking::call_with(query, []) } as u32);
        thread.openmp.outlined.set(shared.outlined);
        super::begin_work(thread, shared.site, number, size).map(|()| thread)
    });
    // SAFETY: they are what the program gave to the runtime.
    unsafe { linking::call_with(shared.outlined, [shared.data]) };
    guest::enter(|| thread.inspect(|thread| thread.openmp.end_work()).is_some());
}

/// LLVM's runtime has GNU's entry points too, and tells of those regions by itself.
fn is_gnus(entry_point: usize, outlined: usize) -> bool {
    static HAS_TASKS: AtomicBool = AtomicBool::new(false);
    let llvms = OPENMP.look_up(c"__kmpc_fork_call", outlined);
    if Object::containing(entry_point).zip(llvms).is_some_and(|(runtime, llvms)| runtime.contains(llvms)) {
        return false;
    }
    let is_task =
        |name: &std::ffi::CStr| name == c"GOMP_task" || name.to_bytes().starts_with(b"GOMP_taskloop");
    // SAFETY: its code is running, so it is loaded.
    let has_tasks = Object::containing(outlined)
        .is_some_and(|code| unsafe { code.imports() }.any(|(name, _)| is_task(name)));
    if has_tasks && !HAS_TASKS.swap(true, Ordering::Relaxed) {
        crate::host::note(Gap::OpenMpTasks);
    }
    true
}

/// The hook's data says whether the region has task reductions.
unsafe extern "C-unwind" fn parallel(hook: &Hook<bool>, call: Call) -> usize {
    let mut arguments @ [outlined, data, ..] = call.arguments();
    // The return address can be that of a tail call, but the region's function is always beside its caller.
    let Some(entry_point) = hook.next.find(outlined) else { return 0 };
    let begun = guest::enter(|| {
        let (thread, thread_number, team_size) =
            (super::current()?, THREAD_NUMBER.find(outlined)?, TEAM_SIZE.find(outlined)?);
        thread.openmp.forwarded.set(outlined);
        let site = super::begin_region(thread, outlined, || is_gnus(entry_point, outlined))?;
        // SAFETY: such a region's data begin with a pointer.
        let first_word = if hook.data { unsafe { *(data as *const usize) } } else { 0 };
        Some((thread, Shared { first_word, outlined, data, site, thread_number, team_size }))
    });
    if let Some((_, shared)) = &begun {
        (arguments[0], arguments[1]) = (work as *const () as usize, std::ptr::from_ref(shared) as usize);
    }
    // SAFETY: the arguments are the program's, or `work` and what that expects, which outlives the region.
    let result = unsafe { linking::call_with_all(entry_point, &arguments) };
    guest::enter(|| begun.and_then(|(thread, shared)| super::end_region(thread, shared.site)));
    result
}

unsafe extern "C-unwind" fn barrier(hook: &Hook<()>, call: Call) -> usize {
    let state =
        crate::host::threads::known().map(|thread| &thread.openmp).filter(|state| state.outlined.get() != 0);
    // A region that ends with a barrier may jump to it.
    let caller = state
        .filter(|_| linking::is_own(call.return_address()))
        .map_or(call.return_address(), |state| state.outlined.get());
    let Some(entry_point) = hook.next.find(caller) else { return 0 };
    state.inspect(|state| state.pause());
    // SAFETY: the arguments are the program's.
    let result = unsafe { linking::call_with(entry_point, call.registers()) };
    state.inspect(|state| state.resume());
    result
}

macro_rules! hooks {
    ($($handler:ident: $type:ty = $data:expr => $($name:literal)+;)+) => {
        &[$($(hook!(exported concat!("GOMP_", $name), OPENMP, $handler, $type, $data)),+),+]
    };
}

#[used]
static HOOKS: &[Stub] = hooks! {
    parallel: bool = false => "parallel" "parallel_sections" "parallel_loop_static" "parallel_loop_dynamic"
        "parallel_loop_guided" "parallel_loop_runtime" "parallel_loop_nonmonotonic_dynamic"
        "parallel_loop_nonmonotonic_guided" "parallel_loop_nonmonotonic_runtime" "parallel_loop_maybe_nonmonotonic_runtime";
    parallel: bool = true => "parallel_reductions";
    barrier: () = () => "barrier" "barrier_cancel" "loop_end" "loop_end_cancel" "sections_end" "sections_end_cancel"
        "single_copy_start" "single_copy_end";
};
