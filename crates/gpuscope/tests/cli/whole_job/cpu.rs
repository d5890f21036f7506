//! Samples of native code and of Python. Programs spin for so much CPU time, so their counts hold on a busy machine.

use std::fs;

use gpuscope_test_support::pythons;
use serde_json::json;

use super::{assert_within, despite_noise, number, row};
use crate::bench::{Bench, columns, run};

const BUILD: &str = "c++ -O2 -g -fomit-frame-pointer -pthread $tests/stacks.cpp -o stacks";

#[track_caller]
fn assert_whole_stacks(bench: &Bench) {
    assert_within(bench.samples_in(&["main", "realigned", "leaf<400>", "spin"]), 33.0..=45.0);
    assert_within(bench.samples_in(&["worker", "leaf<401>", "spin"]), 33.0..=45.0);
    assert_within(bench.samples_in(&["main", "handler", "leaf<200>", "spin"]), 15.0..=24.0);
}

#[test]
fn optimised_code_is_unwound_and_its_symbols_travel() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        bench.recorded("-- ./stacks");
        fs::remove_file(bench.path("stacks")).unwrap();
        assert_whole_stacks(&bench);
        let hottest = bench.table("lines --top 1");
        let text = "for (volatile int turn = 0; turn < 2000000; turn++) {";
        assert_eq!(columns(&hottest, &["function", "line", "group"]), json!([["spin", 8, "user"]]));
        assert_eq!(hottest[0]["text"].as_str().unwrap().trim(), text);
        assert_eq!(bench.table("ranks")[0]["threads"], 2);
        bench.assert_no_losses();
    });
}

#[test]
fn a_timer_takes_over_where_perf_events_are_forbidden() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD, "cc $tests/hazards.c -o hazards -pthread -ldl"]) else {
            return;
        };
        bench
            .sh("./hazards confined $record -- ./stacks")
            .unwrap()
            .exits(0)
            .says("CPU samples come from a timer");
        assert_whole_stacks(&bench);
    });
}

#[test]
fn time_in_the_kernel_is_not_charged_to_the_code_beside_it() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&["cc -g $tests/hazards.c -o hazards -pthread -ldl"]) else { return };
        bench.recorded("-- ./hazards takes_turns");
        assert_within(bench.samples_in(&[]), 52.0..=75.0);
        assert_within(bench.samples_in(&["spin"]), 18.0..=42.0);
    });
}

#[test]
fn the_rate_and_the_window_are_the_users() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&[BUILD]) else { return };
        bench.recorded("--sample-rate 500 -- ./stacks");
        assert_within(bench.samples_in(&[]), 450.0..=550.0);
        bench.recorded("--delay 0.1 --duration 0.2 -- ./stacks");
        assert_within(bench.samples_in(&[]), 1.0..=44.0);
        assert_within(number(&bench.table("ranks")[0]["time_ns"]), 0.1e9..=0.2e9);
        bench.recorded("--without cpu -- ./stacks");
        assert_eq!(bench.table("functions").len(), 0);
        assert_eq!(bench.recorded("--without host -- sh -c 'echo ${LD_PRELOAD-none}'"), "none\n");
        bench.sh("$record --sample-rate 0 -- true").unwrap().exits(2).says("1..=1000");
    });
}

#[test]
fn a_stripped_program_has_addresses_unless_its_debug_file_is_beside_it() {
    despite_noise(|| {
        let split = "objcopy --only-keep-debug --compress-debug-sections stacks stacks.debug && strip stacks";
        let Some(bench) = Bench::built(&[BUILD, split]) else { return };
        bench.sh("$record -- ./stacks").unwrap().exits(0).says("stacks is stripped");
        let functions = bench.table("functions --name ^stacks.0x --top 3");
        assert_within(functions.iter().map(|row| number(&row["percent"])).sum(), 95.0..=100.1);
        bench.sh("objcopy --add-gnu-debuglink=stacks.debug stacks && $record -- ./stacks").unwrap().exits(0);
        assert_whole_stacks(&bench);
    });
}

