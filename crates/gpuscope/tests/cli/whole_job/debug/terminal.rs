//! The prompt, in a real terminal.

use super::{ARRAYS, Shell, bench_with, with_ranks};
use crate::bench::Bench;
use crate::terminal::Terminal;

fn open<'a>(bench: &'a Bench, flags: &str) -> Option<Terminal<'a>> {
    let tmux = |tmux: &std::path::Path| {
        let mut command = bench.debugging("exec \"$0\" \"$@\"");
        command.arg(tmux);
        command
    };
    Terminal::open(tmux, 100, &format!("trap : INT; $debug {flags}"))
}

impl Terminal<'_> {
    /// Keys that come before the prompt would go to the terminal itself.
    #[track_caller]
    fn at_prompt(&self, prompt: &str) -> &Self {
        self.comes_to(|screen| screen.trim_end().ends_with(prompt));
        self
    }

    fn enter(&self, line: &str) -> &Self {
        self.tmux(&["send-keys", "-l", &format!("{line}\r")]);
        self
    }
}

#[test]
fn ctrl_c_always_gives_the_prompt_back_and_disturbs_no_answer() {
    let Some(bench) = with_ranks("mpich") else { return };
    let Some(terminal) = open(&bench, "-n 2 --launcher mpirun.mpich -- ./ranks hang") else { return };
    let prompt = "(gpuscope 0-1)";
    for turn in 1..=2 {
        terminal.at_prompt(prompt).enter("continue").at_prompt("continue");
        terminal.press("C-c").comes_to(|screen| screen.matches("Interrupted in").count() >= turn);
    }
    terminal.at_prompt(prompt).press("h a l f").at_prompt("half").press("C-c");
    terminal.at_prompt(prompt).enter("output 200 + 2").shows(&["0-1: 202"]);
    // The debugger itself is busy here.
    terminal.at_prompt(prompt).enter("command shell touch busy; sleep 1000");
    crate::expect::eventually(|| bench.path("busy").metadata().map_err(|error| error.to_string()));
    terminal.press("C-c").at_prompt(prompt).enter("output 300 + 3").shows(&["0-1: 303"]);
    terminal.at_prompt(prompt).enter("output 400 + 4\routput 500 + 5").shows(&["0-1: 404", "0-1: 505"]);
    terminal.at_prompt(prompt).press("C-d").shows(&["ended 0 restored"]);
    drop(terminal);
    bench.comes_to_no_processes();
}

#[test]
fn the_prompt_has_completion_and_history_and_its_job_outlives_the_terminal() {
    let Some(bench) = bench_with(ARRAYS) else { return };
    let Some(terminal) = open(&bench, "-n 2 --launcher 'sh launcher' -- ./arrays") else { return };
    terminal.at_prompt("(gpuscope 0-1)").press("b r o a Tab").at_prompt("broadcast").press("C-u");
    terminal
        .at_prompt("(gpuscope 0-1)")
        .enter("select 1")
        .at_prompt("(gpuscope 1)")
        .enter("break ready")
        .shows(&["Breakpoint 2"]);
    terminal.at_prompt("(gpuscope 1)").press("s e Up").at_prompt("select 1").press("C-e C-u");
    terminal.at_prompt("(gpuscope 1)").enter("continue &").shows(&["1: Breakpoint 2, ready ()"]);
    terminal.at_prompt("(gpuscope 1)");
    drop(terminal);
    let mut shell = Shell::start(&bench, "exec $gpuscope debug attach --format json");
    shell.says("1 status", "breakpoint 2 in ready").says("0 status", "started in main").quit();
    bench.comes_to_no_processes();
    assert!(
        std::fs::read_to_string(bench.path(".gpuscope/debug_history")).unwrap().contains("break ready\n")
    );
}
