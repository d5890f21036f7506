//! Recordings of modelled jobs.

use gpuscope_synthetic::Modelled;
pub use gpuscope_synthetic::cpu::*;
pub use gpuscope_synthetic::{MS, US};

use crate::bench::{Bench, run};

impl Bench {
    pub fn with_job(models: impl IntoIterator<Item = Model>) -> Self {
        let bench = Self::new();
        std::fs::create_dir(bench.path("run")).unwrap();
        Model::write_recording(models.into_iter().collect(), &bench.path("run"));
        bench
    }

    /// What a command prints about the recording.
    #[track_caller]
    pub fn printed(&self, arguments: &str) -> String {
        run(&mut self.gpuscope(&format!("{arguments} run"))).exits(0).stdout
    }
}

/// Wherever its lines were wrapped, and however its columns were padded.
#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(
        text.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
        "no {words:?} in:\n{text}"
    );
}
