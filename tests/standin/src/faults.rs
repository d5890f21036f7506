//! `STANDIN_FAIL=FUNCTION:CALL:STATUS` makes one call of a function fail, counted from 1. With `CALL+`, all later ones do too.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

struct Fault {
    function: String,
    call: u32,
    lasts: bool,
    status: u32,
}

static FAULT: LazyLock<Option<Fault>> = LazyLock::new(|| {
    let text = std::env::var("STANDIN_FAIL").ok()?;
    let [function, call, status] = text.split(':').collect::<Vec<_>>()[..] else { panic!("{text}") };
    Some(Fault {
        function: function.to_owned(),
        call: call.trim_end_matches('+').parse().unwrap(),
        lasts: call.ends_with('+'),
        status: status.parse().unwrap(),
    })
});

/// Counts a call.
pub fn status_of(function: &str) -> Option<u32> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let fault = FAULT.as_ref().filter(|fault| fault.function == function)?;
    let call = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    (call == fault.call || fault.lasts && call > fault.call).then_some(fault.status)
}
