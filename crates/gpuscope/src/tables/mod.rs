//! The tables that `report` and `order` print. Keys are a promise to scripts: add, but never rename or remove.

pub mod counters;
pub mod diff;
pub mod findings;
pub mod gpu;
pub mod host;
pub mod idle;
mod nsys;
mod order;
pub mod resources;

use std::io::Write;

use gpuscope_analysis::survey::survey;
use gpuscope_analysis::{self as analysis, View};
use gpuscope_model::host::ScopeKind;

pub use self::order::write_order;
use crate::render::{self, Column, Format};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum TableName {
    /// The changes worth making, largest saving first
    Findings,
    /// Each idle period with its cause. With --top, the longest
    Gaps,
    /// Idle time by cause, with start-up apart from the steady state
    Idle,
    /// The repeating step of each GPU: its time and spread
    Loops,
    /// Each of those steps
    Steps,
    /// GPU time by kernel
    Kernels,
    /// Launch shapes, with theoretical occupancy and what limits it
    #[value(alias = "occupancy", alias = "launches")]
    Shapes,
    /// Graph launches recorded with --graphs whole
    Graphs,
    /// Which kernel started after which, and how often
    Transitions,
    /// Copies, memsets and unified-memory traffic
    Copies,
    /// Host time by CUDA API call
    Api,
    /// Waits for a context, stream or event
    Waits,
    /// Allocations by kind of memory
    Allocations,
    /// NVTX ranges, with the GPU time that they launched
    Ranges,
    /// NVTX marks
    Marks,
    /// Busy and idle time of each process's GPUs
    Devices,
    /// Contexts: primary or created, their cost and cache configuration
    Contexts,
    /// Streams that the program created or used
    Streams,
    /// Each process, what it gave and how it ended
    Processes,
    /// What is missing or doubtful in the recording
    Diagnostics,
    /// A framework's operators, with the GPU time that they launched
    Operators,
    /// Python functions that a framework traced, likewise
    Python,
    /// Kernels of collective libraries
    Collectives,
    /// MPI calls
    Mpi,
    /// CPU samples by function
    Functions,
    /// The main hardware counters of each profiled launch
    Counters,
    /// Every metric of each profiled launch
    Metrics,
    /// Each profiled kernel and shape, by its typical launch
    Profiled,
    /// Every figure of the sections of those
    Sections,
    /// Their arithmetic of each precision, and the roofs above it
    Roofline,
    /// Source lines of kernels by PC samples, with their stalls
    GpuLines,
    CudaApiSum,
    CudaGpuKernSum,
    CudaGpuMemTimeSum,
    CudaGpuMemSizeSum,
    CudaGpuTrace,
    CudaKernExecSum,
    NvtxSum,
    NvtxGpuProjSum,
}

pub fn write_rows<Row>(
    columns: &[Column<Row>],
    rows: Vec<Row>,
    format: Format,
    top: Option<usize>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    write_streamed(columns, rows.into_iter().take(top.unwrap_or(usize::MAX)).map(Ok), format, out)
}

fn write_streamed<Row>(
    columns: &[Column<Row>],
    rows: impl Iterator<Item = gpuscope_store::Result<Row>>,
    format: Format,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let mut rows = rows.peekable();
    if format == Format::Text && rows.peek().is_none() {
        return Ok(writeln!(out, "No rows.")?);
    }
    render::write(columns, &mut rows, format, out)
}

