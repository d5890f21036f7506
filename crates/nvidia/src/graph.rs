//! Asks the driver for the nodes and edges of a graph.
//!
//! Every function is looked up beforehand. A lookup takes the loader's lock, which another thread may hold while
//! a library's constructor waits for the driver.

use std::ffi::{CStr, c_char};
use std::ptr;

use libloading::os::unix::{Library, RTLD_LAZY};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// With its child graphs. These limits keep a graph within one frame of the log.
pub const MAX_NODES: usize = 500_000;
pub const MAX_EDGES: usize = 2_000_000;
/// Later kernels go without their names.
const MAX_SYMBOLS_BYTES: usize = 8 << 20;

pub mod node_type {
    pub const KERNEL: u32 = 0;
    pub const COPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const HOST: u32 = 3;
    pub const CHILD_GRAPH: u32 = 4;
    pub const EMPTY: u32 = 5;
    pub const EVENT_WAIT: u32 = 6;
    pub const EVENT_RECORD: u32 = 7;
    pub const SEMAPHORE_SIGNAL: u32 = 8;
    pub const SEMAPHORE_WAIT: u32 = 9;
    pub const ALLOCATION: u32 = 10;
    pub const FREE: u32 = 11;
    pub const MEMORY_OPERATIONS: u32 = 12;
    pub const CONDITIONAL: u32 = 13;
    pub const COPY_BATCH: u32 = 14;
}

pub const PROGRAMMATIC_EDGE: u8 = 1;

/// One of the driver's opaque pointers.
pub type Handle = usize;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct EdgeData {
    pub ports: [u8; 2],
    pub kind: u8,
    pub reserved: [u8; 5],
}

#[repr(C)]
#[derive(Default)]
pub struct KernelNodeParams {
    pub function: Handle,
    pub shape: [u32; 7],
    pub arguments: [usize; 2],
    /// Stands in for a null function.
    pub kernel: Handle,
    pub context: Handle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Of the node in the program's graph. The executable graph has a clone with another id.
    pub id: u64,
    pub node_type: u32,
    /// The position of the child graph's node that holds it, which comes earlier.
    pub parent: Option<u32>,
    pub symbol: Option<u32>,
}

