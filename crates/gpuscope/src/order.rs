//! `gpuscope order`.

use std::process::ExitCode;

use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;

use crate::render::Format;
use crate::selection::{Selection, with_view};
use crate::{problems, tables};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuscope order run --from 1.2s --to 1.3s\n  gpuscope order run --fold")]
pub struct OrderArguments {
    /// Fold repeats, as in `(even_step, odd_step) x3`
    #[arg(long)]
    fold: bool,

    /// Print only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// The form of the output
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(OrderArguments { fold, top, format, selection }: OrderArguments) -> anyhow::Result<ExitCode> {
    with_view(&selection, Wanted::Everything, |view, out| {
        problems::warn(view, Severity::Warning)?;
        tables::write_order(view, fold, format, top.unwrap_or(usize::MAX), out)
    })
}
