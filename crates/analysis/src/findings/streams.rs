//! Work that the default stream keeps from running side by side.

use gpuscope_model::resources::{Stream, StreamKind};
use gpuscope_store::Result;
use rustc_hash::FxHashMap;

use crate::GpuTimeline;
use crate::gpu_timeline::{Class, Operation, Size};

/// The id that NVIDIA's tools give the default stream of a process's first context.
const USUAL_DEFAULT_STREAM: u32 = 7;
/// Threads that take turns this seldom hand over work that depends, as forward and backward passes do.
const MOST_OPERATIONS_PER_TURN: u64 = 8;

/// A stream, and for the default one the thread too.
type Queue = (u32, Option<u32>);

/// Since the host last let the GPU run dry.
#[derive(Default)]
struct Stretch {
    by_queue_ns: FxHashMap<Queue, i64>,
    /// The latest queue and its time, which spares most look-ups.
    current: Option<(Queue, i64)>,
    /// What the kernels would take if they shared the SMs perfectly.
    filled_ns: f64,
    operations: u64,
    crossings: u64,
    thread_turns: u64,
}

pub struct Streams {
    kinds: FxHashMap<u32, StreamKind>,
    /// The kind of the latest stream.
    kind: StreamKind,
    stretch: Stretch,
    /// The queue and the end of the last operation in the default stream, if none came after it.
    last_default: Option<(Queue, i64)>,
    last_blocking: Option<u32>,
    pub crossings: u64,
    pub thread_turns: u64,
}

impl Streams {
    pub fn of(timeline: GpuTimeline) -> Result<Self> {
        let streams = timeline.part.load::<Stream>()?;
        Ok(Self {
            kinds: streams.iter().filter_map(|stream| Some((stream.stream, stream.kind?))).collect(),
            kind: StreamKind::NonBlocking,
            stretch: Stretch::default(),
            last_default: None,
            last_blocking: None,
            crossings: 0,
            thread_turns: 0,
        })
    }

    /// If not, streams that never overlap the default one are taken to be blocking.
    pub fn are_kinds_known(&self) -> bool {
        !self.kinds.is_empty()
    }

    fn kind_of(&self, stream: u32) -> StreamKind {
        match self.kinds.get(&stream) {
            Some(&kind) => kind,
            None if self.are_kinds_known() => StreamKind::NonBlocking,
            None if stream == USUAL_DEFAULT_STREAM => StreamKind::Default,
            None => StreamKind::Blocking,
        }
    }

    #[inline]
    pub fn add(&mut self, operation: &Operation) {
        let Some(launch) = operation.launch.filter(|_| !operation.is_in_graph) else { return };
        if self.stretch.current.is_none_or(|(queue, _)| queue.0 != operation.stream) {
            self.kind = self.kind_of(operation.stream);
        }
        let queue = (operation.stream, (self.kind == StreamKind::Default).then_some(launch.thread));
        let stretch = &mut self.stretch;
        match &mut stretch.current {
            Some((current, sum_ns)) if *current == queue => {
                *sum_ns = sum_ns.saturating_add(operation.duration_ns())
            }
            current => {
                if let Some((last, sum_ns)) = current.replace((queue, operation.duration_ns())) {
                    let all_ns = stretch.by_queue_ns.entry(last).or_default();
                    *all_ns = all_ns.saturating_add(sum_ns);
                }
            }
        }
        stretch.operations += 1;
        stretch.filled_ns += operation.duration_ns() as f64
            * match (operation.class, operation.size) {
                (Class::Upload | Class::Download, _) => 0.5,
                (Class::Compute, Size::Fit(fit)) => fit.sm_share(),
                _ => 1.0,
            };
        // It had been launched, and started only when the default stream was done.
        let behind =
            self.last_default.filter(|&(_, end_ns)| launch.start_ns < end_ns && end_ns <= operation.start_ns);
        match self.kind {
            StreamKind::Default => {
                stretch.thread_turns += u64::from(behind.is_some_and(|(last, _)| last != queue));
                self.last_default = Some((queue, operation.end_ns));
            }
            StreamKind::Blocking => {
                let last = self.last_blocking.replace(operation.stream);
                stretch.crossings +=
                    u64::from(behind.is_some() && last.is_some_and(|last| last != operation.stream));
                self.last_default = None;
            }
            StreamKind::NonBlocking => {}
        }
    }

    /// Ends a stretch in which the GPU was busy for so long, and gives how much sooner it could have ended.
    #[inline]
    pub fn settle(&mut self, busy_ns: i64) -> f64 {
        let stretch = &mut self.stretch;
        let (current, filled_ns) = (stretch.current.take(), std::mem::take(&mut stretch.filled_ns));
        let operations = std::mem::take(&mut stretch.operations);
        if stretch.by_queue_ns.is_empty() {
            return 0.0;
        }
        let (crossings, turns) =
            (std::mem::take(&mut stretch.crossings), std::mem::take(&mut stretch.thread_turns));
        if let Some((queue, sum_ns)) = current {
            let all_ns = stretch.by_queue_ns.entry(queue).or_default();
            *all_ns = all_ns.saturating_add(sum_ns);
        }
        let longest_ns = stretch.by_queue_ns.drain().map(|(_, ns)| ns).max().unwrap_or(0);
        let turns = if turns > 2 && turns * MOST_OPERATIONS_PER_TURN >= operations { turns } else { 0 };
        (self.crossings, self.thread_turns) = (self.crossings + crossings, self.thread_turns + turns);
        if crossings + turns == 0 {
            0.0
        } else {
            (busy_ns as f64 - filled_ns.max(longest_ns as f64)).max(0.0)
        }
    }
}
