//! `--force` keeps who may read what it replaces, and removes nothing that is not gpuscope's.

use std::fs;

use gpuscope_test_support::{files_matching, skip, tool};
use serde_json::json;

use crate::bench::{Bench, Running, repository, run};
use crate::compatibility::ZOO_V1;

/// Each makes the recording `run`, in place of any other.
const MAKERS: [&str; 2] =
    ["$gpuscope record -qf -o run -- $player launch:1:tick", "$gpuscope import trace -f -o run"];

fn with_trace() -> Bench {
    let bench = Bench::new();
    fs::copy(repository().join("tests/traces/linear.torch.json.gz"), bench.path("trace")).unwrap();
    bench
}

#[track_caller]
fn printed(bench: &Bench, script: &str) -> String {
    run(&mut bench.shell(&format!("set -e; umask 022; {script}"))).exits(0).stdout
}

#[test]
fn a_file_keeps_its_mode_and_a_new_one_follows_the_umask() {
    let bench = Bench::with_recording(ZOO_V1);
    for command in ["view run --html", "export run --to chrome -o", "graph run --format svg -o"] {
        let script = format!(
            "rm -f out; (umask 027; $gpuscope {command} out); stat -c %a out
             for mode in 600 664 400; do chmod $mode out; $gpuscope {command} out -f; stat -c %a out; done"
        );
        assert_eq!(printed(&bench, &script), "640\n600\n664\n400\n", "{command}");
    }
}

#[test]
fn a_link_is_followed() {
    let script = "mkdir a b; echo old >b/real; chmod 600 b/real; ln -s ../b/real a/link; ln -s a/link out
                  $gpuscope export run --to chrome -f -o out; readlink out; stat -c %a b/real; head -c 1 b/real";
    assert_eq!(printed(&Bench::with_recording(ZOO_V1), script), "a/link\n600\n{");
}

#[test]
fn a_file_keeps_its_group() {
    let bench = Bench::with_recording(ZOO_V1);
    if !run(&mut bench.shell("touch out; chgrp 54321 out")).status.success() {
        return skip("this user may not give a file to another group").unwrap_or(());
    }
    let script = "chmod 640 out; $gpuscope export run --to chrome -f -o out; stat -c '%a %g' out";
    assert_eq!(printed(&bench, script), "640 54321\n");
}

#[test]
fn a_file_keeps_its_access_control_list() {
    let bench = Bench::with_recording(ZOO_V1);
    if tool("setfacl").is_none() {
        return;
    }
    let before = printed(&bench, "touch out; chmod 600 out; setfacl -m u:54321:r out; getfacl out");
    assert_eq!(printed(&bench, "$gpuscope export run --to chrome -f -o out; getfacl out"), before);
}

#[test]
fn a_private_recording_stays_private() {
    for maker in MAKERS {
        for (change, modes) in [
            ("true", "755 d 755 f 644"),
            ("chmod 700 run", "700 d 755 f 644"),
            ("chmod -R go= run", "700 d 700 f 600"),
            ("chmod -R o= run", "750 d 750 f 640"),
            ("chmod 600 run/commands/0.json", "755 d 700 f 600"),
        ] {
            let script = format!(
                "{maker}; {change}; {maker}; $gpuscope summarise run
                 echo $(stat -c %a run; find run -mindepth 1 -printf '%y %m\\n' | sort -u)"
            );
            assert_eq!(printed(&with_trace(), &script).trim(), modes, "{change}; {maker}");
        }
    }
}

#[test]
fn a_users_files_stay_and_nothing_of_a_killed_run_does() {
    let own =
        ["commands/done/notes", "kernels/2024.parquet", "spool/0/notes", "spool/in/1/log", "spool/notes"];
    for maker in MAKERS {
        let bench = with_trace();
        let mut killed = Running::start(&mut bench.recorder("", "launch:1:old say:ready sleep:60000"));
        killed.signal(libc::SIGKILL, true);
        killed.finish();
        let old_spool = files_matching(&bench.path("run"), "spool/0/*").remove(0);
        for path in own.map(|name| bench.path("run").join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "mine").unwrap();
        }
        printed(&bench, maker);
        assert_eq!(own.map(|name| fs::read_to_string(bench.path("run").join(name)).unwrap()), ["mine"; 5]);
        assert!(!old_spool.exists() && bench.kernel_counts().get("old").is_none());
        assert_eq!(bench.problems(), [""; 0]);
    }
}

#[test]
fn a_folder_that_only_resembles_a_recording_is_left_alone() {
    for maker in MAKERS {
        for manifest in
            ["echo 'name: mine' >run/manifest.json", "echo {} >run/manifest.json", "mkdir run/index"]
        {
            let bench = with_trace();
            printed(&bench, &format!("mkdir -p run/commands; echo {{}} >run/commands/1.json; {manifest}"));
            let before = bench.files();
            run(&mut bench.shell(maker)).exits(1).says("is not a recording, so it is left alone");
            assert!(bench.files() == before);
        }
    }
}

#[test]
fn an_import_leaves_a_recording_that_is_still_being_made() {
    let bench = with_trace();
    let _job = Running::start(&mut bench.recorder("-q", "launch:1:first say:ready sleep:60000"));
    run(&mut bench.shell(MAKERS[1])).exits(1).says("run is still being recorded");
    assert_eq!(bench.kernel_counts(), json!({"first": 1}));
}
