//! Walks a native stack.

use gpuscope_unwind::{Memory, Registers};

use crate::memory::Remote;
use crate::modules::Modules;

/// The outer frames of a deeper stack are left out.
const MAX_DEPTH: usize = 1024;
/// How far above a frame's stack pointer its frame pointer is looked for, and how many likely places are tried.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
const MAX_TRIES: usize = 256;

#[derive(Clone, Copy)]
pub struct Step {
    /// Of a caller, it lies inside the call.
    pub address: u64,
    pub sp: u64,
    /// Of a caller, where it goes on.
    pub return_address: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Whole,
    /// The last frame needs the frame pointer, which only a stopped thread tells.
    NoFramePointer,
    Cut,
}

pub struct Walk {
    /// Innermost first, and never empty.
    pub steps: Vec<Step>,
    pub end: End,
}

fn walk(modules: &Modules, memory: &mut Remote, mut registers: Registers, mut was_interrupted: bool) -> Walk {
    let mut steps = Vec::new();
    loop {
        // A return address may already be in the next function, or on the next line.
        let address = registers.pc.saturating_sub(u64::from(!was_interrupted));
        steps.push(Step {
            address,
            sp: registers.sp,
            return_address: (!was_interrupted).then_some(registers.pc),
        });
        let rule = modules.containing(address).and_then(|module| module.rule_at(address));
        let rule = rule.unwrap_or_default().or_guess(was_interrupted);
        match rule.apply(registers, memory).filter(|_| steps.len() < MAX_DEPTH) {
            Some(caller) => (registers, was_interrupted) = (caller, rule.is_signal),
            None if rule.is_outermost() => return Walk { steps, end: End::Whole },
            None if rule.needs_frame_pointer() && registers.fp == 0 => {
                return Walk { steps, end: End::NoFramePointer };
            }
            None => return Walk { steps, end: End::Cut },
        }
    }
}

/// Whether the instruction before a return address is x86's direct call of some other function.
fn calls_another(modules: &Modules, memory: &mut Remote, return_address: u64, function: Option<u64>) -> bool {
    let Some([0xe8, distance @ ..]) = memory.array::<5>(return_address.wrapping_sub(5)) else { return false };
    let target = return_address.wrapping_add_signed(i32::from_le_bytes(distance).into());
    // A stub that leads to another file starts no function, or starts with a jump.
    let start = modules.containing(target).and_then(|module| module.function_start(target));
    let is_stub =
        matches!(memory.array::<5>(target), Some([0xff, 0x25, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0xff | 0xf2]));
    cfg!(target_arch = "x86_64") && start == Some(target) && start != function && !is_stub
}

impl Walk {
    pub fn from(modules: &Modules, memory: &mut Remote, registers: Registers) -> Self {
        walk(modules, memory, registers, true)
    }

    /// For a thread that cannot be stopped. A frame pointer points just below a return address, so this takes the first
    /// such place from which the rest of the stack can be walked. Old calls leave such places too.
    pub fn search_on(&mut self, modules: &Modules, memory: &mut Remote) {
        let (Some(&last), End::NoFramePointer) = (self.steps.last(), self.end) else { return };
        let function =
            modules.containing(last.address).and_then(|module| module.function_start(last.address));
        let end = modules.extents.end_of(last.sp).min(last.sp.saturating_add(MAX_SEARCHED_BYTES));
        let mut tries = 0..MAX_TRIES;
        for fp in (last.sp..end).step_by(8) {
            let Some(return_address) = memory.word(fp + 8) else { return };
            if modules.containing(return_address).is_none()
                || calls_another(modules, memory, return_address, function)
            {
                continue;
            }
            let rest = walk(modules, memory, Registers { pc: last.address, sp: last.sp, fp, lr: 0 }, true);
            if rest.end == End::Whole {
                self.steps.extend(&rest.steps[1..]);
                self.end = End::Whole;
            }
            if self.end == End::Whole || tries.next().is_none() {
                return;
            }
        }
    }
}
