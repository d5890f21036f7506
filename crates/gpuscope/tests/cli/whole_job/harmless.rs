//! A program does under `record` what it does alone, and is still sampled.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use super::files::files;
use super::{assert_within, despite_noise};
use crate::bench::Bench;

const BUILD: &str = "cc -O2 -g $tests/hazards.c -o hazards -pthread -ldl";

/// With each sampler. `burns` is how often the case spins for 300 ms where it can be seen.
fn check(bench: &Bench, case: &str, printed: &str, burns: f64) {
    assert_eq!(bench.sh(&format!("./hazards {case}")).unwrap().exits(0).stdout, printed);
    for confinement in ["", "./hazards confined"] {
        assert_eq!(
            bench.sh(&format!("{confinement} $record -- ./hazards {case}")).unwrap().exits(0).stdout,
            printed
        );
        assert_within(bench.samples_in(&["burn"]), 24.0 * burns..=34.0 * burns);
        bench.assert_no_losses();
    }
}

#[test]
fn errno_and_descriptors_are_the_programs() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        check(&bench, "keeps_errno", "3 1 33 -1 9\n", 1.0);
        check(&bench, "closes", "3\n", 1.0);
    });
}

#[test]
fn its_signal_handlers_get_only_their_own_signals() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        check(&bench, "own_handlers", "1 1 1 1\n", 2.0);
        check(&bench, "sleeps", "0\n", 0.0);
        check(&bench, "handler_writes", "1\n", 1.0);
        assert_eq!(files(&bench, &["writes"])["file"], json!([200_000]));
    });
}

#[test]
fn threads_may_be_cancelled_exit_and_block_all_signals() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        check(&bench, "threads", "1 1\n", 1.0);
    });
}

#[test]
fn it_may_fork_and_exec() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        check(&bench, "forks", "0 0 3\n", 3.0);
        assert_eq!(files(&bench, &["written_bytes"]), json!({"file": [6]}));
    });
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_names() {
    despite_noise(|| {
        let plugins = "cc -shared -fPIC -g -DNAME=odd $tests/plugin.c -o odd.so && cc -shared -fPIC -g -DNAME=even $tests/plugin.c -o even.so";
        let Some(bench) = Bench::built(&[BUILD, plugins]) else { return };
        check(&bench, "plugins", "1\n", 0.0);
        for name in ["odd", "even"] {
            assert_within(bench.samples_in(&["main", name, "spin"]), 22.0..=36.0);
        }
    });
}

#[test]
fn weak_symbols_of_absent_libraries_stay_null() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        check(&bench, "probes", "0 0\n", 1.0);
    });
}

#[test]
fn a_kill_loses_nothing() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        assert_eq!(
            bench.sh("x=; exec $record -- ./hazards killed").unwrap().status.signal(),
            Some(libc::SIGKILL)
        );
        assert_within(bench.samples_in(&["burn"]), 24.0..=34.0);
        assert_within(super::number(&bench.table("ranks")[0]["cpu_ns"]), 0.24e9..=0.4e9);
        assert_eq!(files(&bench, &["written_bytes"]), json!({"file": [4]}));
    });
}

#[test]
fn sanitized_programs_run() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&["c++ -g -fsanitize=address -pthread $tests/stacks.cpp -o stacks"])
        else {
            return;
        };
        if !bench.sh("./stacks").unwrap().status.success() {
            return gpuscope_test_support::skip("AddressSanitizer does not run here").unwrap_or(());
        }
        bench.recorded("-- ./stacks");
        assert_within(bench.samples_in(&["leaf<401>"]), 33.0..=45.0);
    });
}

#[test]
fn a_script_leaves_no_trace_of_processes_that_did_nothing() {
    let bench = Bench::new();
    bench.recorded("--without energy,cpu -- sh -c 'for turn in $(seq 50); do /bin/true; done'");
    assert!(!bench.path("run/processes").exists() && !bench.path("run/spool").exists());
}
