//! Puts into words why a profile has less than was asked for.

use gpuscope_model::diagnostic::Diagnostic;
use gpuscope_model::diagnostic::Severity::{Error, Note, Warning};
use gpuscope_model::{names, units};
use gpuscope_spool::profile::{Obstacle, Refusal};

use super::profile::Profile;

const NAMED_KERNELS: usize = 3;

pub fn refusal(refusal: &Refusal) -> Diagnostic {
    let (cause, advice) = refusal.explain();
    let message = format!(
        "There are no hardware counters, because {cause} ({}). Kernels have their times and launch statistics.",
        refusal.reason
    );
    Diagnostic::new(Error, "counters_refused", message).advice(advice)
}

fn list(symbols: &[&str]) -> String {
    let full: Vec<String> =
        symbols.iter().map(|&symbol| names::demangle(symbol).unwrap_or(symbol.to_owned())).collect();
    let named: Vec<&str> = full.iter().take(NAMED_KERNELS).map(String::as_str).collect();
    match (names::short_names(&named).join(", "), full.len().saturating_sub(NAMED_KERNELS)) {
        (named, 0) => named,
        (named, more) => format!("{named} and {more} more"),
    }
}

fn reason(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Communicates => {
            "a kernel that waits for its peers would hang if it were held or replayed".to_owned()
        }
        Obstacle::HostArgument => {
            "a kernel that is handed pinned memory may wait for the host, and would hang if that were held"
                .to_owned()
        }
        Obstacle::ReachesOutside => {
            "printing, launching kernels, or using the memory of the host or of another GPU, cannot be undone"
                .to_owned()
        }
        Obstacle::SharedMemory(call) => format!(
            "the program called {call}, and so has memory that cannot be saved or that others may write"
        ),
        Obstacle::Heap => "malloc and free on the device cannot be undone".to_owned(),
        Obstacle::ManagedMemoryChanged => {
            "managed memory that is no argument changed meanwhile, which may be another thread's doing"
                .to_owned()
        }
        Obstacle::ManagedMemoryShared => {
            "it is handed managed memory, which another thread of the program may be writing".to_owned()
        }
        Obstacle::NoRoom => "the GPU has no room for a copy of the program's memory".to_owned(),
        Obstacle::Unflushed => "the GPU has no room for three times its L2 cache".to_owned(),
        Obstacle::NeverIdle => {
            "the GPU did not become idle, as when a kernel stays running or has failed".to_owned()
        }
        Obstacle::Slow => {
            "it had not ended after --patience, as when it waits for a later kernel, so it was left to run"
                .to_owned()
        }
        Obstacle::MayWait(cause) => {
            let cause = cause.as_deref().map_or(String::new(), |cause| format!(", and {}", reason(cause)));
            format!("it has a loop that may wait for later work, so only a replay measures it safely{cause}")
        }
        Obstacle::ManyShapes => "a kernel is profiled in its first 16 shapes only".to_owned(),
        Obstacle::InGraph(inner) => reason(inner),
        Obstacle::Unsaved(text)
        | Obstacle::Graph(text)
        | Obstacle::Unsampled(text)
        | Obstacle::Failed(text) => text.clone(),
    }
}

fn hindrance(obstacle: &Obstacle, symbols: &[String]) -> Diagnostic {
    let (kernels, reason) = (list(&symbols.iter().map(String::as_str).collect::<Vec<_>>()), reason(obstacle));
    let left_out = |severity, what: &str| {
        Diagnostic::new(severity, "not_profiled", format!("No counters for {what}: {reason}."))
    };
    let diagnostic = match obstacle {
        Obstacle::Communicates | Obstacle::HostArgument | Obstacle::MayWait(_) => {
            left_out(Note, &kernels).advice("`gpuscope record` gives the times.")
        }
        Obstacle::Graph(_) => left_out(Warning, "the kernels of a CUDA graph")
            .advice("Profile a run that launches them one by one."),
        Obstacle::InGraph(_) => left_out(Warning, &format!("{kernels} in a CUDA graph"))
            .advice("Profile a run that launches them one by one."),
        Obstacle::NeverIdle => left_out(Warning, &format!("launches of {kernels}"))
            .advice("If it is only busy, raise --patience."),
        Obstacle::ManyShapes => left_out(Note, &format!("the later shapes of {kernels}"))
            .advice("Choose those with --kernel, --launch-skip and --launch-count."),
        Obstacle::Failed(_) => {
            left_out(Error, &kernels).advice("If the kernel itself failed, compute-sanitizer finds the line.")
        }
        Obstacle::Slow => left_out(Warning, &kernels).advice("If it is only slow, raise --patience."),
        Obstacle::Unsampled(_) => {
            Diagnostic::new(Note, "not_sampled", format!("No hot lines for {kernels}: {reason}."))
        }
        Obstacle::Unflushed => Diagnostic::new(
            Warning,
            "not_flushed",
            format!("The caches were left warm for {kernels}: {reason}."),
        ),
        _ => Diagnostic::new(
            Note,
            "not_replayed",
            format!("Each launch of {kernels} gave one pass, without replay: {reason}."),
        ),
    };
    diagnostic.count(symbols.len() as u64)
}

pub fn of_profile(profile: &Profile) -> Vec<Diagnostic> {
    let mut found: Vec<_> =
        profile.obstacles.iter().map(|(obstacle, symbols)| hindrance(obstacle, symbols)).collect();
    let unfinished =
        profile.launches.values().filter(|launch| launch.merged.is_some_and(|(count, all)| count < all));
    let (mut symbols, passes): (Vec<&str>, Vec<u32>) =
        unfinished.map(|launch| (launch.symbol.as_str(), launch.merged.map_or(0, |(_, all)| all))).unzip();
    symbols.sort_unstable();
    symbols.dedup();
    if let Some(&passes) = passes.first() {
        let launches = units::counted(passes.into(), "launch", "launches");
        let message = format!(
            "Some counters are missing for {}: without replay, all take {launches} of one shape.",
            list(&symbols)
        );
        found.push(Diagnostic::new(Note, "too_few_launches", message).count(symbols.len() as u64));
    }
    found
}

pub fn nothing_profiled() -> Diagnostic {
    Diagnostic::new(Warning, "nothing_profiled", "No kernel was profiled.")
        .advice("Check that the program launches one that passes --kernel, --launch-skip and --range. `gpuscope record` lists them.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_dcgm_is_named_whatever_the_error() {
        let holder = Some("nv-hostengine".to_owned());
        let found =
            refusal(&Refusal { status: Some(999), is_too_old: false, reason: "error".to_owned(), holder });
        assert!(found.message.contains("DCGM, which is running as nv-hostengine"), "{found:?}");
        assert!(format!("{:?}", found.advice).contains("dcgmi profile --pause"), "{found:?}");
    }
}