/// Between positions in [`Structure::nodes`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub is_programmatic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Structure {
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub symbols: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the driver's functions for graphs were not found")]
    NoDriver,
    #[error("{0} gave error {1}")]
    Failed(&'static str, u32),
    #[error("it has more than {0} {1}")]
    TooLarge(usize, &'static str),
    #[error("the driver gave an edge to a node that it had not listed")]
    StrayEdge,
}

fn check(function: &'static str, status: u32) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::Failed(function, status)) }
}

/// A function that tells one thing about a handle.
pub(crate) type Query<Answer> = unsafe extern "C" fn(Handle, *mut Answer) -> u32;
type NameOf = unsafe extern "C" fn(*mut *const c_char, Handle) -> u32;

/// # Safety
/// The handle must be live, and of the type that the function takes.
unsafe fn ask<Answer: Default>(
    name: &'static str,
    query: Query<Answer>,
    handle: Handle,
) -> Result<Answer, Error> {
    let mut answer = Answer::default();
    // SAFETY: the caller vouches for the handle, and the pointer is to a live local.
    check(name, unsafe { query(handle, &mut answer) }).map(|()| answer)
}

/// CUPTI's functions that give the ids which records carry.
#[derive(Clone, Copy)]
pub struct Ids {
    pub(crate) of_node: Query<u64>,
    /// CUPTI 12.0 lacks it.
    pub(crate) of_executable: Option<Query<u32>>,
}

impl Ids {
    /// # Safety
    /// The node must be live.
    pub unsafe fn of_node(&self, node: Handle) -> Result<u64, Error> {
        // SAFETY: the caller vouches for the node.
        unsafe { ask("cuptiGetGraphNodeId", self.of_node, node) }
    }

    /// # Safety
    /// The executable graph must be live.
    pub unsafe fn of_executable(&self, executable: Handle) -> Option<u32> {
        // SAFETY: the caller vouches for the graph.
        unsafe { ask("cuptiGetGraphExecId", self.of_executable?, executable) }.ok()
    }
}

#[derive(Clone, Copy)]
enum EdgeQuery {
    /// From CUDA 12.3. The older function then fails on a graph with programmatic edges.
    WithData(unsafe extern "C" fn(Handle, *mut Handle, *mut Handle, *mut EdgeData, *mut usize) -> u32),
    Plain(unsafe extern "C" fn(Handle, *mut Handle, *mut Handle, *mut usize) -> u32),
}

/// None of these functions needs a context, touches a stream or waits, so none can disturb a capture.
pub struct Reader {
    ids: Ids,
    nodes: unsafe extern "C" fn(Handle, *mut Handle, *mut usize) -> u32,
    edges: EdgeQuery,
    node_type: Query<u32>,
    child_graph: Query<Handle>,
    kernel_params: Option<Query<KernelNodeParams>>,
    /// Both are from CUDA 12.3.
    function_name: Option<NameOf>,
    kernel_name: Option<NameOf>,
}

/// The names of a graph's kernels, each asked for once.
#[derive(Default)]
struct Symbols {
    positions: FxHashMap<Handle, Option<u32>>,
    texts: Vec<String>,
    bytes: usize,
}

impl Reader {
    /// Takes the driver that the program has loaded, and never loads one.
    pub fn find(ids: Ids) -> Result<Self, Error> {
        // SAFETY: a library that is loaded already runs no initialisers, and each type is that of the header.
        let found = || unsafe {
            let driver = Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            let driver = &*Box::leak(Box::new(driver));
            macro_rules! function {
                ($name:literal) => {
                    driver.get($name).ok().map(|symbol| *symbol)
                };
            }
            let with_data = function!("cuGraphGetEdges_v2").map(EdgeQuery::WithData);
            Some(Self {
                ids,
                nodes: function!("cuGraphGetNodes")?,
                edges: with_data.or_else(|| function!("cuGraphGetEdges").map(EdgeQuery::Plain))?,
                node_type: function!("cuGraphNodeGetType")?,
                child_graph: function!("cuGraphChildGraphNodeGetGraph")?,
                kernel_params: function!("cuGraphKernelNodeGetParams_v2"),
                function_name: function!("cuFuncGetName"),
                kernel_name: function!("cuKernelGetName"),
            })
        };
        found().ok_or(Error::NoDriver)
    }

    /// # Safety
    /// As for [`Self::read`].
    unsafe fn nodes_of(&self, graph: Handle, room: usize) -> Result<Vec<Handle>, Error> {
        let mut count = 0;
        // SAFETY: without an array the driver only counts.
        check("cuGraphGetNodes", unsafe { (self.nodes)(graph, ptr::null_mut(), &mut count) })?;
        if count > room {
            return Err(Error::TooLarge(MAX_NODES, "nodes"));
        }
        let mut nodes = vec![0; count];
        if count > 0 {
            // SAFETY: the array holds this many.
            check("cuGraphGetNodes", unsafe { (self.nodes)(graph, nodes.as_mut_ptr(), &mut count) })?;
        }
        nodes.truncate(count);
        Ok(nodes)
    }

    /// # Safety
    /// As for [`Self::read`].
    unsafe fn edges_of(
        &self,
        graph: Handle,
        room: usize,
    ) -> Result<impl Iterator<Item = ((Handle, Handle), EdgeData)>, Error> {
        let query = |from, to, data, count: &mut usize| {
            // SAFETY: the arrays below are all null, or all hold this many.
            let status = unsafe {
                match self.edges {
                    EdgeQuery::WithData(query) => query(graph, from, to, data, count),
                    EdgeQuery::Plain(query) => query(graph, from, to, count),
                }
            };
            check("cuGraphGetEdges", status)
        };
        let mut count = 0;
        query(ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), &mut count)?;
        if count > room {
            return Err(Error::TooLarge(MAX_EDGES, "edges"));
        }
        let (mut from, mut to, mut data) = (vec![0; count], vec![0; count], vec![EdgeData::default(); count]);
        if count > 0 {
            query(from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)?;
        }
        Ok(from.into_iter().zip(to).zip(data).take(count))
    }

    /// # Safety
    /// The node must be a live kernel node.
    unsafe fn symbol_of(&self, node: Handle, symbols: &mut Symbols) -> Option<u32> {
        // SAFETY: the caller vouches for the node.
        let params = unsafe { ask("cuGraphKernelNodeGetParams", self.kernel_params?, node) }.ok()?;
        let (name_of, handle) = match (params.function, params.kernel) {
            (0, 0) => return None,
            (0, kernel) => (self.kernel_name?, kernel),
            (function, _) => (self.function_name?, function),
        };
        *symbols.positions.entry(handle).or_insert_with(|| {
            let mut name = ptr::null();
            // SAFETY: the graph was just instantiated, so its kernels are loaded. A name lasts as long as they are.
            let name = unsafe {
                (name_of(&mut name, handle) == 0 && !name.is_null()).then(|| CStr::from_ptr(name))
            }?;
            let name =
                (symbols.bytes + name.count_bytes() <= MAX_SYMBOLS_BYTES).then(|| name.to_string_lossy())?;
            symbols.bytes += name.len();
            symbols.texts.push(name.into_owned());
            Some(symbols.texts.len() as u32 - 1)
        })
    }

    /// The graph and its child graphs. The driver does not show the bodies of conditional nodes this way.
    ///
    /// # Safety
    /// The graph must have just been instantiated, and be in use by no other thread. The driver must hold no lock
    /// on this thread, which rules out CUPTI's resource callbacks.
    pub unsafe fn read(&self, graph: Handle) -> Result<Structure, Error> {
        let (mut nodes, mut edges, mut symbols) = (Vec::new(), Vec::new(), Symbols::default());
        let mut unread = vec![(graph, None)];
        while let Some((graph, parent)) = unread.pop() {
            let mut positions = FxHashMap::default();
            // SAFETY: the caller vouches for the graph, which owns its nodes and their graphs.
            // Each node is asked only what suits its type.
            unsafe {
                for handle in self.nodes_of(graph, MAX_NODES - nodes.len())? {
                    let position = nodes.len() as u32;
                    let node_type = ask("cuGraphNodeGetType", self.node_type, handle)?;
                    if node_type == node_type::CHILD_GRAPH {
                        let child = ask("cuGraphChildGraphNodeGetGraph", self.child_graph, handle)?;
                        unread.push((child, Some(position)));
                    }
                    let symbol =
                        (node_type == node_type::KERNEL).then(|| self.symbol_of(handle, &mut symbols));
                    nodes.push(Node {
                        id: self.ids.of_node(handle)?,
                        node_type,
                        parent,
                        symbol: symbol.flatten(),
                    });
                    positions.insert(handle, position);
                }
                let position = |handle| positions.get(&handle).copied().ok_or(Error::StrayEdge);
                for ((from, to), data) in self.edges_of(graph, MAX_EDGES - edges.len())? {
                    let is_programmatic = data.kind == PROGRAMMATIC_EDGE || data.ports[0] != 0;
                    edges.push(Edge { from: position(from)?, to: position(to)?, is_programmatic });
                }
            }
        }
        Ok(Structure { nodes, edges, symbols: symbols.texts })
    }
}
