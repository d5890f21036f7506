//! `gpuscope profile`, on the stand-in's device. Each kernel there adds 1 to a word, which `show` prints beside the
//! number of runs. The set `basic` takes three passes with replay, and two without.

mod choosing;
mod graphs;
mod hazards;
mod measuring;
mod refusals;
mod results;
mod usage;

use std::process::Command;

use serde_json::Value;

use crate::bench::{Bench, Ran, Rows, STANDIN, columns, run, words};

const DURATION: &str = "gpu__time_duration.sum";
const BYTES_WRITTEN: &str = "dram__bytes_write.sum";

impl Bench {
    fn profiler(&self, flags: &str, steps: &str) -> Command {
        let mut command = self.gpuscope(&format!("profile -o run {flags} --"));
        command.arg(&STANDIN.player).args(words(steps));
        command
    }

    /// The program shows its memory at the end.
    #[track_caller]
    fn profile(&self, flags: &str, steps: &str) -> Ran {
        run(&mut self.profiler(flags, &format!("{steps} show"))).exits(0)
    }

    /// With a fault, as `FUNCTION:CALL:STATUS`.
    #[track_caller]
    fn profile_failing(&self, fault: &str, flags: &str, steps: &str) -> Ran {
        run(self.profiler(flags, &format!("{steps} show")).env("STANDIN_FAIL", fault)).exits(0)
    }

    /// Columns of one metric's rows, launch by launch.
    #[track_caller]
    fn metric(&self, name: &str, wanted: &[&str]) -> Value {
        let rows: Rows = self.table("metrics").into_iter().filter(|row| row["metric"] == name).collect();
        columns(&rows, wanted)
    }

    /// The values of the metrics whose names begin so.
    #[track_caller]
    fn values(&self, prefix: &str) -> Vec<f64> {
        let rows = self.table("metrics");
        let chosen = rows.iter().filter(|row| row["metric"].as_str().unwrap().starts_with(prefix));
        chosen.map(|row| row["value"].as_f64().unwrap()).collect()
    }

    /// The kernel of each launch that has the last metric of `basic`.
    #[track_caller]
    fn measured(&self) -> String {
        let names = self.metric(BYTES_WRITTEN, &["short_name"]);
        names.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

impl Ran {
    #[track_caller]
    fn shows(self, memory: &str) -> Self {
        assert_eq!(self.stdout.trim_end(), memory, "{}", self.stderr);
        self
    }
}
