//! The driver's graphs, and its functions that describe them. The player makes the graphs, and a handle is an address.
//!
//! These functions abort where the real ones could hang or crash. `STANDIN_NO_EDGES` makes one of them fail.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};

use gpuscope_nvidia::graph::{EdgeData, Handle, KernelNodeParams, PROGRAMMATIC_EDGE, node_type};
use gpuscope_nvidia::layout::{self, kind};

use crate::device::Launch;
use crate::state::state;
use crate::{INVALID_PARAMETER, refused_if_old};

const LOSSY_QUERY: u32 = 402;
pub const QUERY_CALL: (u32, &CStr) = (509, c"cuGraphNodeGetType");
pub const UPDATE_CALL: (u32, &CStr) = (696, c"cuGraphExecUpdate_v2");

#[derive(Clone)]
pub struct Node {
    pub id: u64,
    pub node_type: u32,
    pub name: CString,
    pub duration_ns: i64,
    /// Positions in its graph, each with whether the edge is programmatic.
    pub dependencies: Vec<(usize, bool)>,
    pub child: Option<Box<Graph>>,
    /// Only a node that has this changes the device's memory.
    pub launch: Option<Launch>,
}

#[derive(Clone)]
pub struct Graph {
    pub id: u32,
    // A node's address is its handle, and must outlast the growth of the list.
    #[allow(clippy::vec_box)]
    pub nodes: Vec<Box<Node>>,
}

pub fn handle<T>(value: &T) -> Handle {
    std::ptr::from_ref(value).expose_provenance()
}

thread_local!(pub static HOLDS_DRIVER_LOCK: Cell<bool> = const { Cell::new(false) });

/// CUPTI may read the clock for a call whether it traces it or not.
fn enter_driver() {
    assert!(!HOLDS_DRIVER_LOCK.get(), "the driver was called from a resource callback");
    let Some(clock) = state().clock else { return };
    let mut record = vec![0; state().record_sizes[&kind::DRIVER_CALL]];
    let mut set = |offset: usize, bytes: &[u8]| record[offset..][..bytes.len()].copy_from_slice(bytes);
    set(0, &kind::DRIVER_CALL.to_ne_bytes());
    set(layout::call::ID.offset, &QUERY_CALL.0.to_ne_bytes());
    set(layout::call::THREAD.offset, &std::process::id().to_ne_bytes());
    set(layout::call::START.offset, &clock().to_ne_bytes());
    set(layout::call::END.offset, &clock().to_ne_bytes());
    state().record(record, CString::default());
}

exports! {
    fn cuptiGetGraphNodeId(node: &Node, id: *mut u64) {
        *id = node.id;
        0
    }
    fn cuptiGetGraphExecId(executable: &Graph, id: *mut u32) {
        *id = if refused_if_old() == 0 { executable.id } else { 0 };
        refused_if_old()
    }
    fn cuGraphGetNodes(graph: &Graph, nodes: *mut Handle, count: *mut usize) {
        enter_driver();
        if !nodes.is_null() {
            graph.nodes.iter().take(*count).enumerate().for_each(|(place, node)| *nodes.add(place) = handle(&**node));
        }
        *count = graph.nodes.len();
        0
    }
    fn cuGraphGetEdges_v2(graph: &Graph, from: *mut Handle, to: *mut Handle, data: *mut EdgeData, count: *mut usize) {
        enter_driver();
        if std::env::var_os("STANDIN_NO_EDGES").is_some() {
            return INVALID_PARAMETER;
        }
        let edges = || graph.nodes.iter().flat_map(|node| node.dependencies.iter().map(move |edge| (edge, &**node)));
        for (place, (&(earlier, is_programmatic), node)) in edges().take(if from.is_null() { 0 } else { *count }).enumerate() {
            (*from.add(place), *to.add(place)) = (handle(&*graph.nodes[earlier]), handle(node));
            match (is_programmatic, data.is_null()) {
                (true, true) => return LOSSY_QUERY,
                (true, false) => (*data.add(place)).kind = PROGRAMMATIC_EDGE,
                (false, _) => {}
            }
        }
        *count = edges().count();
        0
    }
    fn cuGraphNodeGetType(node: &Node, node_type: *mut u32) {
        enter_driver();
        *node_type = node.node_type;
        0
    }
    fn cuGraphChildGraphNodeGetGraph(node: &Node, graph: *mut Handle) {
        enter_driver();
        *graph = handle(node.child.as_deref().expect("it is the node of a child graph"));
        0
    }
    fn cuGraphKernelNodeGetParams_v2(node: &Node, params: *mut KernelNodeParams) {
        enter_driver();
        assert_eq!(node.node_type, node_type::KERNEL);
        let named = KernelNodeParams { function: node.name.as_ptr().expose_provenance(), ..KernelNodeParams::default() };
        *params = node.launch.map_or(named, |Launch { function, shape, arguments }| {
            KernelNodeParams { function, shape, arguments: [arguments, 0], ..KernelNodeParams::default() }
        });
        0
    }
    fn cuGraphClone(clone: *mut Handle, graph: &Graph) {
        *clone = Box::into_raw(Box::new(graph.clone())).expose_provenance();
        0
    }
    fn cuGraphDestroy(clone: *mut Graph) {
        drop(Box::from_raw(clone));
        0
    }
    fn cuFuncGetName(name: *mut *const c_char, function: *const c_char) {
        enter_driver();
        *name = function;
        0
    }
}
