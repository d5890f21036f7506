//! Which threads launch work on behalf of another, so that the other's ranges take that work.
//!
//! A thread with no ranges of its own helps all that have some. A thread with ranges helps the main one if it
//! stands in for it, as PyTorch's backward pass does when a hook or NCCL opens ranges there.

use std::cmp::Reverse;

use gpuscope_model::Text;
use gpuscope_model::events::{Range, RangeKind};
use gpuscope_store::{Part, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::work::{self, By};
use crate::{Filter, View};

/// A thread's habits show early, so only so many launches and range names are looked at.
const MAX_LAUNCHES: usize = 200_000;
const MAX_NAMES_FOR_THREAD: usize = 4096;
/// A helper may break each habit once in this many times. Fewer launches show no habit.
const TOLERANCE: u64 = 10;

pub(crate) struct Helpers {
    /// The threads that have push/pop ranges.
    pub annotated: FxHashSet<u32>,
    /// The main thread, and those of the annotated threads that help it.
    main: Option<(u32, Vec<u32>)>,
}

#[derive(Default)]
struct Habits {
    /// The union of its ranges.
    covered_ns: i64,
    open_until_ns: Option<i64>,
    outer_names: FxHashSet<Text>,
    launches: u64,
    /// Its launches while the main thread had no range open.
    launches_outside: u64,
    /// The main thread's launches while this one had a range open.
    interruptions: u64,
}

impl Habits {
    fn is_in_range_at(&self, time_ns: i64) -> bool {
        self.open_until_ns.is_some_and(|end_ns| time_ns < end_ns)
    }
}

fn pushed_ranges(part: &Part) -> Result<impl Iterator<Item = Result<(i64, Range)>>> {
    let rows = part.rows::<Range>(&["start_ns", "duration_ns", "thread", "kind", "name"])?;
    Ok(rows.sorted_by("start_ns", |range| {
        (range.kind == RangeKind::PushPop).then(|| (range.start_ns, range.clone()))
    }))
}

fn habits_of_ranges(part: &Part) -> Result<FxHashMap<u32, Habits>> {
    let mut threads: FxHashMap<u32, Habits> = FxHashMap::default();
    for entry in pushed_ranges(part)? {
        let (start_ns, range) = entry?;
        let habits = threads.entry(range.thread).or_default();
        if !habits.is_in_range_at(start_ns) {
            habits.covered_ns = habits.covered_ns.saturating_add(range.duration_ns.unwrap_or(i64::MAX));
            habits.open_until_ns = Some(range.end_ns());
            if habits.outer_names.len() < MAX_NAMES_FOR_THREAD {
                habits.outer_names.insert(range.name);
            }
        }
    }
    threads.values_mut().for_each(|habits| habits.open_until_ns = None);
    Ok(threads)
}

fn find_main_and_helpers(view: &View, part: &Part) -> Result<Option<(u32, Vec<u32>)>> {
    let mut threads = habits_of_ranges(part)?;
    let by_cover = threads.iter().max_by_key(|&(&thread, habits)| (habits.covered_ns, Reverse(thread)));
    let Some(main) = by_cover.map(|(&thread, _)| thread) else { return Ok(None) };
    let mut own = threads.remove(&main).unwrap_or_default();
    let whole = view.with_filter(Filter::default());
    let launches =
        work::timeline(&whole, part, By::Launch, (&["launch_thread"], &[]), |work, _| work.launch_thread)?;
    let mut ranges = pushed_ranges(part)?.peekable();
    for launch in launches.take(MAX_LAUNCHES) {
        let (launch_ns, thread) = launch?;
        while let Some(next) = ranges.next_if(|next| !next.as_ref().is_ok_and(|next| next.0 > launch_ns)) {
            let range = next?.1;
            let habits = threads.get_mut(&range.thread).unwrap_or(&mut own);
            habits.open_until_ns = habits.open_until_ns.max(Some(range.end_ns()));
        }
        if thread == main {
            threads
                .values_mut()
                .for_each(|other| other.interruptions += u64::from(other.is_in_range_at(launch_ns)));
        } else if let Some(habits) = threads.get_mut(&thread) {
            habits.launches += 1;
            habits.launches_outside += u64::from(!own.is_in_range_at(launch_ns));
        }
    }
    // Threads that open the same ranges are peers that run the same code.
    threads.retain(|_, habits| {
        habits.launches_outside.max(habits.interruptions).max(1) * TOLERANCE <= habits.launches
            && habits.outer_names.is_disjoint(&own.outer_names)
    });
    Ok(Some((main, threads.into_keys().collect())))
}

impl Helpers {
    pub fn find(view: &View, part: &Part) -> Result<Self> {
        let mut annotated = FxHashSet::default();
        part.rows::<Range>(&["thread", "kind"])?
            .for_each(|range| annotated.extend((range.kind == RangeKind::PushPop).then_some(range.thread)))?;
        let main = if annotated.len() > 1 { find_main_and_helpers(view, part)? } else { None };
        Ok(Self { annotated, main })
    }

    /// The threads that help this one although they have ranges of their own.
    pub fn annotated_of(&self, thread: u32) -> &[u32] {
        self.main.as_ref().filter(|(main, _)| *main == thread).map_or(&[], |(_, helpers)| helpers)
    }

    pub fn helps(&self, helper: u32, thread: u32) -> bool {
        !self.annotated.contains(&helper) || self.annotated_of(thread).contains(&helper)
    }
}
