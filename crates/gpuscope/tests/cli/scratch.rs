//! Scratch files are private, and a signal leaves none behind.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use gpuscope_test_support::files_matching;
use libc::{SIGHUP, SIGINT, SIGTERM};

use crate::bench::{Bench, Running, repository, run};
use crate::compatibility::ZOO_V1;
use crate::expect::eventually;

/// Runs in an empty folder `work`, which is also its `$TMPDIR`. Its input stays open.
fn start(bench: &Bench, script: &str) -> Running {
    fs::create_dir_all(bench.path("work")).unwrap();
    let mut command = bench.shell(&format!("cd work; export TMPDIR=$PWD; echo ready; {script}"));
    Running::start(command.stdin(Stdio::piped()))
}

fn entries(bench: &Bench) -> Vec<PathBuf> {
    files_matching(&bench.path("work"), "*")
}

#[track_caller]
fn await_private_entries(bench: &Bench, pattern: &str, count: usize) {
    eventually(|| match files_matching(&bench.path("work"), pattern) {
        found if found.len() == count => Ok(()),
        found => Err(format!("{found:?}")),
    });
    for path in entries(bench) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_signal_during_an_import_leaves_nothing_and_ends_the_process() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        for command in ["report -", "import - -o run", "export - -o out.json", "view - --html out.html"] {
            let bench = Bench::new();
            let mut running = start(&bench, &format!("exec $gpuscope {command}"));
            // The recording, and the copy of the pipe.
            await_private_entries(&bench, "*", 2);
            running.signal(signal, false);
            assert_eq!(running.child().wait().unwrap().signal(), Some(signal), "{command}");
            assert_eq!(entries(&bench), [] as [PathBuf; 0], "{command}");
        }
    }
}

#[test]
fn a_signal_that_is_ignored_stays_ignored() {
    let bench = Bench::new();
    let mut running = start(&bench, "trap '' HUP; exec $gpuscope report -");
    await_private_entries(&bench, "*", 2);
    running.signal(SIGHUP, false);
    let trace = fs::read(repository().join("tests/traces/linear.torch.json.gz")).unwrap();
    running.child().stdin.take().unwrap().write_all(&trace).unwrap();
    assert!(running.finish().exits(0).stdout.contains("Kernels: 27 launches"));
}

#[test]
fn what_a_vendor_tool_writes_is_private_and_goes_with_it() {
    let bench = Bench::new();
    let tool = r#"#!/bin/sh
        rm -f "$7"; echo rows >"$7"; echo $$ >../pid; touch "$TMPDIR/its-own"; exec sleep 60"#;
    fs::write(bench.path("tool"), tool).unwrap();
    fs::write(bench.path("x.nsys-rep"), "NVIDIA Tegra Profiler Report").unwrap();
    let mut running =
        start(&bench, "install ../tool ../nsys; PATH=..:$PATH exec $gpuscope report ../x.nsys-rep");
    await_private_entries(&bench, "**/its-own", 1);
    running.signal(SIGTERM, false);
    assert_eq!(running.finish().status.signal(), Some(SIGTERM));
    assert_eq!(entries(&bench), [] as [PathBuf; 0]);
    let pid = fs::read_to_string(bench.path("pid")).unwrap();
    eventually(|| match fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default().is_empty() {
        true => Ok(()),
        false => Err("the tool still runs".to_owned()),
    });
}

#[test]
fn the_copy_of_a_live_recording_is_private() {
    let bench = Bench::new();
    let _job = Running::start(&mut bench.recorder("-q", "launch:1:tick say:ready sleep:60000"));
    let mut viewer = start(&bench, "exec $gpuscope view ../run");
    await_private_entries(&bench, "*/index", 1);
    viewer.signal(SIGINT, false);
    viewer.finish();
    assert_eq!(entries(&bench), [] as [PathBuf; 0]);
}

#[test]
fn an_output_that_is_stopped_half_way_leaves_the_old_file() {
    for command in ["export ../run --to chrome -o", "export ../run --to sqlite -o", "view ../run --html"] {
        let bench = Bench::with_recording(ZOO_V1);
        let script = format!("echo old >out; ulimit -c 0; ulimit -f 8; exec $gpuscope {command} out --force");
        assert_eq!(start(&bench, &script).finish().status.signal(), Some(libc::SIGXFSZ), "{command}");
        assert_eq!(entries(&bench), [bench.path("work/out")], "{command}");
        assert_eq!(run(&mut bench.shell("cat work/out")).stdout, "old\n");
    }
}
