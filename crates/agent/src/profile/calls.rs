//! The driver calls that profiling must know of, and what it learns from them.

use std::ffi::c_void;

use gpuscope_nvidia::calls::plain_name;
use gpuscope_nvidia::cupti::InstantiateArguments;
use gpuscope_nvidia::graph::Handle;
use gpuscope_nvidia::replay::{LaunchCall, Region};

use super::graphs::Graph;
use super::{Profiler, locked};

#[derive(Clone, Copy)]
pub enum Role {
    Launch(LaunchCall),
    LaunchGraph,
    Instantiate,
    UpdateGraph,
    ChangeGraph,
    DestroyGraph,
    /// Its first argument points to the address, and its second is the size.
    Allocate,
    /// Likewise. While a graph is captured, the memory may be the graph's, and absent between its launches.
    AllocateInStream,
    AllocatePitched,
    Free,
    /// Its first arguments are the address and the size.
    Map,
    Unmap,
    /// It makes memory that cannot be saved, or that other processes and devices may write.
    Share(&'static str),
    BeginCapture,
    EndCapture,
    DestroyContext,
    /// It only has to wait while a kernel is measured.
    Work,
}

const SHARING_CALLS: [&str; 14] = [
    "cuCtxEnablePeerAccess",
    "cuIpcGetMemHandle",
    "cuIpcOpenMemHandle",
    "cuMemExportToShareableHandle",
    "cuMemImportFromShareableHandle",
    "cuMemPoolExportPointer",
    "cuMemPoolImportPointer",
    "cuMemGetHandleForAddressRange",
    "cuMulticastCreate",
    // This is how network libraries prepare memory for direct access.
    "cuPointerSetAttribute",
    "cuImportExternalMemory",
    "cuGraphicsMapResources",
    "cuSurfObjectCreate",
    "cuGraphAddMemAllocNode",
];

const WORK_PREFIXES: [&str; 12] = [
    "cuLaunch",
    "cuMemcpy",
    "cuMemset",
    "cuMemPrefetch",
    "cuMemDiscard",
    "cuMemBatch",
    "cuMemPoolTrim",
    "cuStreamWriteValue",
    "cuStreamBatchMemOp",
    "cuModuleUnload",
    "cuLibraryUnload",
    "cuGraphUpload",
];

pub fn role_of(name: &str) -> Option<Role> {
    let plain = plain_name(name);
    Some(match plain {
        "cuLaunchKernel" => Role::Launch(LaunchCall::Plain),
        "cuLaunchCooperativeKernel" => Role::Launch(LaunchCall::Cooperative),
        "cuLaunchKernelEx" => Role::Launch(LaunchCall::Extended),
        "cuGraphLaunch" => Role::LaunchGraph,
        "cuGraphInstantiate" | "cuGraphInstantiateWithFlags" | "cuGraphInstantiateWithParams" => {
            Role::Instantiate
        }
        "cuGraphExecUpdate" => Role::UpdateGraph,
        "cuGraphExecDestroy" => Role::DestroyGraph,
        "cuGraphNodeSetEnabled" => Role::ChangeGraph,
        _ if plain.starts_with("cuGraphExec") && plain.ends_with("SetParams") => Role::ChangeGraph,
        // The first versions of these have addresses of 32 bits.
        "cuMemAlloc" | "cuMemAllocPitch" | "cuMemFree" if plain == name => Role::Work,
        "cuMemAlloc" | "cuMemAllocManaged" => Role::Allocate,
        "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => Role::AllocateInStream,
        "cuMemAllocPitch" => Role::AllocatePitched,
        "cuMemFree" | "cuMemFreeAsync" => Role::Free,
        "cuMemSetAccess" => Role::Map,
        "cuMemUnmap" => Role::Unmap,
        "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Role::BeginCapture,
        "cuStreamEndCapture" => Role::EndCapture,
        "cuCtxDestroy" | "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset" => Role::DestroyContext,
        _ if WORK_PREFIXES.iter().any(|prefix| plain.starts_with(prefix)) => Role::Work,
        _ => Role::Share(SHARING_CALLS.into_iter().find(|&call| call == plain)?),
    })
}

/// # Safety
/// The call must have so many arguments, each of a word.
pub unsafe fn argument(arguments: *const c_void, index: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { arguments.cast::<usize>().add(index).read() }
}

impl Profiler {
    /// Before the call, since another thread may get the address or the handle as soon as it is free.
    ///
    /// # Safety
    /// The arguments must be those of a call with this role.
    pub(super) unsafe fn forget(&self, role: Role, arguments: *const c_void) {
        // SAFETY: each of these calls has the arguments that are read for it.
        let word = |index| unsafe { argument(arguments, index) };
        match role {
            Role::Free => locked(&self.allocations).free(word(0) as u64),
            Role::Unmap => {
                locked(&self.allocations).remove(Region { address: word(0) as u64, bytes: word(1) })
            }
            Role::DestroyGraph => _ = locked(&self.graphs).remove(&word(0)),
            _ => {}
        }
    }

    /// # Safety
    /// The arguments must be those of a call with this role that has just succeeded.
    pub(super) unsafe fn learn(&'static self, role: Role, arguments: *const c_void) {
        // SAFETY: each of these calls has the arguments that are read for it, and has stored its results. A graph
        // is still this thread's alone.
        unsafe {
            let word = |index| argument(arguments, index);
            let result =
                |index| arguments.cast::<*const usize>().add(index).read().as_ref().copied().unwrap_or(0);
            let add = |address: usize, bytes| {
                locked(&self.allocations).add(Region { address: address as u64, bytes })
            };
            let keep = |executable: Handle, graph| _ = locked(&self.graphs).insert(executable, graph);
            let copy = |graph| match self.choice.replays {
                true => Graph::copy(self.cuda, graph),
                false => Err("they can be measured only by replay".to_owned()),
            };
            match role {
                Role::AllocateInStream if self.is_capturing() => {
                    self.learn(Role::Share("cuMemAllocAsync while capturing a graph"), arguments)
                }
                Role::DestroyContext => locked(&self.allocations).forget_freed(self.cuda),
                Role::Allocate | Role::AllocateInStream => add(result(0), word(1)),
                Role::AllocatePitched => add(result(0), result(1) * word(3)),
                Role::Map => add(word(0), word(1)),
                Role::Share(call) => _ = locked(&self.allocations).sharing_call.get_or_insert(call),
                Role::Instantiate => keep(result(0), copy((*arguments.cast::<InstantiateArguments>()).graph)),
                Role::UpdateGraph => keep(word(0), copy(word(1))),
                Role::ChangeGraph => {
                    keep(word(0), Err("one of its nodes was changed after instantiation".to_owned()))
                }
                _ => {}
            }
        }
    }
}
