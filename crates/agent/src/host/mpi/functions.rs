//! The functions that are watched, and where each has the arguments that matter. Positions count from 0.
//!
//! Each is wrapped under both of its names: Fortran's bindings call the C functions by either.

use std::sync::{Mutex, OnceLock, PoisonError};

use gpuscope_model::mpi::MpiKind::{self, *};
use rustc_hash::FxHashMap;

use super::call;
use crate::host::linking::{self, MPI, Stub, hook};

pub struct Function {
    pub name: &'static str,
    pub kind: MpiKind,
    pub shape: Shape,
    /// Its counts have 64 bits.
    pub is_large: bool,
}

/// What a collective sends, by the function that it is a form of.
#[derive(Clone, Copy)]
pub enum Payload {
    Nothing,
    /// A count and a type, from here.
    Once(usize),
    Gather,
    Gatherv,
    Allgatherv,
    Scatter,
    Scatterv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    ReduceScatter,
    ReduceScatterBlock,
}

/// Which of the requests a wait or test has completed.
#[derive(Clone, Copy)]
pub enum Completed {
    /// There is one, and no count before it.
    One,
    All,
    Any,
    Some,
}

/// What a function leaves: a status at once, or a request for later.
#[derive(Clone, Copy)]
pub enum Leaves {
    Status(usize),
    Request(usize),
    Persistent(usize),
}

#[derive(Clone, Copy)]
pub enum Shape {
    Plain,
    Init,
    FreeCommunicator,
    FreeRequest,
    /// The count is followed by the type, the peer, the tag and the communicator. A partitioned one has a factor before it.
    Send {
        count: usize,
        persistent: Option<usize>,
    },
    Receive {
        source: usize,
        leaves: Leaves,
    },
    /// It sends as `MPI_Send` does, and the communicator is two after the source.
    SendReceive {
        source: usize,
        status: Option<usize>,
    },
    ReceiveMessage(Leaves),
    Probe {
        flag: Option<usize>,
        status: usize,
    },
    Complete {
        which: Completed,
        flag: Option<usize>,
        statuses: usize,
    },
    Start,
    StartAll,
    /// The root, if it has one, is just before the communicator.
    Collective {
        payload: Payload,
        communicator: usize,
        has_root: bool,
    },
    /// A count and a type, or only a type. The target follows.
    OneSided {
        count: Option<usize>,
        data_type: usize,
    },
    File {
        count: usize,
    },
}

const fn among(payload: Payload, communicator: usize) -> Shape {
    Shape::Collective { payload, communicator, has_root: false }
}

const fn rooted(payload: Payload, communicator: usize) -> Shape {
    Shape::Collective { payload, communicator, has_root: true }
}

const fn complete(which: Completed, flag: Option<usize>, statuses: usize) -> Shape {
    Shape::Complete { which, flag, statuses }
}

macro_rules! both_names {
    ($way:ident $name:ident $suffix:literal, $kind:expr, $shape:expr) => {
        [both_names!($way "MPI_" $name $suffix, $kind, $shape), both_names!($way "PMPI_" $name $suffix, $kind, $shape)]
    };
    ($way:ident $prefix:literal $name:ident $suffix:literal, $kind:expr, $shape:expr) => {
        hook!($way concat!($prefix, stringify!($name), $suffix), MPI, call, Function,
            Function { name: concat!("MPI_", stringify!($name)), kind: $kind, shape: $shape, is_large: !$suffix.is_empty() })
    };
}

/// Programs test for the functions of MPI 3.1 and 4 by weak symbols, which a symbol of ours would fool. So those are
/// `hidden`, as is the form for large counts of one that is `counted`.
macro_rules! functions {
    ($($way:ident $size:ident $kind:expr, $shape:expr => $($name:ident)+;)+) => {
        &[$($(functions!($way $size $name, $kind, $shape)),+),+]
    };
    ($way:ident plain $name:ident, $kind:expr, $shape:expr) => { &[both_names!($way $name "", $kind, $shape)] };
    ($way:ident counted $name:ident, $kind:expr, $shape:expr) => {
        &[both_names!($way $name "", $kind, $shape), both_names!(hidden $name "_c", $kind, $shape)]
    };
}

/// Each in its blocking, nonblocking and persistent form.
macro_rules! collectives {
    ($($size:ident $kind:expr, $shape:expr => $blocking:ident $nonblocking:ident $persistent:ident;)+) => {
        &[$(
            functions!(exported $size $blocking, $kind, $shape),
            functions!(exported $size $nonblocking, NonblockingCollective, $shape),
            functions!(hidden $size $persistent, Management, $shape)
        ),+]
    };
}

