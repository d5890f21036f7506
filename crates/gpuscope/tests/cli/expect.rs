//! Waiting for something to happen, and finding phrases in what was printed.

use std::thread;
use std::time::{Duration, Instant};

use crate::bench::words;

/// Long, since only a failing test waits for it.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks again until the answer is `Ok`. The last `Err` tells why it never was.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(last) => assert!(start.elapsed() < PATIENCE, "waited in vain; last saw:\n{last}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// However it is spaced or wrapped.
pub fn has(text: &str, phrase: &str) -> bool {
    words(text).collect::<Vec<_>>().join(" ").contains(phrase)
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(has(text, phrase), "no {phrase:?} in:\n{text}");
    }
}
