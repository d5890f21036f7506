//! Xid errors: the driver's reports of a fault in a GPU or in a program on it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

const KEPT_EVENTS: usize = 32;
/// Long enough for any scrape to see it.
const NEWS_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Xid {
    pub code: u64,
    pub time: SystemTime,
}

impl Xid {
    pub fn meaning(self) -> &'static str {
        match self.code {
            13 => "a kernel raised an exception",
            31 => "an illegal memory address",
            43 => "a program's fault stopped its work",
            45 => "a program's work was cleared away",
            48 => "an uncorrectable ECC error",
            63 => "memory was marked for remapping",
            64 => "memory could not be remapped",
            74 => "an NVLink error",
            79 => "the GPU fell off the bus",
            92 => "many corrected ECC errors",
            94 => "a contained memory error",
            95 => "an uncontained memory error",
            109 => "a context switch timed out",
            119 | 120 => "the GPU's firmware failed",
            154 => "the GPU needs recovery",
            _ => "see NVIDIA's Xid catalogue",
        }
    }
}

/// What was heard since the monitor started.
#[derive(Clone, Debug, Default)]
pub struct XidLog {
    /// Newest first.
    pub events: VecDeque<Xid>,
    /// For each code, how often it came and when it last did.
    pub by_code: BTreeMap<u64, (u64, SystemTime)>,
}

impl XidLog {
    pub fn add(&mut self, xid: Xid) {
        self.events.truncate(KEPT_EVENTS - 1);
        self.events.push_front(xid);
        let tally = self.by_code.entry(xid.code).or_insert((0, xid.time));
        *tally = (tally.0 + 1, xid.time);
    }

    pub fn count(&self) -> u64 {
        self.by_code.values().map(|tally| tally.0).sum()
    }

    /// The latest, for five minutes.
    pub fn recent(&self, now: SystemTime) -> Option<Xid> {
        self.events.front().copied().filter(|xid| now.duration_since(xid.time).unwrap_or_default() < NEWS_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_stops_being_news_and_stays_counted() {
        let (mut log, time) = (XidLog::default(), SystemTime::UNIX_EPOCH);
        (0..100).for_each(|_| log.add(Xid { code: 31, time }));
        assert_eq!(log.recent(time + NEWS_FOR / 2).map(|xid| xid.code), Some(31));
        assert_eq!(log.recent(time + NEWS_FOR), None);
        assert_eq!((log.count(), log.events.len()), (100, KEPT_EVENTS));
    }
}
