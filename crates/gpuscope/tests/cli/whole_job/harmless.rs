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
        let rows = bench.table("diagnostics");
        assert!(
            rows.iter()
                .all(|row| row["severity"] == "note" || case == "forks" && row["code"] == "not_followed"),
            "{rows:?}"
        );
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

#[test]
fn samples_and_files_are_right_under_sanitizers() {
    despite_noise(|| {
        for sanitizer in ["thread", "address"] {
            let Some(bench) = Bench::built(&[&format!(
                "cc -g -O1 -fsanitize={sanitizer} $tests/sanitized.c -o a -pthread"
            )]) else {
                return;
            };
            bench.recorded("--sample-rate 1000 -- ./a");
            assert_within(bench.samples_in(&["burn"]) / bench.samples_in(&[]), 0.6..=1.0);
            assert_eq!(files(&bench, &["written_bytes"]), json!({"file": [4]}));
        }
    });
}

#[test]
fn a_thread_that_a_late_librarys_constructor_starts_is_sampled() {
    despite_noise(|| {
        let source = "#include <thread>\n#include \"spin.h\"\nstatic std::thread early([] { spin(300); });\nextern \"C\" void finish() { early.join(); }";
        let plugin =
            format!("printf '%s' '{source}' | c++ -g -I$tests -shared -fPIC -x c++ - -o early.so -pthread");
        let Some(bench) = Bench::built(&[&plugin]) else { return };
        bench.recorded("-- python3 -c 'import ctypes; ctypes.CDLL(\"./early.so\").finish()'");
        assert_within(bench.samples_in(&["spin"]), 24.0..=34.0);
    });
}

#[test]
fn a_script_that_sets_the_preload_list_anew_is_still_followed() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        bench.recorded("-- sh -c 'LD_PRELOAD=libm.so.6 ./hazards closes'");
        assert_within(bench.samples_in(&["burn"]), 24.0..=34.0);
        bench.assert_no_losses();
    });
}

#[test]
fn a_child_that_cannot_be_followed_is_named() {
    let Some(bench) = Bench::built(&["echo 'int main() {}' | musl-gcc -x c - -o other"]) else { return };
    let mut cases = vec![
        ("env -i /bin/true", "true is not recorded, because it was started without gpuscope's environment"),
        ("python3 -c 'import subprocess; subprocess.run(\"/bin/true\", env={})'", "true is not recorded"),
        ("env -u LD_PRELOAD true", "true has no CPU samples"),
        ("./other", "other is not recorded, because it is built for"),
        ("sh -c ./other", "other is not recorded, because it is built for"),
    ];
    if rustix::process::geteuid().is_root() {
        cases.push((
            "setpriv --reuid 54321 --regid 54321 --clear-groups /bin/true",
            "true is not recorded, because it runs as another user",
        ));
    }
    for (command, words) in cases {
        bench.sh(&format!("$record -- {command}")).unwrap().exits(0).says(&format!("The program {words}"));
        assert!(bench.problems().contains(&"not_followed".to_owned()));
    }
}

#[test]
fn a_program_with_too_old_a_glibc_runs_unrecorded() {
    let build = "ln -s /usr/lib/$(cc -print-multiarch)/ld-linux*.so.? ld-2.17.so && echo 'int main() {}' | cc -x c - -Wl,-I$PWD/ld-2.17.so -o old";
    let Some(bench) = Bench::built(&[build]) else { return };
    for command in ["./old", "sh -c ./old"] {
        bench.sh(&format!("$record -- {command}")).unwrap().exits(0).says("The program old is not recorded");
    }
}

#[test]
fn git_does_not_see_the_default_folder() {
    let bench = Bench::new();
    let script = "git init -q work && cd work && $gpuscope record -q -- sh -c 'git status --short; git clean -fdq' && ls";
    assert_eq!(crate::bench::run(&mut bench.shell(script)).exits(0).stdout, "gpuscope-1\n");
}
