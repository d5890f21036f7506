//! Bad arguments, and each way in which ptrace can be forbidden.

use std::fs;

use gpuscope_test_support::skip;

use super::{Job, PATIENT, bench_with};
use crate::bench::{Bench, Ran, run};

const CONFINE: &str = "cc $tests/confine.c -o confine";

/// Without the capability that lets root look anyway.
#[track_caller]
fn refused(job: &Job, prefix: &str) -> Ran {
    let ran = job.bench.sh(&format!("{prefix} $gpuscope stacks {}", job.pid)).unwrap().exits(1);
    assert_eq!(ran.stdout, "");
    ran.says("ptrace is forbidden")
}

#[test]
fn a_bad_pid_is_refused() {
    let bench = Bench::new();
    run(&mut bench.gpuscope("stacks 2147483647")).exits(1).says("no process has the pid").says("pgrep");
    for arguments in
        ["", "0", "-- -1", "4294967295", "mpirun", "7 --samples 0", "--slurm-job 7.x", "7 --format csv"]
    {
        run(&mut bench.gpuscope(&format!("stacks {arguments}"))).exits(2);
    }
}

#[test]
fn a_container_and_yama_each_have_their_fix() {
    let Some(bench) = bench_with(&[PATIENT, CONFINE]) else { return };
    let job = Job::start(&bench, "exec ./confine plain ./patient sleep");
    refused(&job, "./confine filter").says("seccomp").says("--cap-add SYS_PTRACE");
    // The filter refuses as Yama would.
    fs::create_dir_all(bench.path("proc/sys/kernel/yama")).unwrap();
    for (level, fix) in
        [("1", "PR_SET_PTRACER"), ("2", "sudo sysctl kernel.yama.ptrace_scope=0"), ("3", "reboot")]
    {
        fs::write(bench.path("proc/sys/kernel/yama/ptrace_scope"), level).unwrap();
        refused(&job, "GPUSCOPE_PROCFS=proc ./confine filter")
            .says(&format!("ptrace_scope is {level}"))
            .says(fix);
    }
    job.ends_unharmed();
}

#[test]
fn a_process_that_guards_itself_or_is_another_users_needs_more_rights() {
    let Some(bench) = bench_with(&[PATIENT, CONFINE]) else { return };
    refused(&Job::start(&bench, "exec ./patient guarded"), "./confine plain").says("SYS_PTRACE");
    // SAFETY: this call takes no pointers.
    if unsafe { libc::geteuid() } != 0 {
        return skip("only root can start a process of another user").unwrap_or(());
    }
    refused(&Job::start(&bench, "exec ./patient nobody"), "./confine plain")
        .says("another user, with the uid 65534");
}
