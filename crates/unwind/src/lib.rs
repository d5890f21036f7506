//! Walks native and Python stacks, in the caller's own process or in another.
//!
//! The agent does that in a signal handler, so nothing here allocates or takes a lock.

mod machine;
pub mod python;
mod rules;

use std::borrow::Cow;

pub use machine::ADDRESS_MASK;
pub use rules::{Registers, Rule, Tables};

/// A program's memory. Any address may be wrong.
pub trait Memory {
    fn bytes<'a>(&mut self, address: u64, count: usize) -> Option<Cow<'a, [u8]>>;

    #[inline(always)]
    fn array<const COUNT: usize>(&mut self, address: u64) -> Option<[u8; COUNT]> {
        self.bytes(address, COUNT)?.as_ref().try_into().ok()
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }
}
