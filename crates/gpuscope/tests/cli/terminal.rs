//! A real terminal, which tmux plays.

use std::path::Path;
use std::process::Command;

use crate::bench::run;
use crate::expect::{eventually, has};

pub struct Terminal<'a> {
    /// For tmux, in the test's folder and environment.
    command: Box<dyn Fn() -> Command + 'a>,
}

impl<'a> Terminal<'a> {
    /// Once the script has ended, the terminal shows its status and whether it was left as it was found.
    pub fn open(command: impl Fn(&Path) -> Command + 'a, rows: u16, script: &str) -> Option<Self> {
        let tmux = gpuscope_test_support::tool("tmux")?;
        let terminal = Self { command: Box::new(move || command(&tmux)) };
        let script = format!(
            "echo before; modes=$(stty -g); {script}; echo ended $?; [ $modes = $(stty -g) ] && echo restored; read _"
        );
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", &rows.to_string(), "sh", "-c", &script]);
        Some(terminal)
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = (self.command)();
        command.env("LANG", "C.UTF-8").args(["-S", "socket", "-f", "/dev/null"]);
        run(command.args(arguments)).stdout
    }

    pub fn press(&self, keys: &str) -> &Self {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
        self
    }

    #[track_caller]
    pub fn comes_to(&self, is_reached: impl Fn(&str) -> bool) -> String {
        eventually(|| {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if is_reached(&screen) { Ok(screen) } else { Err(screen) }
        })
    }

    #[track_caller]
    pub fn shows(&self, phrases: &[&str]) -> String {
        self.comes_to(|screen| phrases.iter().all(|phrase| has(screen, phrase)))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
