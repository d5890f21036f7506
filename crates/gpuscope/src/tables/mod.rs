//! The tables that `report` and `order` print. Keys are a promise to scripts: add, but never rename or remove.

pub mod counters;
pub mod diff;
pub mod findings;
pub mod gpu;
pub mod gpu_metrics;
pub mod host;
pub mod idle;
pub mod lack;
mod nsys;
mod order;
pub mod resources;

use std::io::Write;

use gpuscope_analysis::findings::Assessment;
use gpuscope_analysis::timeline_analysis::analyse;
use gpuscope_analysis::{self as analysis, View};
use gpuscope_model::host::ScopeKind;

pub use self::order::write_order;
use crate::job;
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
    /// MPI calls, with their waiting for other ranks
    Mpi,
    /// The same by call site
    MpiSites,
    /// MPI calls by how much they sent
    MessageSizes,
    /// Who sent how much to whom. Text is a mosaic
    Messages,
    /// How far the clock of each host was moved, and the error
    Clocks,
    /// CPU samples by function
    Functions,
    /// CPU samples by source line
    Lines,
    /// CPU samples in user code, MPI, OpenMP, CUDA, I/O and the rest
    Groups,
    /// OpenMP regions, with their barriers and thread imbalance
    Openmp,
    /// Each rank's time in parallel regions, barriers and serial code
    OpenmpSplit,
    /// Where each rank ran, and what its time went to
    Ranks,
    /// Bytes, calls and time by file
    Files,
    /// Joules and watts of each GPU, CPU package and node
    Energy,
    /// Their power over time
    Power,
    /// Each GPU's mean SM activity, warps and issue rate, from record --gpu-metrics
    GpuMetrics,
    /// Those over time
    GpuSamples,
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

fn assessment(view: &View) -> gpuscope_store::Result<Option<Assessment>> {
    let mut found = analyse(view, 0)?;
    found.add_cpu_findings(view)?;
    Ok(found.assessment)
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
    if view.filter.limits_time()
        && format != Format::Page
        && matches!(table, TableName::Ranks | TableName::Openmp | TableName::OpenmpSplit)
    {
        crate::tell("this table is of the whole run: it rests on totals, which --from and --to cannot cut.");
    }
    match table {
        TableName::Findings => match (assessment(view)?, format) {
            (Some(found), Format::Text) if findings::is_told(view, &found) => {
                Ok(findings::write_text(view, &found, most_rows, out)?)
            }
            (found, _) => table!(findings::findings() => found.unwrap_or_default().findings),
        },
        TableName::Gaps => match top {
            Some(count) => table!(idle::gaps() => analyse(view, count)?.longest_gaps),
            None => write_streamed(&idle::gaps(), analysis::timeline_analysis::gaps(view)?, format, out),
        },
        TableName::Idle => table!(idle::idle() => analyse(view, 0)?.idle),
        TableName::Loops => table!(idle::loops() => analyse(view, 0)?.loops),
        TableName::Steps => write_streamed(
            &idle::steps(),
            analysis::timeline_analysis::steps(view)?.take(most_rows),
            format,
            out,
        ),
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
        TableName::Mpi => table!(job::mpi::by_name(view) => analysis::mpi::by_name(view)?),
        TableName::MpiSites => table!(job::mpi::by_site, analysis::mpi::by_site),
        TableName::MessageSizes => table!(job::mpi::sizes, analysis::mpi::sizes),
        TableName::Messages => match (format, top) {
            (Format::Text, _) => job::mosaic::write_with_pairs(view, top, out),
            (_, Some(count)) => {
                table!(job::mpi::messages() => analysis::mpi::mosaic(view, 1, count)?.map_or(Vec::new(), |all| all.heaviest))
            }
            (_, None) => write_streamed(&job::mpi::messages(), analysis::mpi::messages(view), format, out),
        },
        TableName::Clocks => table!(job::mpi::clocks() => view.recording.clocks.clone()),
        TableName::Functions => table!(job::cpu::functions(view) => analysis::cpu::functions(view)?),
        TableName::Lines => table!(job::cpu::lines, analysis::cpu::lines),
        TableName::Groups => table!(job::cpu::groups, analysis::cpu::groups),
        TableName::Openmp => table!(job::openmp::regions, analysis::openmp::regions),
        TableName::OpenmpSplit => table!(job::openmp::split, analysis::openmp::split),
        TableName::Ranks if format == Format::Text => job::ranks::write_text(
            analysis::ranks::ranks(view)?,
            top.unwrap_or(job::ranks::DEFAULT_ROWS),
            out,
        ),
        TableName::Ranks => table!(job::ranks::columns, analysis::ranks::ranks),
        TableName::Files => table!(job::files::files, analysis::files::files),
        TableName::Energy => table!(job::energy::energy, analysis::energy::energy),
        TableName::Power => {
            write_streamed(&job::energy::power(), analysis::energy::power(view)?.take(most_rows), format, out)
        }
        TableName::GpuMetrics => table!(gpu_metrics::means, analysis::gpu_metrics::means),
        TableName::GpuSamples => write_streamed(
            &gpu_metrics::samples(),
            analysis::gpu_metrics::samples(view)?.take(most_rows),
            format,
            out,
        ),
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
