//! The program runs as it would alone.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::bench::{Bench, run};

#[test]
fn input_output_and_status_pass_through() {
    let bench = Bench::new();
    let mut recorder = bench.gpuscope("record -q -o run -- sh -c");
    recorder.arg("cat; echo warning >&2; exit 42").stdin(Stdio::piped());
    let mut child = recorder.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"not \xff text\0").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"not \xff text\0"[..], &b"warning\n"[..]));
    assert_eq!(output.status.code(), Some(42));
}

#[test]
fn the_program_inherits_signal_state_and_descriptors_unchanged() {
    let bench = Bench::new();
    let look = "sh -c 'grep -E \"^Sig(Ign|Blk)\" /proc/self/status; ls /proc/self/fd'";
    let printed = |prefix: &str| {
        run(&mut bench.shell(&format!("trap '' HUP; {prefix} {look} 7</dev/null"))).exits(0).stdout
    };
    assert_eq!(printed("$gpuscope record -q -o run --"), printed(""));
}

#[test]
fn a_closed_stderr_does_not_change_the_status() {
    run(&mut Bench::new().shell("$gpuscope record -o run -- $player launch:1:tick exit:3 2>&-")).exits(3);
}

#[test]
fn a_command_that_cannot_start_ends_as_in_a_shell_and_leaves_nothing() {
    let bench = Bench::new();
    fs::write(bench.path("notes"), "").unwrap();
    run(&mut bench.gpuscope("record -o run -- no-such-program"))
        .exits(127)
        .says("cannot start no-such-program");
    run(&mut bench.gpuscope("record -o run -- ./notes")).exits(126);
    run(&mut bench.gpuscope("record -o run -- notes")).exits(127).says("Name it as ./notes");
    assert!(!bench.path("run").exists());
}
