//! `gpuscope import`.

use std::path::PathBuf;
use std::process::ExitCode;

use gpuscope_analysis::{Filter, View};
use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;
use gpuscope_model::shell;
use gpuscope_store::folder;

use crate::{input, problems};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuscope import trace.json.gz -o run\n  gpuscope import logs/ -o run")]
pub struct ImportArguments {
    /// Files or folders. Several become one job with ranks
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,

    /// The folder for the recording
    #[arg(short, long, value_name = "RUN")]
    output: PathBuf,

    /// Replace a recording that is in that folder
    #[arg(short, long)]
    force: bool,
}

pub fn run(ImportArguments { inputs, output, force }: ImportArguments) -> anyhow::Result<ExitCode> {
    folder::make_whole(&output, force, |draft| input::convert(&inputs, draft, Wanted::Everything))?;
    let recording = gpuscope_convert::open(&output)?;
    problems::warn(&View::new(&recording, Filter::default())?, Severity::Warning)?;
    let root = shell::quote(&output.to_string_lossy());
    crate::tell(&format!("saved in {root}. Next: gpuscope report {root}"));
    Ok(ExitCode::SUCCESS)
}
