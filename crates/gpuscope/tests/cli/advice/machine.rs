//! Recordings of modelled GPU programs.

use gpuscope_synthetic::Modelled;
pub use gpuscope_synthetic::gpu::*;
pub use gpuscope_synthetic::{MS, US};

use crate::bench::Bench;

impl Bench {
    /// Writes a recording with a process for each machine.
    pub fn add_model(&self, name: &str, machines: &[Machine]) {
        let root = self.path(name);
        std::fs::create_dir(&root).unwrap();
        Machine::write_recording(machines.to_vec(), &root);
    }

    pub fn with_model(machines: &[Machine]) -> Self {
        let bench = Self::new();
        bench.add_model("run", machines);
        bench
    }

    pub fn with_program(program: impl FnOnce(&mut Machine)) -> Self {
        Self::with_model(&[Machine::run(program)])
    }

    /// The rules of the findings, in their order.
    pub fn rules(&self) -> Vec<String> {
        self.table("findings").iter().map(|row| row["rule"].as_str().unwrap().to_owned()).collect()
    }
}