type Table = &'static [&'static [[Stub; 2]]];

static POINT_TO_POINT: Table = functions! {
    exported counted MpiKind::Send, Shape::Send { count: 1, persistent: None } => Send Ssend Bsend Rsend Isend Issend Ibsend Irsend;
    exported counted Management, Shape::Send { count: 1, persistent: Some(6) } => Send_init Ssend_init Bsend_init Rsend_init;
    hidden plain Management, Shape::Send { count: 2, persistent: Some(8) } => Psend_init;
    exported counted Receive, Shape::Receive { source: 3, leaves: Leaves::Status(6) } => Recv;
    exported counted Receive, Shape::Receive { source: 3, leaves: Leaves::Request(6) } => Irecv;
    exported counted Management, Shape::Receive { source: 3, leaves: Leaves::Persistent(6) } => Recv_init;
    hidden plain Management, Shape::Receive { source: 4, leaves: Leaves::Persistent(8) } => Precv_init;
    exported counted Receive, Shape::ReceiveMessage(Leaves::Status(4)) => Mrecv;
    exported counted Receive, Shape::ReceiveMessage(Leaves::Request(4)) => Imrecv;
    exported counted SendReceive, Shape::SendReceive { source: 8, status: Some(11) } => Sendrecv;
    exported counted SendReceive, Shape::SendReceive { source: 5, status: Some(8) } => Sendrecv_replace;
    hidden counted SendReceive, Shape::SendReceive { source: 8, status: None } => Isendrecv;
    hidden counted SendReceive, Shape::SendReceive { source: 5, status: None } => Isendrecv_replace;
    exported plain MpiKind::Send, Shape::Start => Start;
    exported plain MpiKind::Send, Shape::StartAll => Startall;
    exported plain Completion, Shape::Probe { flag: None, status: 3 } => Probe;
    exported plain Completion, Shape::Probe { flag: Some(3), status: 4 } => Iprobe;
    exported plain Completion, Shape::Probe { flag: None, status: 4 } => Mprobe;
    exported plain Completion, Shape::Probe { flag: Some(3), status: 5 } => Improbe;
    exported plain Completion, complete(Completed::One, None, 1) => Wait;
    exported plain Completion, complete(Completed::One, Some(1), 2) => Test;
    exported plain Completion, complete(Completed::All, None, 2) => Waitall;
    exported plain Completion, complete(Completed::All, Some(2), 3) => Testall;
    exported plain Completion, complete(Completed::Any, None, 3) => Waitany;
    exported plain Completion, complete(Completed::Any, Some(3), 4) => Testany;
    exported plain Completion, complete(Completed::Some, None, 4) => Waitsome Testsome;
    exported plain Management, Shape::FreeRequest => Request_free;
};

static COLLECTIVES: Table = collectives! {
    plain Synchronizing, among(Payload::Nothing, 0) => Barrier Ibarrier Barrier_init;
    counted Collective, rooted(Payload::Once(1), 4) => Bcast Ibcast Bcast_init;
    counted Collective, rooted(Payload::Once(2), 6) => Reduce Ireduce Reduce_init;
    counted Synchronizing, among(Payload::Once(2), 5) => Allreduce Iallreduce Allreduce_init;
    counted Collective, among(Payload::Once(2), 5) => Scan Iscan Scan_init;
    counted Collective, among(Payload::Once(2), 5) => Exscan Iexscan Exscan_init;
    counted Collective, among(Payload::ReduceScatter, 5) => Reduce_scatter Ireduce_scatter Reduce_scatter_init;
    counted Synchronizing, among(Payload::ReduceScatterBlock, 5) => Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init;
    counted Collective, rooted(Payload::Gather, 7) => Gather Igather Gather_init;
    counted Collective, rooted(Payload::Gatherv, 8) => Gatherv Igatherv Gatherv_init;
    counted Collective, rooted(Payload::Scatter, 7) => Scatter Iscatter Scatter_init;
    counted Collective, rooted(Payload::Scatterv, 8) => Scatterv Iscatterv Scatterv_init;
    counted Synchronizing, among(Payload::Gather, 6) => Allgather Iallgather Allgather_init;
    counted Collective, among(Payload::Allgatherv, 7) => Allgatherv Iallgatherv Allgatherv_init;
    counted Synchronizing, among(Payload::Alltoall, 6) => Alltoall Ialltoall Alltoall_init;
    counted Collective, among(Payload::Alltoallv, 8) => Alltoallv Ialltoallv Alltoallv_init;
    counted Collective, among(Payload::Alltoallw, 8) => Alltoallw Ialltoallw Alltoallw_init;
};

