//! `top` in a real terminal, which tmux plays, and piped.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::machine::{GIB, MATMUL, Machine, SPIN};
use super::sampling::{holds, sm_flags};
use super::server::Background;
use crate::bench::{GPUSCOPE, run};
use crate::expect::{assert_has, eventually};
use crate::terminal::Terminal;

fn open<'a>(machine: &'a Machine, prefix: &str, flags: &str) -> Option<Terminal<'a>> {
    let top = format!("{prefix} sh -c 'echo $$ >pid; exec \"$@\"' - '{GPUSCOPE}' top -d 200ms {flags}");
    Terminal::open(|tmux| machine.command(tmux), 24, &top)
}

#[test]
fn it_follows_the_load_and_gives_the_terminal_back() {
    let machine = Machine::with_gpus(1);
    machine.add_process(101, "/usr/bin/python3 \u{1b}[2Jtrain.py", "RANK=5 WORLD_SIZE=8 SLURM_JOB_ID=4711");
    machine.set(0, SPIN).set(0, &format!("Compute 101 {GIB}; ProcessBusy 101 99"));
    let Some(terminal) = open(&machine, "", "--timeout 60s") else { return };
    terminal.shows(&[
        "100% busy, but about 1 of 132 SMs works",
        "101 root 5 4711",
        "99%",
        r"python3 \u{1b}[2Jtrain",
        "████",
        "▁▁▁▁",
    ]);
    machine.set(0, MATMUL);
    terminal.shows(&["tensor-bound (93% of peak rate while busy); power-throttled", "693/700 W"]);
    machine.set(0, "Xids 31");
    terminal.press("Enter").shows(&["Xid 31: an illegal memory address", "Fan: not supported by this GPU"]);
    terminal.press("?").shows(&["One thread makes 100%"]);
    terminal.press("q").shows(&["before ended 0 restored"]);
}

#[test]
fn sixteen_gpus_fit_80_by_24_and_keys_work_while_one_hangs() {
    let machine = Machine::with_gpus(16);
    machine.set("*", MATMUL).set(15, SPIN).set(3, "* !15");
    let Some(terminal) = open(&machine, "", "--timeout 3s") else { return };
    let screen = terminal.shows(&[
        "has fallen off the bus",
        "tensor-bound, power-throttled",
        "1 of 132 SMs works",
        "No processes",
    ]);
    let indexes: Vec<u32> =
        screen.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect();
    assert_eq!(indexes, Vec::from_iter(0..16), "{screen}");
    machine.set(7, "PowerUsage hang");
    terminal.press("End").shows(&["100% busy, but about 1 of 132 SMs works", "does not answer"]);
    terminal.tmux(&["resize-window", "-x", "160", "-y", "50"]);
    terminal.shows(&["Busy lately", "GPU 15 NVIDIA H200", "Occupancy"]);
    terminal.press("C-c").shows(&["ended 0 restored"]);
}

#[test]
fn eight_gpus_with_their_ranks_have_graphs_at_80_by_24() {
    let machine = Machine::with_gpus(8);
    machine.set("*", MATMUL).set("*", &format!("Compute 10# {GIB}"));
    let Some(terminal) = open(&machine, "", "--timeout 60s") else { return };
    terminal.shows(&["7 100% 96%", "┌ Time busy 100%", "┌ SM active 96%", "████", "0 100"]);
}

#[test]
fn a_signal_gives_the_terminal_back_too() {
    let machine = Machine::with_gpus(1);
    let Some(terminal) = open(&machine, "LC_ALL=C", "--timeout 60s") else { return };
    assert!(terminal.shows(&["idle", "____"]).is_ascii());
    run(machine.command("sh").args(["-c", "kill $(cat pid)"])).exits(0);
    terminal.shows(&["before ended 143 restored"]);
}

