//! The structure of CUDA graphs, and the launches that device code holds.

use crate::{Text, keyword_enum, names};

pub const RANGE_SEPARATOR: &str = " > ";
pub const MAX_RANGE_DEPTH: usize = 16;
const MAX_RANGE_NAME_CHARS: usize = 200;

/// An executable graph, as it was instantiated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GraphInstance {
    /// As [`crate::events::Work::graph`] gives it.
    pub graph: u32,
    pub instantiated_ns: i64,
    /// How often it was updated from another graph.
    pub updates: u64,
    /// Why its nodes and edges could not be read.
    pub problem: Option<Text>,
}

keyword_enum!(NodeKind {
    Kernel = "kernel",
    Copy = "copy",
    Memset = "memset",
    Host = "host",
    ChildGraph = "child_graph",
    Empty = "empty",
    EventWait = "event_wait",
    EventRecord = "event_record",
    SemaphoreSignal = "semaphore_signal",
    SemaphoreWait = "semaphore_wait",
    Allocation = "allocation",
    Free = "free",
    MemoryOperations = "memory_operations",
    Conditional = "conditional",
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GraphNode {
    pub graph: u32,
    /// Counts from 0 in each graph, through its child graphs too.
    pub node: u32,
    /// As [`crate::events::Work::graph_node`] gives it.
    pub graph_node: Option<u64>,
    pub kind: Option<NodeKind>,
    /// The node of the child graph that holds it.
    pub parent: Option<u32>,
    /// Of its kernel.
    pub name: Option<Text>,
    /// The [`range_path`] when it was captured or added.
    pub range: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphEdge {
    pub graph: u32,
    pub from_node: u32,
    pub to_node: u32,
    /// The later kernel may start before the earlier has ended.
    pub programmatic: bool,
}

/// A cubin that was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Module {
    pub module: u32,
    pub bytes: u64,
    /// Whether all its launches could be found.
    pub searched: bool,
}

/// The code of one kernel can launch another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceLaunch {
    pub module: u32,
    pub parent: Text,
    /// `None` if it comes through a pointer.
    pub child: Option<Text>,
}

/// The graph to which a node's id belongs. CUDA puts it in the upper half.
pub fn graph_of_node(graph_node: u64) -> u32 {
    (graph_node >> 32) as u32
}

/// Open ranges, the outermost first, as `step > attention`.
pub fn range_path<'a>(open: impl DoubleEndedIterator<Item = &'a str>) -> Option<String> {
    let mut innermost: Vec<String> = open
        .rev()
        .take(MAX_RANGE_DEPTH)
        .map(|name| names::without_middle(name, MAX_RANGE_NAME_CHARS))
        .collect();
    innermost.reverse();
    (!innermost.is_empty()).then(|| innermost.join(RANGE_SEPARATOR))
}
