//! What a `*stopped` record means for a rank.

use crate::mi::Value;

/// Linux's numbers, for the exit status. Any other signal with a name, such as a GPU's exception, counts as a crash too.
const CRASHES: [(&str, u8); 7] = [
    ("SIGILL", 4),
    ("SIGTRAP", 5),
    ("SIGABRT", 6),
    ("SIGBUS", 7),
    ("SIGFPE", 8),
    ("SIGSEGV", 11),
    ("SIGSYS", 31),
];
const KILLS: [(&str, u8); 9] = [
    ("SIGHUP", 1),
    ("SIGINT", 2),
    ("SIGQUIT", 3),
    ("SIGKILL", 9),
    ("SIGUSR1", 10),
    ("SIGUSR2", 12),
    ("SIGPIPE", 13),
    ("SIGALRM", 14),
    ("SIGTERM", 15),
];

fn status_of_signal(name: &str) -> u8 {
    CRASHES.iter().chain(&KILLS).find(|known| known.0 == name).map_or(1, |known| 128 + known.1)
}

pub fn signal(stop: &Value) -> Option<&str> {
    stop.text("signal-name")
}

/// The exit status, if it cannot go on from here. A program may well handle the other signals.
pub fn crash(stop: &Value) -> Option<u8> {
    let is_crash = |name: &&str| name.contains("EXC") || CRASHES.iter().any(|known| known.0 == *name);
    signal(stop).filter(is_crash).map(status_of_signal)
}

/// In a few words.
pub fn cause(stop: &Value) -> String {
    match (signal(stop), stop.text("bkptno"), stop.text("reason")) {
        (Some(name), ..) => name.to_owned(),
        (_, Some(number), _) => format!("breakpoint {number}"),
        (.., Some(reason)) if reason.contains("watchpoint") => "watchpoint".to_owned(),
        _ => "stopped".to_owned(),
    }
}

/// How the program ended, and the status of a failure. `exit` is of `=thread-group-exited`.
pub fn ending(stop: Option<&Value>, exit: &Value) -> (String, Option<u8>) {
    let killer = stop.filter(|stop| stop.text("reason") == Some("exited-signalled")).and_then(signal);
    // gdb prints it in octal.
    match (killer, exit.text("exit-code").and_then(|code| u8::from_str_radix(code, 8).ok())) {
        (Some(name), _) => (format!("killed by {name}"), Some(status_of_signal(name))),
        (None, Some(status)) => {
            (format!("exited with status {status}"), Some(status).filter(|&status| status != 0))
        }
        (None, None) => ("killed or detached by the debugger".to_owned(), None),
    }
}
