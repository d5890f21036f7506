//! Times OpenMP's parallel regions, and each thread's work in them. The rest of a team's time is that of barriers.

mod gomp;
mod ompt;

use std::cell::{Cell, RefCell};

use gpuscope_spool::host::HostEvent;
use gpuscope_spool::totals::{Key, Slot, calls, thread};
use rustc_hash::FxHashMap;

pub use self::gomp::GNU_RUNTIMES;
pub use self::ompt::{LLVM_RUNTIMES, TOOL_STARTERS};
use super::threads::{self, Thread};
use crate::{clock, linking};

/// A region that a thread has started.
#[derive(Clone, Copy)]
struct Region {
    site: u32,
    totals: &'static Slot,
    start_ns: i64,
}

/// Its id and totals.
type Site = (u32, &'static Slot);

#[derive(Default)]
pub struct State {
    /// By address and generation. `None` for a region that could not be logged.
    sites: RefCell<FxHashMap<(usize, u32), Option<Site>>>,
    /// By site and thread number.
    work_totals: RefCell<FxHashMap<(u32, u32), Option<&'static Slot>>>,
    started: Cell<Option<Region>>,
    /// Of the region that it has started.
    team_size: Cell<u32>,
    /// Of the region that it is in. A nested region is part of that work.
    work: Cell<Option<&'static Slot>>,
    /// `None` at a barrier.
    working_since_ns: Cell<Option<i64>>,
    worked_ns: Cell<i64>,
    /// With LLVM's runtime, how many barriers it is in.
    barriers: Cell<u32>,
    /// The function of the region that GCC's code is starting on LLVM's runtime.
    outlined: Cell<Option<usize>>,
}

fn current() -> Option<&'static Thread> {
    threads::current().filter(|thread| thread.host.choice.openmp)
}

impl State {
    fn resume(&self) {
        if self.work.get().is_some() && self.working_since_ns.get().is_none() {
            self.working_since_ns.set(Some(clock::now_ns()));
        }
    }

    fn pause(&self) {
        if let Some((totals, since_ns)) = self.work.get().zip(self.working_since_ns.take()) {
            let work_ns = clock::now_ns() - since_ns;
            totals.add(calls::NS, work_ns as u64);
            self.worked_ns.set(self.worked_ns.get() + work_ns);
        }
    }

    pub fn leave(&self) {
        self.working_since_ns.set(None);
        self.work.set(None);
        self.started.set(None);
    }

    fn end_work(&self) {
        self.pause();
        self.work.set(None);
    }
}

/// Gives its site, unless it is nested or not wanted. `on_new_site` runs once for each address.
fn begin_region(thread: &Thread, address: usize, on_new_site: impl FnOnce()) -> Option<u32> {
    let state = &thread.openmp;
    (state.work.get().is_none() && state.started.get().is_none() && thread.host.is_on(clock::now_ns()))
        .then_some(())?;
    let describe = || {
        on_new_site();
        thread.write_on_own_stack(|pen| {
            let place = pen
                .host
                .modules
                .containing(pen, address as u64)
                .map(|module| module.place_of(address as u64));
            let site = pen.host.new_id();
            pen.log(HostEvent::Region { site, place: place.unwrap_or_default() });
            Some((site, pen.slot(Key::Region { site, on_main_thread: thread.is_main() })?))
        })?
    };
    let key = (address, linking::generation());
    let (site, totals) = (*state.sites.try_borrow_mut().ok()?.entry(key).or_insert_with(describe))?;
    state.team_size.set(1);
    state.worked_ns.set(0);
    state.started.set(Some(Region { site, totals, start_ns: clock::now_ns() }));
    Some(site)
}

fn end_region(thread: &Thread, site: u32) -> Option<()> {
    let state = &thread.openmp;
    let region = state.started.take().filter(|region| region.site == site)?;
    let end_ns = clock::now_ns();
    let duration_ns = (end_ns - region.start_ns) as u64;
    region.totals.add(calls::COUNT, 1);
    region.totals.add(calls::NS, duration_ns);
    region.totals.add(calls::TEAM_NS, duration_ns * u64::from(state.team_size.get()));
    thread.totals()?.add(thread::OPENMP_NS, duration_ns.saturating_sub(state.worked_ns.get() as u64));
    thread.host.log_if_made().map(|log| log.note_seen(end_ns))
}

fn begin_work(thread: &Thread, site: u32, thread_number: u32, team_size: u32) -> Option<()> {
    let state = &thread.openmp;
    let add = || thread.write(|pen| pen.slot(Key::Work { site, thread_number }))?;
    let totals =
        (*state.work_totals.try_borrow_mut().ok()?.entry((site, thread_number)).or_insert_with(add))?;
    totals.add(calls::COUNT, 1);
    state.team_size.set(team_size);
    state.barriers.set(0);
    state.work.set(Some(totals));
    state.working_since_ns.set(Some(clock::now_ns()));
    Some(())
}
