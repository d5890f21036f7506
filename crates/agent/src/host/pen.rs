//! Writing to the spool, and how much may be written.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use gpuscope_spool::event::Event;
use gpuscope_spool::host::{CALLS_AT_FIRST, CALLS_EACH_SECOND, HostEvent};
use gpuscope_spool::log;
use gpuscope_spool::totals::{Key, Slot};

use super::Host;

/// Holds the largest event, which is a Python function.
pub const BUFFER_BYTES: usize = 64 << 10;

/// A thread's right to write. Nothing that it does calls `malloc`.
pub struct Pen<'a> {
    pub host: &'static Host,
    pub buffer: &'a mut [u8; BUFFER_BYTES],
    /// The sampler does not wait for the log, because the program may have suspended the thread that holds it.
    pub is_patient: bool,
}

impl Pen<'_> {
    pub fn made_log(&self) -> Option<&'static log::Writer> {
        let host = self.host;
        let opening = host.opening.get()?;
        let create =
            || host.home.create_with(opening).inspect_err(|error| drop(host.home.mark_failure(error))).ok();
        host.log.get_or_init(create).as_ref().filter(|log| !log.is_stopped())
    }

    /// Whether it was written.
    pub fn log(&mut self, event: HostEvent) -> bool {
        self.made_log()
            .is_some_and(|log| log.append_through(&Event::Host(event), self.buffer, self.is_patient))
    }

    pub fn slot(&mut self, key: Key) -> Option<&'static Slot> {
        let log = self.made_log()?;
        self.host.totals.add(key).inspect_err(|error| log.stop(error)).ok()
    }
}

/// How many more calls get an event of their own. It is renewed on the full second, so that all ranks log the same periods.
pub struct Allowance {
    calls: AtomicI64,
    renewal_ns: AtomicI64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { calls: CALLS_AT_FIRST.into(), renewal_ns: 0.into() }
    }
}

impl Allowance {
    #[inline]
    pub fn take(&self, host: &Host, now_ns: i64) -> bool {
        const SECOND_NS: i64 = 1_000_000_000;
        if now_ns >= self.renewal_ns.load(Relaxed) {
            self.renewal_ns.store((now_ns / SECOND_NS + 1) * SECOND_NS, Relaxed);
            self.calls.fetch_max(CALLS_EACH_SECOND, Relaxed);
        }
        host.log_if_made().inspect(|log| log.note_seen(now_ns));
        self.calls.load(Relaxed) > 0 && self.calls.fetch_sub(1, Relaxed) > 0
    }
}
