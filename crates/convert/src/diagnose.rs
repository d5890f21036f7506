//! Puts what went wrong in a process into words: the fact, its cause, and what to do.

use std::collections::BTreeMap;
use std::io;

use gpuscope_model::diagnostic::Diagnostic;
use gpuscope_model::diagnostic::Severity::{Error, Note, Warning};
use gpuscope_model::events::Call;
use gpuscope_model::{Text, units};
use gpuscope_spool::event::Trouble;
use gpuscope_spool::log::Status;

use super::sink::{Sink, Untimed};

pub const ROOM_ADVICE: &str = "Record to a disk with room (-o), or record less with --duration or --range.";
const RIVAL_ADVICE: &str = "Run one profiler at a time: leave out nsys, ncu, cuda-gdb or the program's own.";

/// Work that had been at the head of its queue for this long is called stuck.
const STUCK_NS: i64 = 200_000_000;
const NAMED_PERIODS: usize = 5;
const LEAST_TOLD_WAIT_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Problems {
    troubles: Vec<Trouble>,
    dropped_records: u64,
    held_back_ns: u64,
    not_timed: u64,
    /// When a profiler inside the program had CUPTI, by the start of each period.
    paused: BTreeMap<i64, Option<i64>>,
    pub was_restarted: bool,
    pub damage_offset: Option<u64>,
    pub has_lost_buffers: bool,
    pub launches_without_kernel: u64,
    /// The first call that reported a kernel's fault, and what that was.
    gpu_fault: Option<(Text, &'static str)>,
}

fn missing_cupti(tried: &[(String, String)]) -> Diagnostic {
    let reasons: String = tried
        .iter()
        .map(|(path, reason)| format!(" {path}: {}.", reason.trim_start_matches(&format!("{path}: "))))
        .collect();
    let cause = match tried {
        [] => "NVIDIA's tracing library libcupti (12 or 13) was not found.".to_owned(),
        _ => format!("no libcupti could be started.{reasons}"),
    };
    Diagnostic::new(Error, "cupti_missing", format!("No GPU work was recorded, because {cause}"))
        .advice(gpuscope_nvidia::locate::INSTALL_ADVICE)
}

/// The periods are by their starts, in ns since the recording's.
fn stepped_aside(periods: &BTreeMap<i64, Option<i64>>) -> Diagnostic {
    let seconds = |ns: i64| format!("{:.3} s", ns as f64 / 1e9);
    let describe = |(&start_ns, end_ns): (&i64, &Option<i64>)| {
        format!("from {} to {}", seconds(start_ns), end_ns.map_or("the end".to_owned(), seconds))
    };
    let mut named: Vec<String> = periods.iter().take(NAMED_PERIODS).map(describe).collect();
    named.extend(
        (periods.len() > named.len()).then(|| format!("and {} more times", periods.len() - NAMED_PERIODS)),
    );
    let message = format!(
        "The program's own profiler, such as torch.profiler, had CUPTI {}. GPU work and CUDA calls of that time are missing, \
         and it does not count as idle.",
        named.join(", ")
    );
    Diagnostic::new(Warning, "other_profiler", message)
        .advice("That profiler's trace has them, and `gpuscope report` opens it too.")
        .count(periods.len() as u64)
}

pub fn describe(trouble: &Trouble) -> Diagnostic {
    match trouble {
        Trouble::NoCupti(tried) => missing_cupti(tried),
        Trouble::OtherProfiler(name) => {
            let who = name.as_deref().map_or(String::new(), |name| format!(" ({name})"));
            let message = format!(
                "No GPU work was recorded: another profiler{who} had CUPTI first, and it serves one tool."
            );
            Diagnostic::new(Error, "other_profiler", message).advice(RIVAL_ADVICE)
        }
        Trouble::RivalRefused => {
            let message = "Another profiler in the program, such as torch.profiler, was refused CUPTI because \
                           gpuscope has it. This recording is whole; that profiler's has no GPU work.";
            Diagnostic::new(Warning, "other_profiler", message).advice(RIVAL_ADVICE)
        }
        Trouble::Displaced => {
            let message =
                "Another profiler in the program took CUPTI over, so GPU work from then on is missing.";
            Diagnostic::new(Error, "other_profiler", message).advice(RIVAL_ADVICE)
        }
        Trouble::SteppedAside { start_ns, end_ns } => stepped_aside(&[(*start_ns, *end_ns)].into()),
        Trouble::FaultyCupti => Diagnostic::new(
            Note,
            "cupti_faulty",
            "CUPTI 13.0 before Update 1 can crash when it is asked for times, so it was asked only at the end. \
             If the program was killed, its last GPU work has no times.",
        )
        .advice("Install a later one, such as nvidia-cuda-cupti 13.0.85, and name it with --cupti PATH if need be."),
        Trouble::Unavailable { feature, reason } => {
            let severity =
                if ["unified memory", "whole graphs"].contains(&feature.as_str()) { Note } else { Error };
            Diagnostic::new(severity, "unavailable", format!("The recording lacks {feature}: {reason}."))
                .advice("A CUPTI that matches the driver may do better: name one with --cupti PATH.")
        }
        Trouble::CuptiFailed(reason) => Diagnostic::new(
            Error,
            "cupti_failed",
            format!("CUPTI stopped tracing: {reason}."),
        )
        .advice(
            "If the program had a CUDA error, fix that first. Otherwise try another CUPTI with --cupti PATH.",
        ),
        Trouble::Dropped(count) => {
            let records = units::counted(*count, "record", "records");
            Diagnostic::new(
                Error,
                "dropped_records",
                format!("CUPTI dropped {records} for lack of buffer space, so totals are too low."),
            )
            .advice(
                "Record less at once: try --graphs whole, --range or --duration, and leave out --api all.",
            )
            .count(*count)
        }
        Trouble::HeldBack { waited_ns } => {
            let waited = units::duration(i64::try_from(*waited_ns).unwrap_or(i64::MAX));
            let message = format!(
                "Graphs were queued far ahead of their records, so gpuscope held their launches back for {waited} in all. \
                 Those calls seem that much slower."
            );
            Diagnostic::new(Note, "launches_held", message).advice("--graphs whole makes far fewer records.")
        }
        Trouble::ForcedFlush => Diagnostic::new(
            Warning,
            "forced_flush",
            "A long-running kernel held back the records of later work, which were taken by force. \
             Work that was running or queued at that moment has no times.",
        ),
        Trouble::NotTimed(count) => {
            let operations = units::counted(*count, "GPU operation", "GPU operations");
            let message =
                format!("CUPTI gave no times for {operations} that finished, so GPU time is too low.");
            Diagnostic::new(Error, "untimed_work", message)
                .advice("It does this when the GPU's memory is full: leave some free, or try --graphs whole.")
                .count(*count)
        }
        Trouble::LateProfilerStart => Diagnostic::new(
            Warning,
            "profiler_window",
            "--duration had run out before the program called cudaProfilerStart.",
        )
        .advice("To count it from that call, pass --profiler-calls wait."),
        Trouble::CountersRefused(refusal) => super::obstacles::refusal(refusal),
        Trouble::UnknownMetric(text) => {
            Diagnostic::new(Error, "unknown_metric", format!("A metric was left out: {text}"))
                .advice("List them with: gpuscope profile --list-metrics")
        }
        Trouble::Panic(text) => Diagnostic::new(
            Error,
            "agent_fault",
            format!("gpuscope's agent met a fault of its own and stopped: {text}."),
        )
        .advice("This is a bug in gpuscope. Please report it with this message."),
    }
}

fn untimed_work(untimed: &Untimed, status: Status, is_running: bool) -> Option<Diagnostic> {
    let (work, name) = untimed.first.as_ref()?;
    let stream = work.stream.map_or(String::new(), |stream| format!(", stream {stream}"));
    let place = format!("on device {}{stream}", work.device);
    let pending_ns =
        work.launch_ns.map(|launch_ns| status.flushed_ns.saturating_sub(launch_ns.max(untimed.last_end_ns)));
    let diagnostic = match pending_ns.filter(|&pending_ns| pending_ns >= STUCK_NS) {
        Some(pending_ns) => {
            let fate = if is_running { "has not finished" } else { "never finished" };
            let later = match untimed.count - 1 {
                0 => String::new(),
                count => format!(
                    " It holds back the times of {} launched after it, which may have finished.",
                    units::counted(count, "operation", "operations")
                ),
            };
            let (first, rest) = name.split_at(1);
            let (name, pending) = (first.to_uppercase() + rest, units::duration(pending_ns));
            Diagnostic::new(
                Error,
                "unfinished_work",
                format!("{name} {fate}: it was still running {place} after {pending}.{later}"),
            )
            .advice("Look there for an endless loop, or a wait for a peer that never came.")
        }
        None => {
            let operations = units::counted(untimed.count, "GPU operation has", "GPU operations have");
            let cause = match (is_running, status.exit_status) {
                (true, _) => "the program is still running",
                (false, Some(_)) => "the program exited before the GPU had finished",
                (false, None) => "the program ended before the times were collected",
            };
            Diagnostic::new(
                Warning,
                "untimed_work",
                format!("{operations} no times, because {cause}. The first is {name} {place}."),
            )
        }
    };
    Some(diagnostic.count(untimed.count))
}

fn lost_to_fault(untimed: &Untimed) -> Option<Diagnostic> {
    let operations = units::counted(untimed.count, "GPU operation", "GPU operations");
    let (_, name) = untimed.first.as_ref()?;
    let message = format!("The fault took the times of {operations} with it, from {name} on.");
    Some(
        Diagnostic::new(Warning, "untimed_work", message)
            .advice("`gpuscope order` lists them last.")
            .count(untimed.count),
    )
}

pub fn of_log(status: Status, damage_offset: Option<u64>) -> impl Iterator<Item = Diagnostic> {
    let stopped = status.stop_errno.map(|errno| {
        let cause = io::Error::from_raw_os_error(errno);
        let message = format!("The recording stopped early, and the program went on: {cause}.");
        Diagnostic::new(Error, "write_failed", message).advice(ROOM_ADVICE)
    });
    let damaged = damage_offset.map(|offset| {
        let message =
            format!("The process's log is cut or damaged at byte {offset}, and what followed is lost.");
        Diagnostic::new(Error, "damaged_spool", message)
    });
    stopped.into_iter().chain(damaged)
}

impl Problems {
    pub fn note_call(&mut self, call: &Call) {
        if let (None, Some(fault)) =
            (&self.gpu_fault, call.result.and_then(gpuscope_nvidia::calls::kernel_fault))
        {
            self.gpu_fault = Some((call.name.clone(), fault));
        }
    }

    pub fn add(&mut self, trouble: Trouble) {
        match trouble {
            Trouble::Dropped(count) => self.dropped_records = self.dropped_records.saturating_add(count),
            Trouble::HeldBack { waited_ns } => {
                self.held_back_ns = self.held_back_ns.saturating_add(waited_ns)
            }
            Trouble::NotTimed(count) => self.not_timed = self.not_timed.saturating_add(count),
            Trouble::SteppedAside { start_ns, end_ns } => _ = self.paused.insert(start_ns, end_ns),
            trouble if !self.troubles.contains(&trouble) => self.troubles.push(trouble),
            _ => {}
        }
    }

    /// Times in messages count from `origin_ns`.
    pub fn into_diagnostics(
        self,
        sink: &Sink,
        status: Status,
        is_running: bool,
        origin_ns: i64,
    ) -> Vec<Diagnostic> {
        let dropped = (self.dropped_records > 0).then_some(Trouble::Dropped(self.dropped_records));
        let held_back = (self.held_back_ns >= LEAST_TOLD_WAIT_NS)
            .then_some(Trouble::HeldBack { waited_ns: self.held_back_ns });
        let mut found: Vec<Diagnostic> =
            self.troubles.iter().chain(&dropped).chain(&held_back).map(describe).collect();
        let since_origin = |time_ns: i64| time_ns.saturating_sub(origin_ns);
        let paused =
            self.paused.iter().map(|(&start_ns, end_ns)| (since_origin(start_ns), end_ns.map(since_origin)));
        found.extend((!self.paused.is_empty()).then(|| stepped_aside(&paused.collect())));
        found.extend(of_log(status, self.damage_offset));
        // A full disk can leave the file with part of a slot, which was never used.
        if self.has_lost_buffers && status.stop_errno.is_none() {
            let message = "The process's buffers are cut or missing, so its last work may be lost.";
            found.push(Diagnostic::new(Error, "damaged_spool", message));
        }
        if let Some((call, fault)) = &self.gpu_fault {
            let message = format!("A kernel failed on the GPU with {fault}, as {call} reported.");
            found.push(
                Diagnostic::new(Error, "gpu_fault", message).advice("compute-sanitizer finds the line."),
            );
            found.extend(sink.untimed.values().filter_map(lost_to_fault));
        } else if self.not_timed > 0 {
            // It cannot be told which of the work without times is the unfinished part, if any is.
            found.push(describe(&Trouble::NotTimed(self.not_timed)));
        } else if status.stop_errno.is_none()
            && !self.troubles.contains(&Trouble::Displaced)
            && (self.paused.is_empty() || !self.troubles.contains(&Trouble::ForcedFlush))
        {
            // In those cases work lacks its times because we stopped, and the GPU is not to blame.
            found.extend(
                sink.untimed.values().filter_map(|untimed| untimed_work(untimed, status, is_running)),
            );
        }
        if let count @ 1.. = self.launches_without_kernel {
            let launches = units::counted(count, "kernel launch has", "kernel launches have");
            let message = format!("{launches} no kernel record, so kernel counts and GPU time are too low.");
            let advice = "If no other problem is listed, CUPTI may be older than this GPU, or another profiler \
                          switched tracing off. Try a newer CUPTI with --cupti PATH.";
            found.push(
                Diagnostic::new(Error, "launches_without_kernels", message).advice(advice).count(count),
            );
        }
        if let count @ 1.. = sink.unlinked_count {
            let operations = units::counted(count, "GPU operation has", "GPU operations have");
            let message =
                format!("{operations} no recorded launch call. Such work counts everywhere but in ranges.");
            let advice = "Kernels inside the conditional nodes of a graph are like this. --graphs whole links such a graph.";
            found.push(Diagnostic::new(Note, "unlinked_work", message).advice(advice).count(count));
        }
        if self.was_restarted {
            let message = "The program called cudaProfilerStart, so the recording begins there.";
            found.push(
                Diagnostic::new(Note, "profiler_window", message)
                    .advice("To record everything, pass --profiler-calls ignore."),
            );
        }
        if sink.windows.0.is_empty() && self.paused.is_empty() {
            let message = "Nothing was recorded, because the window never opened.";
            let advice = "Check that --range names a range of the program, that CUDA is in use between --delay and \
                          the end of --duration, and that with --profiler-calls wait it calls cudaProfilerStart.";
            found.push(Diagnostic::new(Warning, "window_never_opened", message).advice(advice));
        }
        found
    }
}