#[test]
fn sixteen_gpus_show_their_sms_and_a_signal_gives_the_counters_back() {
    let machine = Machine::with_gpus(16);
    machine.set("*", "HasGpm 0; UtilizationRates 100 0");
    let flags = format!("--timeout 60s {}", sm_flags());
    let Some(terminal) = open(&machine, "", &flags) else { return };
    terminal.shows(&["SM Min Max", "0.8% 0% 100%", "15 100% 94% 86% 99%", "1 of 132 SMs works"]);
    terminal.press("Enter").shows(&["Active cycles min 0% mean 0.8% max 100%", "Active warps"]);
    // No shell with job control is there to continue it, so the kernel does not stop it.
    terminal.press("C-z");
    eventually(|| if holds(&machine).len() == 3 * 16 { Ok(()) } else { Err(holds(&machine).join(", ")) });
    run(machine.command("sh").args(["-c", "kill $(cat pid)"])).exits(0);
    terminal.shows(&["ended 143 restored"]);
    let verbs: Vec<_> = holds(&machine).iter().map(|line| line[..4].to_owned()).collect();
    assert_eq!(verbs, ["take", "give", "take", "give"].map(|verb| [verb; 16]).concat());
}

#[test]
fn only_a_process_that_holds_a_gpu_is_signalled_and_only_after_a_yes() {
    let machine = Machine::with_gpus(1);
    let mut job = Background::start(machine.command("cat").stdin(Stdio::piped()));
    let pid = job.0.id();
    machine.add_process(pid, "cat", "");
    machine.set(0, &format!("Compute {pid} {GIB}"));
    let Some(terminal) = open(&machine, "", "--timeout 60s") else { return };
    terminal.shows(&[&pid.to_string()]);
    terminal.press("K").shows(&["Select a process first"]);
    // So far it is another process that has the same pid.
    terminal.press("Tab K y").shows(&["not signalled: it has ended"]);

    machine.link(&format!("proc/{pid}/fd/7"), "/dev/null");
    machine.link("stat", format!("/proc/{pid}/stat"));
    std::fs::rename(machine.0.path("stat"), machine.0.path(&format!("proc/{pid}/stat"))).unwrap();
    // The second of these is surely of a reading that began after that change.
    for celsius in [77, 78] {
        machine.set(0, &format!("Temperature/0 {celsius}"));
        terminal.shows(&[&format!("{celsius}°C")]);
    }
    terminal.press("K y").shows(&["has no GPU open"]);

    machine.link(&format!("proc/{pid}/fd/7"), "/dev/nvidia0");
    terminal.press("K").shows(&[&format!("Kill process {pid}? y/n")]);
    terminal.press("n T y").shows(&["was signalled"]);
    assert_eq!(job.0.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn piped_it_prints_once_with_whole_commands_and_no_escapes() {
    let machine = Machine::with_gpus(2);
    let long = format!("./app {}", "x".repeat(200));
    machine.add_process(101, &long, "OMPI_COMM_WORLD_RANK=2");
    machine.add_process(102, "a\u{1b}]0;b\u{7} \u{202e}c", "");
    std::fs::remove_file(machine.0.path("proc/102/environ")).unwrap();
    machine.write("proc/102/cgroup", "0::/system.slice/slurmstepd.scope/job_88/step_0\n");
    machine.set(1, MATMUL).set(
        1,
        &format!("Compute 101 {GIB} 102 {GIB}; ProcessBusy 101 80; ComputeMode 3; RemappedRows 0 1 1 0"),
    );
    let printed = machine.output("top");
    let phrases = [
        "1 101 root 2 - C 1.00 GiB 80%",
        "1 102 root n/a 88 C 1.00 GiB 0%",
        &long,
        "compute Exclusive_Process MIG off",
        "Clock 1455/1980 MHz, memory 3201 MHz Throttle power cap",
        "Temperature 58°C, memory 47°C",
        "PCIe gen 5 x16, out 7.34 MB/s, in 16.8 MB/s NVLink 18 up",
        "ECC errors none",
        "Remapped rows 1, pending a reset",
        "Not shown for GPU 0,1: Fan: not supported by this GPU.",
    ];
    assert_has(&printed, &phrases);
    assert!(!printed.contains(['\u{1b}', '\u{7}', '\u{202e}']));
    machine.run("top -i 2").exits(1).says("gpuscope query -L");
    machine.run("top -d 1ms").exits(2).says("from 200ms");
}
