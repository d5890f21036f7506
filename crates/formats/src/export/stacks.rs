//! GPU time by range and operator, or CPU samples, as folded text.

use std::collections::BTreeMap;
use std::io::Write;

use gpuscope_analysis::stacks::{Stacks, stacks};
use gpuscope_analysis::{View, cpu};
use gpuscope_model::Text;

use super::Written;

#[derive(Clone, Copy)]
pub struct StackChoice {
    /// The Python frames that a framework traced, in the stacks of GPU time.
    pub with_python: bool,
    pub is_cpu_only: bool,
}

pub(super) fn count(stacks: &Stacks) -> Written {
    let untimed = stacks.values().map(|total| total.untimed).sum();
    let operations = stacks.values().map(|total| total.count).sum::<u64>() - untimed;
    Written { operations, untimed, host_events: 0 }
}

/// The format has no way to escape its separators.
fn line<'a>(names: impl Iterator<Item = &'a Text>) -> String {
    names.map(|name| name.replace(';', ":").replace(char::is_control, " ")).collect::<Vec<_>>().join(";")
}

/// A line for each stack, ending in its nanoseconds on the GPU or its CPU samples.
pub fn folded(view: &View, choice: StackChoice, out: &mut dyn Write) -> anyhow::Result<Written> {
    if choice.is_cpu_only {
        let mut counts: BTreeMap<String, u64> = BTreeMap::new();
        cpu::for_each_stack(view, |frames, sampled| {
            *counts.entry(line(frames.iter().rev().map(|frame| &frame.function))).or_default() +=
                sampled.samples;
        })?;
        counts.iter().try_for_each(|(stack, samples)| writeln!(out, "{stack} {samples}"))?;
        return Ok(Written { host_events: counts.values().sum(), ..Written::default() });
    }
    let stacks = stacks(view, choice.with_python)?;
    for (stack, total_ns) in stacks.iter().filter_map(|(stack, total)| Some((stack, total.total_ns()?))) {
        writeln!(out, "{} {total_ns}", line(stack.iter()))?;
    }
    Ok(count(&stacks))
}
