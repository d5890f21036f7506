//! Puts what is missing on the host's side into words.

use std::io;

use gpuscope_model::diagnostic::Diagnostic;
use gpuscope_model::diagnostic::Severity::{Error, Note, Warning};
use gpuscope_model::host::Usage;
use gpuscope_model::units;
use gpuscope_spool::event::Trouble;
use gpuscope_spool::host::{CALLS_AT_FIRST, CALLS_EACH_SECOND, Gap};
use gpuscope_spool::preload::Unfollowed;

fn unfollowed(program: &str, cause: Unfollowed) -> Diagnostic {
    let inside = "Put `gpuscope record` directly before that program.";
    let (what, why, advice) = match cause {
        Unfollowed::ClearedEnvironment => {
            ("is not recorded", "it was started without gpuscope's environment variables", inside)
        }
        Unfollowed::NoPreload => {
            ("has no CPU samples, MPI calls or files", "it was started without LD_PRELOAD", inside)
        }
        Unfollowed::NoAccess => (
            "is not recorded",
            "it runs as another user or in a sandbox, and cannot reach the recording or gpuscope's library",
            inside,
        ),
        Unfollowed::OtherPlatform => (
            "is not recorded",
            "it is built for 32 bits, another processor, musl or an older glibc than gpuscope is",
            "gpuscope's wheel can record any 64-bit program with glibc 2.28 or later.",
        ),
        Unfollowed::Privileged => (
            "is not recorded",
            "it is set-user-ID or set-group-ID",
            "Put `gpuscope record` inside it, as in: sudo gpuscope record -- ./app",
        ),
    };
    // Python runs it so to find a library.
    let severity = if program == "ldconfig" { Note } else { Warning };
    Diagnostic::new(
        severity,
        "not_followed",
        format!("The program {program} {what}, because {why}. The same goes for what it starts."),
    )
    .advice(advice)
}

pub fn of_gap(gap: &Gap) -> Diagnostic {
    let unwatched = |message: String| Diagnostic::new(Warning, "not_watched", message);
    match gap {
        Gap::NoSampler(errno) => {
            unwatched(format!("A thread has no CPU samples, because it got neither a perf event nor a timer: {}.", io::Error::from_raw_os_error(*errno)))
                .advice("Raise the limit on pending signals (ulimit -i).")
        }
        Gap::NoOutsideSampler(errno) => {
            unwatched(format!("The static program has no CPU samples, because the recorder got no perf event: {}.", io::Error::from_raw_os_error(*errno)))
                .advice("That takes a kernel.perf_event_paranoid of at most 2, and no seccomp filter.")
        }
        Gap::PythonVersion(version) => unwatched(format!("Python's functions are not shown, because the frames of version {version} are not known."))
            .advice("Versions 3.6 to 3.14 are, if they are not free-threaded."),
        Gap::Stdio => unwatched("What goes through C's streams is not counted, because this C library's cannot be reached.".to_owned()),
        Gap::MpiAbi => unwatched("MPI calls have only their times, because the library is of neither Open MPI's family nor MPICH's.".to_owned()),
        Gap::OpenMpTool => unwatched("OpenMP regions are not timed, because the runtime serves one tool and has another.".to_owned())
            .advice("Unset OMP_TOOL_LIBRARIES, or leave out that tool."),
        Gap::OpenMpTasks => Diagnostic::new(Note, "openmp_tasks", "The program has OpenMP tasks. Those that libgomp runs at a barrier count as barrier time.")
            .advice("LLVM's libomp tells them apart."),
        Gap::StaticProgram => Diagnostic::new(
            Note,
            "static_program",
            "The program is linked statically, so it was sampled from outside: without its callers, time in the kernel, MPI calls, OpenMP regions and files.",
        )
        .advice("Link it dynamically for those."),
        Gap::SignalUnavailable => unwatched("The program began with SIGURG ignored or blocked. CPU samples come by that signal, so it has none while that lasts.".to_owned())
            .advice("Start it from a parent that leaves SIGURG alone."),
        Gap::NotWrapped(errno) => unwatched(format!("Some library calls and threads are not seen, because their functions could not be wrapped: {}.", io::Error::from_raw_os_error(*errno)))
            .advice("A security policy may forbid changes to loaded libraries."),
        Gap::Unfollowed { program, cause } => unfollowed(program, *cause),
        Gap::Panic(text) => super::super::diagnose::describe(&Trouble::Panic(text.clone())),
    }
}

pub fn timer() -> Diagnostic {
    let message = "perf events are not to be had here, so CPU samples come from a timer, at most one for each tick of the kernel.";
    Diagnostic::new(Note, "timer_sampler", message)
}

/// Only a note, since a farm of serial tasks looks the same.
pub fn alone_in_mpi(launched_count: u32) -> Diagnostic {
    let message =
        format!("The launcher started {launched_count} ranks, but MPI_COMM_WORLD has only one in each.");
    Diagnostic::new(Note, "alone_in_mpi", message).advice(
        "If they should work together, use the mpirun of the MPI that the program was built with, or try the choices of srun --mpi=list.",
    )
}

pub fn damaged_totals() -> Diagnostic {
    Diagnostic::new(
        Error,
        "damaged_spool",
        "The process's totals are cut or damaged, so those of MPI, OpenMP and files are too low.",
    )
}

/// The same words for each process, so that a report tells it once.
pub fn untraced(usage: &Usage) -> Option<Diagnostic> {
    let what = match (usage.untraced_mpi_calls, usage.untraced_io_calls) {
        (0, 0) => return None,
        (_, 0) => "MPI",
        (0, _) => "I/O",
        _ => "MPI and I/O",
    };
    let [at_first, each_second] = [CALLS_AT_FIRST, CALLS_EACH_SECOND].map(|calls| units::count(calls as u64));
    let message = format!(
        "After {at_first} {what} calls, only {each_second} a second are on the timeline. Totals hold all of them."
    );
    Some(
        Diagnostic::new(Note, "calls_folded", message)
            .count(usage.untraced_mpi_calls.saturating_add(usage.untraced_io_calls)),
    )
}

pub fn open_call(name: &str, site: Option<String>, is_running: bool) -> Diagnostic {
    let site = site.map_or(String::new(), |site| format!(" from {site}"));
    let fate = if is_running { "has not returned yet" } else { "never returned" };
    Diagnostic::new(Warning, "unfinished_mpi_call", format!("{name}{site} {fate}, and is not in the totals."))
}