#[test]
fn a_program_that_was_rebuilt_lends_no_names() {
    let Some(bench) = Bench::built(&[BUILD]) else { return };
    // The converter, which is the recorder's third child, is killed. So the spool is converted only afterwards.
    let kill = "until set -- $(cat /proc/$PPID/task/$PPID/children) && [ $3 ]; do :; done; kill -9 $3";
    bench.sh(&format!("$record -- sh -c '{kill}; ./stacks; echo >> stacks'")).unwrap();
    run(&mut bench.gpuscope("report run")).exits(0);
    assert_eq!(bench.table("functions")[0]["function"], "[stacks]");
    assert!(
        row(&bench.table("diagnostics"), "code", "no_symbols")["message"]
            .as_str()
            .unwrap()
            .contains("changed or gone")
    );
}

#[test]
fn a_static_program_is_sampled_from_outside() {
    despite_noise(|| {
        let Some(bench) = Bench::built(&["cc -O2 -g -static $tests/hazards.c -o hazards -pthread 2>&1"])
        else {
            return;
        };
        for command in ["./hazards own_handlers", "sh -c './hazards own_handlers; true'"] {
            let ran = bench.sh(&format!("$record -- {command}")).unwrap().exits(0).says("linked statically");
            if ran.stderr.contains("no perf event") {
                return gpuscope_test_support::skip("perf events are forbidden here").unwrap_or(());
            }
            assert_within(bench.samples_in(&["burn", "spin"]), 25.0..=66.0);
            assert_eq!(bench.table("ranks")[0]["mpi_ns"], json!(null));
        }
    });
}

#[test]
fn a_static_program_that_sleeps_has_its_whole_time() {
    let source = "echo 'int usleep(int); int main() { usleep(450000); }' | cc -static -x c - -o sleeps";
    let Some(bench) = Bench::built(&[source]) else { return };
    despite_noise(|| {
        bench.recorded("-- ./sleeps");
        let time_ns = bench.table("ranks")[0]["time_ns"].as_i64().unwrap();
        assert!(time_ns > 300_000_000, "{time_ns}");
    });
}

const SCRIPT: &str = r#"import threading, time, zlib

def cpu_s():
    return time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)

def größe(seconds):
    end = cpu_s() + seconds
    while cpu_s() < end:
        for _ in range(100000): pass

def digest():
    end, data = cpu_s() + 0.3, b"x" * (1 << 20)
    while cpu_s() < end:
        zlib.adler32(data)

def outer():
    größe(0.3)
    digest()

thread = threading.Thread(target=lambda: sorted([0.3], key=größe))
thread.start()
thread.join()
outer()
"#;

#[test]
fn python_programs_show_their_own_functions_and_lines() {
    despite_noise(|| {
        for python in pythons() {
            let bench = Bench::new();
            fs::write(bench.path("script.py"), SCRIPT).unwrap();
            bench.recorded(&format!("-- {} script.py", python.display()));
            for stack in [
                ["<module>", "outer", "größe"],
                ["run", "<lambda>", "größe"],
                ["<module>", "outer", "digest"],
            ] {
                assert_within(bench.samples_in(&stack), 22.0..=36.0);
            }
            let lines = bench.table("lines --name script.py --top 2");
            assert_eq!(
                columns(&lines, &["function", "line"]),
                json!([["größe", 9], ["digest", 14]]),
                "{python:?}"
            );
            assert_eq!(bench.samples_in(&["PyEval"]), 0.0);
        }
    });
}

#[test]
fn the_time_of_an_import_falls_on_its_line() {
    for python in pythons() {
        let bench = Bench::new();
        // Slow to compile, and quick to run.
        fs::write(bench.path("large.py"), "def unused(x): return [x + 1, x * 2]\n".repeat(20_000)).unwrap();
        fs::write(bench.path("script.py"), "pass\nimport large\n").unwrap();
        bench.recorded(&format!("--sample-rate 1000 -- {} script.py", python.display()));
        let hottest = bench.table("lines --name [.]py$ --top 1");
        assert_eq!(columns(&hottest, &["line", "text"]), json!([[2, "import large"]]), "{python:?}");
        row(&bench.table("functions"), "function", "[import]");
        assert_eq!(bench.table("lines --name importlib._bootstrap").len(), 0);
        let folded = run(&mut bench.gpuscope("export run --to folded -o -")).exits(0).stdout;
        assert!(folded.contains("<module>;[import]") && !folded.contains("[import];[import]"), "{folded}");
    }
}
