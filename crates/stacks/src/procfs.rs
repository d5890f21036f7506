//! What `/proc` says of processes and threads. It is always our own, since its pids go to system calls.

use std::{fs, io};

use gpuscope_monitor::host::labelled;
use gpuscope_unwind::Registers;

pub fn text(path: std::fmt::Arguments) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{path}"))?).into_owned())
}

/// The entries of a folder that are numbers, in rising order.
pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    all.sort_unstable();
    all
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    Asleep,
    /// Waiting in the kernel, where no signal reaches it.
    Uninterruptible,
    /// By a signal.
    Stopped,
    /// Stopped by its tracer.
    Traced,
    Ended,
}

/// Of a process, or of one thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub name: String,
    pub state: State,
    /// Of the process that a thread is in.
    pub pid: u32,
    pub parent: u32,
    pub tracer: Option<u32>,
    /// The effective one.
    pub uid: u32,
    /// How often it has left a core.
    pub switches: u64,
}

impl Status {
    fn parse(text: &str) -> Option<Self> {
        let number = |name| labelled(text, name)?.parse::<u32>().ok();
        let line = |name| text.split('\n').find_map(|line| line.strip_prefix(name));
        let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        Some(Self {
            name: line("Name:\t")?.to_owned(),
            state: match labelled(text, "State")? {
                "R" => State::Running,
                "D" => State::Uninterruptible,
                "T" => State::Stopped,
                "t" => State::Traced,
                "Z" | "X" => State::Ended,
                _ => State::Asleep,
            },
            pid: number("Tgid")?,
            parent: number("PPid")?,
            tracer: number("TracerPid").filter(|&pid| pid != 0),
            uid: line("Uid:")?.split_whitespace().nth(1)?.parse().ok()?,
            switches: switches.iter().filter_map(|name| labelled(text, name)?.parse::<u64>().ok()).sum(),
        })
    }

    /// `None` if it has gone.
    pub fn of(thread: u32) -> Option<Self> {
        Self::parse(&text(format_args!("{thread}/status")).ok()?)
    }
}

/// Where a thread is that does not run.
#[derive(Clone, Copy)]
pub struct Rest {
    /// -1 outside one.
    pub system_call: i64,
    /// Only `pc` and `sp`.
    pub registers: Registers,
}

impl Rest {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let system_call = words.next()?.parse().ok()?;
        let mut last = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
        let (pc, sp) = (last().filter(|&pc| pc != 0)?, last()?);
        Some(Self { system_call, registers: Registers { pc, sp, fp: 0, lr: 0 } })
    }

    pub fn of(thread: u32) -> Option<Self> {
        Self::parse(&text(format_args!("{thread}/syscall")).ok()?)
    }
}

/// As the process was started with it.
#[derive(Default)]
pub struct Environment(String);

impl Environment {
    pub fn of(pid: u32) -> io::Result<Self> {
        text(format_args!("{pid}/environ")).map(Self)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.0.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(256))]

        #[test]
        fn no_name_passes_for_another_line(name in "(State:\tZ|PPid:\t9|[ -~\r]){0,4}") {
            let text = format!("Name:\t{name}\nState:\tD (disk sleep)\nTgid:\t7\nPPid:\t1\nTracerPid:\t0\nUid:\t4\t5\t6\t7\n");
            let expected = Status { name, state: State::Uninterruptible, pid: 7, parent: 1, tracer: None, uid: 5, switches: 0 };
            prop_assert_eq!(Status::parse(&text), Some(expected));
        }

        #[test]
        fn the_last_two_words_are_the_registers(call in -1..500i64, arguments in "( 0x[0-9a-f]{1,16}){0,6}", sp: u64, pc in 1u64..) {
            let rest = Rest::parse(&format!("{call}{arguments} {sp:#x} {pc:#x}\n")).unwrap();
            prop_assert_eq!((rest.system_call, rest.registers.sp, rest.registers.pc), (call, sp, pc));
            prop_assert!(Rest::parse("running\n").is_none() && Rest::parse("-1 0x0 0x0\n").is_none());
        }
    }
}
