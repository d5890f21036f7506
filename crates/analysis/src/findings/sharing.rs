//! Processes that take turns on one GPU.

use std::collections::BTreeMap;

use gpuscope_model::Text;
use gpuscope_store::Result;

use crate::gpu_timeline::Depth;
use crate::work::{self, Timeline};
use crate::{GpuTimeline, View};

/// A login node's worth. More processes than this on one GPU are not compared.
const MAX_SHARERS: usize = 64;

#[derive(Clone, Default)]
pub struct Sharing {
    pub uuid: Text,
    /// The positions of all the timelines on this GPU.
    pub timelines: Vec<usize>,
    /// How long the timeline had work launched or running, the part in which others had too, and its loss by that.
    pub wanted_ns: f64,
    pub contended_ns: f64,
    pub lost_ns: f64,
}

/// The periods in which a timeline wanted the GPU, as their starts and ends.
fn wants<'a>(view: &'a View, timeline: GpuTimeline<'a>, index: usize) -> Result<Timeline<'a, (usize, i64)>> {
    let mut reached_ns = i64::MIN;
    Ok(Box::new(timeline.operations(view, Depth::Launches)?.map(move |entry| {
        let operation = entry?.1;
        let asked_ns =
            operation.launch.map_or(operation.start_ns, |launch| launch.start_ns.min(operation.start_ns));
        let from_ns = asked_ns.max(reached_ns);
        reached_ns = reached_ns.max(operation.end_ns);
        Ok((from_ns, (index, reached_ns)))
    })))
}

/// While `n` timelines want the GPU, each gets an `n`th of it.
fn divide(view: &View, timelines: &[GpuTimeline], shares: &mut [Sharing]) -> Result<()> {
    let timelines = timelines.iter().enumerate().map(|(index, &timeline)| wants(view, timeline, index));
    let periods = work::merge(timelines.collect::<Result<_>>()?)?;
    // The first to end is last.
    let (mut wanting, mut now_ns): (Vec<(i64, usize)>, i64) = (Vec::new(), 0);
    for entry in periods.chain([Ok((i64::MAX, (0, i64::MAX)))]) {
        let (from_ns, (index, end_ns)) = entry?;
        while let Some(&(first_end_ns, _)) = wanting.last() {
            let (passed_ns, count) = ((first_end_ns.min(from_ns) - now_ns) as f64, wanting.len() as f64);
            for &(_, index) in &wanting {
                shares[index].wanted_ns += passed_ns;
                shares[index].contended_ns += if count > 1.0 { passed_ns } else { 0.0 };
                shares[index].lost_ns += passed_ns * (1.0 - 1.0 / count);
            }
            now_ns = first_end_ns.min(from_ns);
            if wanting.pop_if(|_| first_end_ns <= from_ns).is_none() {
                break;
            }
        }
        now_ns = from_ns;
        wanting.insert(wanting.partition_point(|known| known.0 > end_ns), (end_ns, index));
    }
    Ok(())
}

/// For each timeline, how it shares its GPU. GPUs are told apart by their UUIDs, since each process numbers its own.
pub fn sharing(view: &View, timelines: &[GpuTimeline]) -> Result<Vec<Option<Sharing>>> {
    let mut by_uuid: BTreeMap<Text, Vec<usize>> = BTreeMap::new();
    for (index, timeline) in timelines.iter().enumerate() {
        // Instances of one GPU run side by side.
        let gpu = timeline.gpu()?;
        gpu.mig_uuid.or(gpu.uuid).into_iter().for_each(|uuid| by_uuid.entry(uuid).or_default().push(index));
    }
    let mut found = vec![None; timelines.len()];
    for (uuid, indexes) in
        by_uuid.into_iter().filter(|(_, indexes)| (2..=MAX_SHARERS).contains(&indexes.len()))
    {
        let mut shares =
            vec![Sharing { uuid, timelines: indexes.clone(), ..Sharing::default() }; indexes.len()];
        divide(view, &indexes.iter().map(|&index| timelines[index]).collect::<Vec<_>>(), &mut shares)?;
        indexes.into_iter().zip(shares).for_each(|(index, share)| found[index] = Some(share));
    }
    Ok(found)
}