static OTHERS: Table = functions! {
    exported plain Management, Shape::Init => Init Init_thread;
    exported plain Management, Shape::FreeCommunicator => Comm_free Comm_disconnect;
    exported plain Management, Shape::Plain => Finalize Abort Cancel Comm_dup Comm_dup_with_info Comm_idup Comm_split
        Comm_split_type Comm_create Comm_create_group Comm_spawn Comm_spawn_multiple Comm_accept Comm_connect Cart_create
        Cart_sub Graph_create Dist_graph_create Dist_graph_create_adjacent Intercomm_create Intercomm_merge
        Win_create_dynamic Win_free;
    exported counted Management, Shape::Plain => Win_create Win_allocate Win_allocate_shared Buffer_detach;
    hidden plain Management, Shape::Plain => Pready Pready_list Pready_range Parrived;
    exported counted Collective, Shape::Plain => Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv
        Neighbor_alltoallw;
    exported counted NonblockingCollective, Shape::Plain => Ineighbor_allgather Ineighbor_allgatherv Ineighbor_alltoall
        Ineighbor_alltoallv Ineighbor_alltoallw;
    exported counted OneSided, Shape::OneSided { count: Some(1), data_type: 2 } => Put Get Accumulate Rput Rget Raccumulate;
    exported counted OneSided, Shape::OneSided { count: Some(4), data_type: 5 } => Get_accumulate Rget_accumulate;
    exported plain OneSided, Shape::OneSided { count: None, data_type: 2 } => Fetch_and_op;
    exported plain OneSided, Shape::OneSided { count: None, data_type: 3 } => Compare_and_swap;
    exported plain OneSided, Shape::Plain => Win_fence Win_start Win_complete Win_post Win_wait Win_test Win_lock Win_unlock
        Win_lock_all Win_unlock_all Win_flush Win_flush_all Win_flush_local Win_flush_local_all Win_sync;
    exported plain File, Shape::Plain => File_open File_close File_delete File_sync File_set_view File_set_size File_preallocate
        File_seek File_seek_shared File_read_all_end File_write_all_end File_read_at_all_end File_write_at_all_end
        File_read_ordered_end File_write_ordered_end;
    exported counted File, Shape::File { count: 2 } => File_read File_write File_read_all File_write_all File_iread File_iwrite
        File_read_shared File_write_shared File_iread_shared File_iwrite_shared File_read_ordered File_write_ordered
        File_read_all_begin File_write_all_begin File_read_ordered_begin File_write_ordered_begin;
    exported counted File, Shape::File { count: 3 } => File_read_at File_write_at File_read_at_all File_write_at_all
        File_iread_at File_iwrite_at File_read_at_all_begin File_write_at_all_begin;
    hidden counted File, Shape::File { count: 2 } => File_iread_all File_iwrite_all;
    hidden counted File, Shape::File { count: 3 } => File_iread_at_all File_iwrite_at_all;
};

/// Points the imports of hidden functions at their stubs, in the libraries that were loaded since the last time.
pub fn patch_imports(library: &linking::Object) {
    static STUBS: OnceLock<FxHashMap<&[u8], (usize, usize)>> = OnceLock::new();
    static PATCHED_LOADS: Mutex<u64> = Mutex::new(0);
    let find = || {
        let stubs = [POINT_TO_POINT, COLLECTIVES, OTHERS].into_iter().flatten().copied().flatten().flatten();
        let real = |stub: &Stub| {
            Some((stub.next.name().to_bytes(), (library.function(stub.next.name())?, stub.address())))
        };
        stubs
            .filter(|stub| linking::global(stub.next.name()) != Some(stub.address()))
            .filter_map(real)
            .collect()
    };
    let (stubs, loads) = (STUBS.get_or_init(find), linking::load_count());
    let mut patched_loads = PATCHED_LOADS.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::replace(&mut *patched_loads, loads) == loads {
        return;
    }
    // SAFETY: no object is unloaded meanwhile. A word is replaced only if it leads to the real function, or is not bound yet.
    linking::for_each_object(|object| unsafe {
        for (name, word) in object.imports() {
            if let Some(&(_, stub)) =
                stubs.get(name.to_bytes()).filter(|(real, _)| *word == *real || object.contains(*word))
            {
                object.overwrite(word, stub);
            }
        }
    });
}
