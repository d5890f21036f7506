//! The job goes on as if nobody had looked.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use super::super::FAMILIES;
use super::{Job, PATIENT, bench_with};
use crate::bench::run;
use crate::expect::{assert_has, eventually};

const OFTEN: &str = "--samples 300 --duration 100ms";

#[test]
fn a_job_that_is_looked_at_until_it_ends_gives_the_same_result() {
    for family in FAMILIES {
        let Some(bench) =
            bench_with(&[&format!("mpif90.{family} -g -O2 -fopenmp $workloads/jacobi.f90 -o jacobi")])
        else {
            return;
        };
        let command = format!("mpirun.{family} -n 2 ./jacobi 150");
        let fields = || ["field.0.bin", "field.1.bin"].map(|name| fs::read(bench.path(name)).unwrap());
        let expected = (bench.sh(&command).unwrap().exits(0).stdout, fields());
        eventually(|| {
            let (job, mut was_seen) = (Job::launch(&bench, &command), false);
            while job.status("State") != "Z" {
                let ran = job.stacks(&format!("{OFTEN} --threads"));
                assert!(matches!(ran.status.code(), Some(0 | 1)), "{}", ran.stderr);
                was_seen |=
                    ran.stdout.contains("moving inside jacobi") || ran.stdout.contains("ended meanwhile");
            }
            assert!((job.finish().exits(0).stdout, fields()) == expected);
            was_seen.then_some(()).ok_or("it ended before it was seen".to_owned())
        });
    }
}

#[test]
fn a_sleeping_process_is_not_woken_and_has_its_whole_stack() {
    for flags in ["-O0", "-O2 -fomit-frame-pointer -fno-optimize-sibling-calls"] {
        let Some(bench) = bench_with(&[&format!("{PATIENT} {flags}")]) else { return };
        for (mode, stack, state) in [
            ("epoll", "main in_epoll ", "S"),
            ("write", "main in_long_write ", "S"),
            ("kernel", "main in_kernel ", "D"),
        ] {
            let job = Job::start(&bench, &format!("exec ./patient {mode}"));
            eventually(|| Some(job.status("State")).filter(|now| now == state).ok_or(mode.to_owned()));
            job.comes_into(stack).exits(0);
            let switches = job.status("voluntary_ctxt_switches");
            let words = if state == "D" { "in uninterruptible sleep" } else { "asleep" };
            assert_has(&job.stacks(OFTEN).exits(0).stdout, &["rank 0 stuck in", words]);
            assert_eq!(job.status("voluntary_ctxt_switches"), switches);
            job.ends_unharmed();
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_that_begins_just_as_its_thread_is_stopped_does_not_fail() {
    let Some(bench) = bench_with(&[PATIENT]) else { return };
    let job = Job::start(&bench, "exec ./patient short-epolls");
    job.stacks("--samples 1000 --duration 100ms").exits(0);
    job.ends_unharmed();
}

#[test]
fn no_signal_is_lost_and_nothing_stays_stopped_even_if_we_are_killed() {
    let Some(bench) = bench_with(&[PATIENT]) else { return };
    let job = Job::start(&bench, "exec ./patient signals");
    job.stacks(OFTEN).exits(0);
    for signal in [libc::SIGKILL, libc::SIGINT].repeat(5) {
        let mut looking = bench.gpuscope(&format!("stacks {} --samples 1000 --duration 1ms", job.pid));
        let mut looking = looking.stdout(Stdio::null()).spawn().unwrap();
        while job.status("TracerPid") == "0" && looking.try_wait().unwrap().is_none() {}
        if looking.try_wait().unwrap().is_none() {
            // SAFETY: this call takes no pointers, and the process is our child, which has not been waited for.
            unsafe { libc::kill(looking.id() as i32, signal) };
        }
        looking.wait().unwrap();
        assert_eq!(job.status("TracerPid"), "0");
    }
    job.ends_unharmed();
}

#[test]
fn a_stopped_process_stays_stopped_until_it_is_continued() {
    let Some(bench) = bench_with(&[PATIENT]) else { return };
    let mut job = Job::start(&bench, "exec ./patient sleep");
    job.comes_into("main await_end ");
    job.signal(libc::SIGSTOP);
    let await_stop = |job: &Job| {
        eventually(|| Some(job.status("State")).filter(|state| state == "T").ok_or(String::new()))
    };
    await_stop(&job);
    assert_has(&job.stacks("--duration 100ms").exits(0).stdout, &["stopped by a signal", "await_end"]);
    await_stop(&job);
    job.signal(libc::SIGCONT);
    job.ends_unharmed();
}

#[test]
fn a_traced_process_is_read_if_it_sleeps_and_else_its_tracer_is_named() {
    let Some(bench) = bench_with(&[PATIENT]) else { return };
    let job = Job::start(&bench, "exec ./patient tracer");
    let told = job.stacks("--samples 1").says("left out: 2 child processes").stderr;
    let command = told.rsplit_once("gpuscope ").unwrap().1.trim();
    eventually(|| {
        let ran = run(&mut bench.gpuscope(&format!("{command} --samples 1")));
        let is_named = ran.stderr.contains(&format!("it runs under patient (pid {})", job.pid));
        if is_named && ran.stdout.contains("await_end") {
            Ok(ran.exits(1))
        } else {
            Err(ran.stdout + &ran.stderr)
        }
    });
    job.ends_unharmed();
}

#[test]
fn a_process_that_ends_meanwhile_keeps_its_status_for_its_parent() {
    let Some(bench) = bench_with(&[PATIENT]) else { return };
    let job = Job::start(&bench, "exec ./patient sleep");
    job.comes_to("", &["stuck"], json!([["0"]]));
    let mut looking = bench.gpuscope(&format!("stacks {} --samples 1000 --duration 10m", job.pid));
    let switches = || job.status("voluntary_ctxt_switches").parse::<u64>().unwrap();
    let (before, looking) = (switches(), looking.stdout(Stdio::piped()).spawn().unwrap());
    // Without optimisation its frames need the frame pointer, so each sample stops it: it sleeps twice more.
    eventually(|| (switches() > before + 4).then_some(()).ok_or("no samples".to_owned()));
    job.ends_unharmed();
    let seen = looking.wait_with_output().unwrap();
    assert!(seen.status.success());
    assert_has(&String::from_utf8_lossy(&seen.stdout), &["ended meanwhile", "await_end"]);
}
