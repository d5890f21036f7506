//! What each process gives to the default report. A rank works it out where it ran, and a report only merges.

use std::path::Path;

use gpuscope_model::resources::ProcessId;
use gpuscope_store::{Part, Recording, Result, SummaryWriter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{
    Filter, View, communication, copies, cpu, energy, host, kernels, mpi, ranges, ranks, timeline_analysis,
};

/// The figures of one process for one analysis. They depend on no other process.
pub(crate) trait Summary: Serialize + DeserializeOwned {
    const NAME: &'static str;

    fn from_events(view: &View, part: &Part) -> Result<Self>;

    /// Moves the times that count from the recording's start. Clocks are aligned only when all ranks are there.
    fn shift(&mut self, _by_ns: i64) {}
}

fn section_name<Figures: Summary>() -> String {
    format!("{} {}", Figures::NAME, env!("GPUSCOPE_SUMMARY_STAMP"))
}

impl View<'_> {
    /// `None` unless the process has a summary by this release, and the filter keeps all or none of a process.
    pub(crate) fn saved<Figures: Summary>(&self, part: &Part) -> Option<Figures> {
        let Filter { devices, name, .. } = &self.filter;
        (!self.filter.limits_time() && devices.is_none() && name.is_none()).then_some(())?;
        let mut figures: Figures = part.summary(&section_name::<Figures>())?;
        figures.shift(self.recording.start_offset_ns.saturating_sub(part.clock_offset_ns));
        Some(figures)
    }

    pub(crate) fn summary<Figures: Summary>(&self, part: &Part) -> Result<Figures> {
        self.saved(part).map_or_else(|| Figures::from_events(self, part), Ok)
    }
}

fn add<Figures: Summary>(view: &View, part: &Part, writer: &mut SummaryWriter) -> Result<()> {
    writer.add(&section_name::<Figures>(), &Figures::from_events(view, part)?);
    Ok(())
}

/// Writes the summary of a process whose tables are complete.
pub fn summarise(root: &Path, process: ProcessId) -> Result<()> {
    let recording = Recording::open_process(root, process)?;
    let (view, part) = (View::new(&recording, Filter::default())?, &recording.parts[0]);
    let mut writer = SummaryWriter::new(root, part)?;
    let sections = [
        add::<communication::Collectives>,
        add::<copies::Copies>,
        add::<cpu::Hits>,
        add::<energy::Metered>,
        add::<host::ApiCalls>,
        add::<kernels::Graphs>,
        add::<kernels::Kernels>,
        add::<mpi::Counted>,
        add::<mpi::Excerpt>,
        add::<ranges::Operators>,
        add::<ranges::Ranges>,
        add::<ranks::InCuda>,
        add::<timeline_analysis::Lanes>,
    ];
    sections.into_iter().try_for_each(|add| add(&view, part, &mut writer))?;
    writer.commit()
}

/// Whether a process has a summary that this release reads.
pub fn is_summarised(part: &Part) -> bool {
    part.summary::<ranks::InCuda>(&section_name::<ranks::InCuda>()).is_some()
}
