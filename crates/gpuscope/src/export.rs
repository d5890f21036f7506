//! `gpuscope export`.

use std::io::Write;
use std::process::ExitCode;

use gpuscope_analysis::{View, job};
use gpuscope_formats::export::{self, StackChoice, Written};
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::host::Sample;
use gpuscope_model::units;

use crate::arguments::{ExportArguments, ExportFormat};
use crate::output::Output;

fn write(
    view: &View,
    format: ExportFormat,
    stacks: StackChoice,
    out: &mut dyn Write,
) -> anyhow::Result<Written> {
    let written = match format {
        ExportFormat::Perfetto => export::perfetto(view, out)?,
        ExportFormat::Chrome => export::chrome(view, out)?,
        ExportFormat::Sqlite => export::sqlite(view, out)?,
        ExportFormat::Pprof => export::pprof(view, stacks, out)?,
        ExportFormat::Folded => export::folded(view, stacks, out)?,
    };
    out.flush()?;
    Ok(written)
}

pub fn run(mut arguments: ExportArguments) -> anyhow::Result<ExitCode> {
    let format = arguments.resolve_targets().map_err(crate::usage_error)?;
    let ExportArguments { output, force, python, cpu, selection, .. } = arguments;
    if cpu && !matches!(format, ExportFormat::Pprof | ExportFormat::Folded) {
        return Err(crate::usage_error("--cpu needs --to pprof or folded"));
    }
    let output = Output::claim(&output, force, &selection.inputs)?;
    crate::with_view(&selection, Wanted::Everything, |view, stdout| {
        crate::warn_of_problems(view, Severity::Warning)?;
        let has_samples = view.recording.parts.iter().any(|part| part.row_count::<Sample>() > 0);
        let has_gpu_work = view.recording.parts.iter().any(job::has_gpu_work);
        let stacks = StackChoice { with_python: python, is_cpu_only: cpu || has_samples && !has_gpu_work };
        let written = output.write(stdout, |out| write(view, format, stacks, out))?;
        if written.untimed > 0 {
            let operations = units::counted(written.untimed, "GPU operation has", "GPU operations have");
            crate::tell(&format!("left out: {operations} no times. `gpuscope order` lists such work last."));
        }
        let is_of_samples =
            stacks.is_cpu_only && matches!(format, ExportFormat::Pprof | ExportFormat::Folded);
        if is_of_samples && written.host_events == 0 {
            crate::tell("the export holds no CPU samples.");
        } else if !is_of_samples
            && written.operations == 0
            && (has_gpu_work || written.host_events == 0 || !view.job.is_watched())
        {
            crate::tell("the export holds no GPU work.");
        }
        if format == ExportFormat::Folded && !is_of_samples && has_samples && view.job.is_watched() {
            crate::tell("this is GPU time. --cpu writes the CPU samples instead.");
        }
        Ok(())
    })
}
