//! `gpuscope report`.

use std::process::ExitCode;

use gpuscope_formats::import::Wanted;
use gpuscope_model::diagnostic::Severity;

use crate::render::Format;
use crate::selection::{Selection, with_view};
use crate::tables::{self, TableName};
use crate::{problems, summary};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscope report run
  gpuscope report run --table kernels --format csv
  gpuscope report run --table gaps --top 10
  gpuscope report run --table shapes --name gemm
  gpuscope report trace.json.gz
  gpuscope report nsys.sqlite --table cuda_gpu_kern_sum --format csv
  gpuscope report run --from 2s --to 3.5s --rank 0,4-7")]
pub struct ReportArguments {
    /// Print this table instead of the summary [default for CSV and JSON: kernels]
    #[arg(long, value_name = "NAME")]
    table: Option<TableName>,

    /// Print only the first N rows of each table [default: 8 in the summary, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// The form of the output
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(ReportArguments { table, top, format, selection }: ReportArguments) -> anyhow::Result<ExitCode> {
    let is_of_kernels = matches!(table, Some(TableName::Kernels | TableName::CudaGpuKernSum));
    let wanted = if is_of_kernels { Wanted::KernelTimes } else { Wanted::Everything };
    with_view(&selection, wanted, |view, out| match (table, format) {
        (None, Format::Text) => summary::write(view, top.unwrap_or(summary::DEFAULT_ROWS), out),
        (table, format) => {
            let table = table.unwrap_or(TableName::Kernels);
            if table != TableName::Diagnostics {
                problems::warn(view, Severity::Warning)?;
            }
            tables::lack::of(view, table).inspect(|why| crate::tell(why));
            tables::write(view, table, format, top, out)
        }
    })
}
