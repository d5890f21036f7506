//! The program, the recorder or both are killed at seeded moments. `GPUSCOPE_KILLS` says at how many.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use gpuscope_store::Recording;
use gpuscope_test_support::seeded;
use proptest::prelude::*;

use crate::bench::{Bench, run};

const BATCHES: u64 = 6;
const BATCH_LAUNCHES: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Program,
    Recorder,
    Both,
}

fn kill(pid: i32) {
    // SAFETY: this call takes no pointers. The test started the process, or its recorder did.
    unsafe { libc::kill(pid, libc::SIGKILL) };
}

/// Gives how many launches the program said that it had made. Its pid stays its own while the recorder is stopped.
fn record_and_kill(bench: &Bench, victim: Victim, after_batches: usize, delay: Duration) -> u64 {
    let steps = format!("launch:{BATCH_LAUNCHES}:tick say:made sleep:10 ").repeat(BATCHES as usize);
    let mut command = bench.recorder("-q", &steps);
    let mut recorder = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (pid, mut lines) = (recorder.id() as i32, BufReader::new(recorder.stdout.take().unwrap()).lines());
    let early_batches = lines.by_ref().take(after_batches).count();
    std::thread::sleep(delay);
    match victim {
        Victim::Both => kill(-pid),
        Victim::Recorder => kill(pid),
        Victim::Program => {
            let script = format!("kill -STOP {pid}; pkill -KILL --parent {pid}; kill -CONT {pid}");
            run(&mut bench.shell(&script));
        }
    }
    let batches = early_batches + lines.count();
    recorder.wait().unwrap();
    batches as u64 * BATCH_LAUNCHES
}

fn kill_count() -> u32 {
    std::env::var("GPUSCOPE_KILLS").map_or(30, |count| count.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(kill_count()) })]

    #[test]
    fn what_was_written_opens_and_the_loss_is_told(
        victim in prop::sample::select(&[Victim::Program, Victim::Recorder, Victim::Both][..]),
        after_batches in prop_oneof![Just(0), 0..=BATCHES as usize, Just(BATCHES as usize)],
        delay_us in prop_oneof![0..10_000u64, 0..150_000u64],
    ) {
        let bench = Bench::new();
        let made = record_and_kill(&bench, victim, after_batches, Duration::from_micros(delay_us));
        let report = run(&mut bench.gpuscope("report run"));
        if fs::metadata(bench.path("run/manifest.json")).is_err() {
            // The recorder was killed before it began.
            prop_assert_eq!((made, report.status.code()), (0, Some(1)));
            return Ok(());
        }
        report.exits(0);
        let found = bench.kernel_counts()["tick"].as_u64().unwrap_or(0);
        prop_assert!((made..=made + BATCH_LAUNCHES).contains(&found), "{found} of {made}");
        let has_begun = !Recording::read_commands(&bench.path("run")).unwrap().is_empty();
        let is_told = bench.problems().iter().any(|code| ["program_failed", "recorder_killed"].contains(&&**code));
        prop_assert!(is_told || !has_begun || found == BATCHES * BATCH_LAUNCHES, "{:?}", bench.problems());
    }
}
