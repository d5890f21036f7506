//! Unified memory that moves back and forth.

use gpuscope_model::events::{CopyKind, MigrationCause, Transfer};
use gpuscope_store::Result;
use rustc_hash::FxHashMap;

use crate::gpu_timeline::{Class, Operation};
use crate::{GpuTimeline, View};

const PAGE_BYTES: u64 = 4096;
const PAGES_PER_BLOCK: u64 = 512;
/// 1 TiB of addresses, in 40 MB. Pages beyond that count as moving for the first time.
const MAX_BLOCKS: usize = 1 << 19;
/// Faults move 2 MiB at a time, or a few such blocks.
const MAX_MIGRATION_BYTES: u64 = 1 << 30;
/// Migrations that are closer together are one stall, in which the faults between them are being served.
const LONGEST_PAUSE_NS: i64 = 1_000_000;

/// The bytes that page faults moved.
#[derive(Clone, Copy, Default)]
pub struct Migrated {
    pub to_gpu_bytes: u64,
    pub to_host_bytes: u64,
    /// Those that had gone the same way before.
    pub repeated_bytes: u64,
}

/// A bit for each page that has moved, by direction and block.
#[derive(Default)]
struct Pages(FxHashMap<(bool, u64), [u64; 8]>);

impl Pages {
    /// Gives the bytes of those that had been marked.
    fn mark(&mut self, is_to_host: bool, address: u64, bytes: u64) -> u64 {
        let (mut page, mut marked) = (address / PAGE_BYTES, 0);
        let end = page + bytes.min(MAX_MIGRATION_BYTES).div_ceil(PAGE_BYTES);
        while page < end && self.0.len() < MAX_BLOCKS {
            let count = (64 - page % 64).min(end - page);
            let bits = u64::MAX >> (64 - count) << (page % 64);
            let block = self.0.entry((is_to_host, page / PAGES_PER_BLOCK)).or_default();
            let word = &mut block[(page % PAGES_PER_BLOCK / 64) as usize];
            marked += u64::from((*word & bits).count_ones());
            *word |= bits;
            page += count;
        }
        bytes.min(marked * PAGE_BYTES)
    }
}

impl Migrated {
    pub fn of(view: &View, timeline: GpuTimeline) -> Result<Self> {
        let (mut migrated, mut pages) = (Self::default(), Pages::default());
        let columns = view.work_columns(&["device", "kind", "cause", "bytes", "address"]);
        timeline.part.rows::<Transfer>(&columns)?.for_each(|copy| {
            let is_to_host = copy.kind == CopyKind::UnifiedDeviceToHost;
            let is_to_gpu =
                matches!(copy.kind, CopyKind::UnifiedHostToDevice | CopyKind::UnifiedDeviceToDevice);
            let is_fault = (is_to_host || is_to_gpu) && copy.cause != Some(MigrationCause::Requested);
            let Some(bytes) = copy.bytes.filter(|_| is_fault && timeline.holds(view, &copy.work)) else {
                return;
            };
            let sum = if is_to_host { &mut migrated.to_host_bytes } else { &mut migrated.to_gpu_bytes };
            *sum = sum.saturating_add(bytes);
            let repeated = copy.address.map_or(0, |address| pages.mark(is_to_host, address, bytes));
            migrated.repeated_bytes = migrated.repeated_bytes.saturating_add(repeated);
        })?;
        Ok(migrated)
    }

    pub fn repeated_share(&self) -> f64 {
        self.repeated_bytes as f64 / (self.to_gpu_bytes as f64 + self.to_host_bytes as f64).max(1.0)
    }
}

/// Joins migrations into stalls.
#[derive(Default)]
pub struct Stalls {
    /// When the last migration ended, and whether other work has started since.
    last: Option<(i64, bool)>,
}

impl Stalls {
    /// Whether the time from the last migration to this one is part of a stall.
    pub fn continues_with(&self, next: &Operation) -> bool {
        next.class == Class::Migration
            && self
                .last
                .is_some_and(|(end_ns, is_broken)| !is_broken && next.start_ns - end_ns <= LONGEST_PAUSE_NS)
    }

    /// Gives the time that the operation adds to the stalls.
    #[inline]
    pub fn add(&mut self, operation: &Operation) -> i64 {
        if operation.class != Class::Migration {
            self.last.iter_mut().for_each(|last| last.1 = true);
            return 0;
        }
        let last_end_ns = self.last.map_or(operation.start_ns, |last| last.0);
        let from_ns =
            if self.continues_with(operation) { last_end_ns } else { last_end_ns.max(operation.start_ns) };
        self.last = Some((last_end_ns.max(operation.end_ns), false));
        (operation.end_ns - from_ns).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_went_the_same_way_before_are_repeats() {
        let mut pages = Pages::default();
        assert_eq!(pages.mark(false, 60 * PAGE_BYTES, 600 * PAGE_BYTES), 0);
        assert_eq!(pages.mark(true, 60 * PAGE_BYTES, 600 * PAGE_BYTES), 0);
        assert_eq!(pages.mark(false, 0, 100 * PAGE_BYTES), 40 * PAGE_BYTES);
        assert_eq!(pages.mark(false, 650 * PAGE_BYTES, 20 * PAGE_BYTES), 10 * PAGE_BYTES);
        assert_eq!(pages.mark(false, u64::MAX, u64::MAX), 0);
    }
}
