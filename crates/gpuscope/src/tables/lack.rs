//! Why a table is empty, where the recording has nothing of its kind.

use gpuscope_analysis::{View, job};
use gpuscope_model::gpu_metrics::GpuSample;
use gpuscope_model::host::Sample;
use gpuscope_model::measures::Metric;
use gpuscope_model::mpi::MpiCall;
use gpuscope_store::Part;

use super::TableName::{self, *};

/// The fact, and the command that would collect it.
pub fn of(view: &View, table: TableName) -> Option<&'static str> {
    let lacks = |has: fn(&Part) -> bool| !view.recording.parts.iter().chain(&view.recording.meters).any(has);
    let is_watched = view.job.is_watched();
    Some(match table {
        Kernels | Shapes | Devices | Gaps if is_watched && lacks(job::has_gpu_work) => {
            "the recording holds no GPU work.\nSee the hosts' side with --table ranks, functions or mpi."
        }
        Mpi | MpiSites | MessageSizes | Messages if lacks(|part| part.row_count::<MpiCall>() > 0) => {
            "the recording holds no MPI calls.\nCollect them with: gpuscope record -- mpirun -n 4 COMMAND"
        }
        Functions | Lines | Groups if lacks(|part| part.row_count::<Sample>() > 0) => {
            "the recording holds no CPU samples.\nCollect them with: gpuscope record -- COMMAND"
        }
        Ranks | Files | Openmp | OpenmpSplit if !is_watched && !view.recording.is_imported() => {
            "the recording holds nothing of the hosts' side.\nCollect it with: gpuscope record -- COMMAND"
        }
        GpuMetrics | GpuSamples if lacks(|part| part.row_count::<GpuSample>() > 0) => {
            "the recording holds no GPU metrics.\nCollect them with: gpuscope record --gpu-metrics -- COMMAND"
        }
        Counters | Metrics | Profiled | Sections | Roofline | GpuLines
            if lacks(|part| part.row_count::<Metric>() > 0) =>
        {
            "the recording holds no hardware counters.\nCollect them with: gpuscope profile --set full -- COMMAND"
        }
        _ => return None,
    })
}
