//! What an installed gpuscope owes its users, wherever it was put.

use std::fs;

use gpuscope_test_support::{skip, tool};

use crate::bench::{Bench, GPUSCOPE, STANDIN, run};

/// Such as `debug launch`, with its help.
fn commands(bench: &Bench, parent: &str) -> Vec<(String, String)> {
    let help = run(&mut bench.gpuscope(&format!("{parent} --help"))).exits(0).stdout;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let children = names.filter(|name| !["", "help"].contains(name));
    let mut found: Vec<_> =
        children.flat_map(|name| commands(bench, format!("{parent} {name}").trim())).collect();
    found.push((parent.to_owned(), help));
    found
}

#[test]
fn every_command_has_examples_and_is_in_the_man_page() {
    let bench = Bench::new();
    let (page, mut all) = (run(&mut bench.gpuscope("man")).exits(0).stdout, commands(&bench, ""));
    all.pop();
    assert!(all.len() > 20, "{}", all.len());
    for (name, help) in all {
        let examples = help.split_once("\nExamples:\n").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("gpuscope {name}")), "{name} has no example");
        assert!(page.contains(&format!(".SH \"GPUSCOPE {}\"", name.to_uppercase())), "{name}");
    }
}

#[test]
fn bash_completes_commands_and_table_names() {
    let Some(bash) = tool("bash") else { return };
    let complete = |words: &str| {
        let script = format!(
            "source <({GPUSCOPE} completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _gpuscope gpuscope ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        run(Bench::new().command(&bash).args(["-c", &script])).exits(0).stdout
    };
    assert_eq!(complete("gpuscope rec"), "record\n");
    assert_eq!(complete("gpuscope report --table find"), "findings\n");
    assert_eq!(complete("gpuscope export run --to p"), "perfetto pprof\n");
    assert_eq!(complete("gpuscope debug -b cu"), "cuda-gdb\n");
}

#[test]
fn a_closed_pipe_is_quiet_for_all_that_print() {
    let bench = Bench::with_recording(crate::compatibility::ZOO_V1);
    for command in [
        "--help",
        "man",
        "completions zsh",
        "demo",
        "doctor",
        "diff run run",
        "export run --to chrome -o -",
        "graph run -o - --format dot",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = run(bench.gpuscope(command).stdout(writer));
        let is_quiet = !ran.stderr.contains("pipe") && !ran.stderr.contains("panicked");
        assert!(is_quiet && ran.status.code() == Some(0), "{command}: {} {}", ran.status, ran.stderr);
    }
}

#[test]
fn it_records_with_a_read_only_home_and_a_noexec_temporary_folder() {
    let bench = Bench::new();
    let mounts = "mkdir -p home tmp && mount -t tmpfs -o ro none home && mount -t tmpfs -o noexec none tmp";
    let isolated = |script: &str| {
        let script =
            format!("unshare -rm sh -ec '{mounts}; export HOME=$PWD/home TMPDIR=$PWD/tmp; {script}'");
        run(&mut bench.shell(&script))
    };
    if !isolated("true").status.success() {
        skip::<()>("this user may not mount a tmpfs in a namespace");
        return;
    }
    let script = "umask 022; $gpuscope demo; $gpuscope record -o run -- $player launch:3:tick; $gpuscope view run --html page";
    isolated(script).exits(0);
    assert_eq!(bench.kernel_counts()["tick"], 3);
    assert_eq!(run(&mut bench.shell("find run/.agent ! -perm -o=r")).exits(0).stdout, "");
    isolated("$gpuscope record -o tmp/run -- $player say:ran")
        .exits(1)
        .says("mounted noexec")
        .says("XDG_CACHE_HOME");
}

#[test]
fn the_cupti_that_was_installed_with_it_is_found_off_the_path() {
    let bench = Bench::new();
    let folder = bench.path("venv/lib/python3.12/site-packages/nvidia/cu13/lib");
    [&folder, &bench.path("venv/bin")].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    std::os::unix::fs::symlink(&STANDIN.library, folder.join("libcupti.so.13")).unwrap();
    fs::hard_link(GPUSCOPE, bench.path("venv/bin/gpuscope")).unwrap();
    run(&mut bench.shell("venv/bin/gpuscope record -o run -- $player inject")).exits(0);
    let found = bench.table("processes")[0]["cupti_path"].clone();
    assert!(found.as_str().is_some_and(|path| path.contains("/venv/lib/")), "{found}");
}