pub fn write(
    view: &View,
    table: TableName,
    format: Format,
    top: Option<usize>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    macro_rules! table {
        ($columns:expr, $rows:path) => { table!($columns() => $rows(view)?) };
        ($columns:expr => $rows:expr) => { write_rows(&$columns, $rows, format, top, out) };
    }
    let most_rows = top.unwrap_or(usize::MAX);
    match table {
        TableName::Findings => match (survey(view, 0)?.verdict, format) {
            (Some(found), Format::Text) if findings::is_told(view, &found) => {
                Ok(findings::write_text(view, &found, most_rows, out)?)
            }
            (found, _) => table!(findings::findings() => found.unwrap_or_default().findings),
        },
        TableName::Gaps => match top {
            Some(count) => table!(idle::gaps() => survey(view, count)?.longest_gaps),
            None => write_streamed(&idle::gaps(), analysis::survey::gaps(view)?, format, out),
        },
        TableName::Idle => table!(idle::idle() => survey(view, 0)?.idle),
        TableName::Loops => table!(idle::loops() => survey(view, 0)?.loops),
        TableName::Steps => {
            write_streamed(&idle::steps(), analysis::survey::steps(view)?.take(most_rows), format, out)
        }
        TableName::Kernels => table!(gpu::kernels, analysis::kernels::kernels),
        TableName::Shapes => table!(gpu::shapes, analysis::kernels::shapes),
        TableName::Graphs => table!(gpu::graphs, analysis::kernels::graphs),
        TableName::Transitions => table!(crate::graph::transition_columns, analysis::graph::transitions),
        TableName::Copies => table!(gpu::copies, analysis::copies::copies),
        TableName::Devices => table!(gpu::devices, analysis::devices::devices),
        TableName::Api => table!(host::api, analysis::host::api),
        TableName::Waits => table!(host::waits, analysis::host::waits),
        TableName::Allocations => table!(host::allocations, analysis::host::allocations),
        TableName::Ranges => table!(host::ranges, analysis::ranges::ranges),
        TableName::Marks => table!(host::marks, analysis::ranges::marks),
        TableName::Contexts => table!(resources::contexts, analysis::resources::contexts),
        TableName::Streams => table!(resources::streams, analysis::resources::streams),
        TableName::Processes => table!(resources::processes, analysis::resources::processes),
        TableName::Diagnostics => table!(resources::diagnostics, analysis::diagnostics::diagnostics),
        TableName::Operators => {
            table!(host::scopes() => analysis::ranges::scopes(view, ScopeKind::Operator)?)
        }
        TableName::Python => table!(host::scopes() => analysis::ranges::scopes(view, ScopeKind::Python)?),
        TableName::Collectives => table!(gpu::collectives, analysis::communication::collectives),
        TableName::Mpi => table!(host::mpi, analysis::communication::mpi),
        TableName::Functions => table!(host::functions, analysis::functions::functions),
        TableName::Counters => table!(counters::counters, analysis::counters::counters),
        TableName::Profiled => table!(counters::profiled() => counters::parts(view, |_| vec![()])?),
        TableName::Sections => {
            table!(counters::sections() => counters::parts(view, |profile| profile.figures())?)
        }
        TableName::Roofline => {
            table!(counters::roofline() => counters::parts(view, |profile| profile.sections.roofline.points())?)
        }
        TableName::GpuLines => table!(counters::gpu_lines, analysis::counters::lines::hot_lines),
        TableName::Metrics => render::write(
            &counters::metrics(),
            &mut analysis::counters::metrics(view).take(most_rows),
            format,
            out,
        ),
        TableName::CudaApiSum => {
            table!(nsys::time_sum("Num Calls", "Name") => analysis::nsys::api_sum(view)?)
        }
        TableName::CudaGpuKernSum => {
            table!(nsys::time_sum("Instances", "Name") => analysis::nsys::kernel_sum(view)?)
        }
        TableName::CudaGpuMemTimeSum => {
            table!(nsys::time_sum("Count", "Operation") => analysis::nsys::copy_time_sum(view)?)
        }
        TableName::CudaGpuMemSizeSum => table!(nsys::size_sum, analysis::nsys::copy_size_sum),
        TableName::CudaKernExecSum => table!(nsys::execution_sum, analysis::nsys::execution_sum),
        TableName::NvtxSum => {
            table!(nsys::time_sum("Instances", "Range") => analysis::nsys::range_sum(view)?)
        }
        TableName::NvtxGpuProjSum => table!(nsys::projection_sum, analysis::nsys::projection_sum),
        TableName::CudaGpuTrace => {
            let gpus = analysis::resources::gpu_names(view)?;
            let work = analysis::order::order(view, true)?
                .filter(|row| !row.as_ref().is_ok_and(|row| row.kind == "graph"));
            let gpu_of = |row: &analysis::order::OrderRow| {
                gpus.get(&(row.process.rank, row.work.device)).map(|name| &**name)
            };
            let rows = work.map(|row| {
                row.map(|row| {
                    let gpu = gpu_of(&row);
                    nsys::TraceRow::new(row, gpu)
                })
            });
            render::write(&nsys::trace(), &mut rows.take(most_rows), format, out)
        }
    }
}
