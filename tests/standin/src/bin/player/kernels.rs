//! Allocates on the stand-in's device and launches kernels there, with the callbacks that CUPTI gives for that.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr;

use gpuscope_nvidia::cupti::callback_id;
use gpuscope_nvidia::graph::Handle;
use gpuscope_nvidia::replay::{LaunchArguments, LaunchConfig, LaunchExArguments};
use gpuscope_standin::device::{Launch, Memory, pointer};

use crate::cubin;
use crate::cuda::{Cuda, LAUNCHED_KERNEL_NS, standin};
use crate::graphs::Graphs;

const ALLOCATION_BYTES: usize = 4096;
const THREADS: u32 = 128;

pub struct Kernels {
    pub blocks: u32,
    pub form: CString,
    /// `None` until the program has a target.
    arguments: Option<[u64; 2]>,
    /// Each with its variable.
    loaded: BTreeMap<CString, (Handle, u64)>,
    shown: Vec<(String, u64)>,
}

impl Default for Kernels {
    fn default() -> Self {
        Self {
            blocks: 1,
            form: c"cuLaunchKernel".into(),
            arguments: None,
            loaded: BTreeMap::new(),
            shown: Vec::new(),
        }
    }
}

fn allocate(cuda: &Cuda, memory: &str) -> u64 {
    let (memory, call) = match memory {
        "device" => (Memory::Device, c"cuMemAlloc_v2"),
        "foreign" => (Memory::Foreign, c"cuMemAlloc_v2"),
        "managed" => (Memory::Managed, c"cuMemAllocManaged"),
        "pinned" => (Memory::Pinned, c"cuMemHostAlloc"),
        _ => panic!("there is no memory {memory}"),
    };
    let address = Cell::new(0);
    let arguments = [address.as_ptr().expose_provenance(), ALLOCATION_BYTES, 0];
    cuda.call_with(cuda.id_of(call), arguments.as_ptr().cast(), 0, || {
        standin!(cuda, "standin_allocate", address.as_ptr() => *mut u64, ALLOCATION_BYTES => usize, memory => Memory);
    });
    address.get()
}

fn run(cuda: &Cuda, launch: &Launch) {
    standin!(cuda, "standin_run", launch => &Launch);
}

impl Kernels {
    pub fn aim_at(&mut self, cuda: &Cuda, memory: &str, is_hidden: bool) {
        if memory == "variable" {
            return self.arguments = Some([0, 0]);
        }
        self.aim_at_address(cuda, memory, allocate(cuda, memory), is_hidden);
    }

    pub fn aim_at_variable_of(&mut self, cuda: &Cuda, kernel: &CStr) {
        self.aim_at_address(cuda, "borrowed", self.loaded[kernel].1, true);
    }

    fn aim_at_address(&mut self, cuda: &Cuda, name: &str, address: u64, is_hidden: bool) {
        self.shown.push((name.to_owned(), address));
        let holder = is_hidden.then(|| allocate(cuda, "device"));
        // SAFETY: the device's memory is this process's, and the allocation is new.
        holder.inspect(|&holder| unsafe { *pointer(holder) = address });
        self.arguments = Some(holder.map_or([address, 0], |holder| [0, holder]));
    }

    pub fn keep_busy(&mut self, cuda: &Cuda, memory: &str) {
        let address = allocate(cuda, memory);
        self.shown.push((format!("busy_{memory}"), address));
        standin!(cuda, "standin_keep_busy", address => u64);
    }

    /// Like the runtime, it launches the kernel of a library, whose module is loaded on first use.
    fn launch_of(&mut self, cuda: &Cuda, name: &CStr) -> Launch {
        if self.loaded.is_empty() {
            cuda.resource_callback(callback_id::CONTEXT_CREATED, ptr::null());
        }
        if self.arguments.is_none() {
            self.aim_at(cuda, "device", false);
        }
        let (function, variable) = *self.loaded.entry(name.into()).or_insert_with(|| {
            let (mut kernel, mut variable) = (0, 0);
            standin!(cuda, "standin_load_kernel", &mut kernel => *mut Handle, &mut variable => *mut u64, name.as_ptr() => *const c_char);
            cuda.load_module(&cubin::with_kernel(name));
            (kernel, variable)
        });
        if self.arguments == Some([0, 0]) && self.shown.iter().all(|shown| shown.1 != variable) {
            self.shown.push(("variable".to_owned(), variable));
        }
        // Leaked, since the copy of a graph points to them too.
        let values = Box::leak(Box::new(self.arguments.unwrap()));
        let arguments = Box::leak(Box::new(values.each_ref())).as_ptr().expose_provenance();
        Launch { function, shape: [self.blocks, 1, 1, THREADS, 1, 1, 0], arguments }
    }

    fn call(&self, cuda: &Cuda, name: &CStr, launch: &Launch) {
        let Launch { function, shape, arguments } = *launch;
        let plain = LaunchArguments { function, shape, stream: 0, arguments, extra: 0 };
        let config = LaunchConfig { shape, stream: 0, attributes: ptr::null(), attribute_count: 0 };
        let extended = LaunchExArguments { config: &config, function, arguments, extra: 0 };
        let shown = if *self.form == *c"cuLaunchKernelEx" {
            ptr::from_ref(&extended).cast()
        } else {
            ptr::from_ref(&plain).cast()
        };
        cuda.call_about(name, cuda.id_of(&self.form), shown, 0, || run(cuda, launch));
    }

    pub fn run(&mut self, cuda: &mut Cuda, name: &CStr, count: u32) {
        let launch = self.launch_of(cuda, name);
        for _ in 0..count {
            self.call(cuda, name, &launch);
            cuda.launch(name, 1, Some(LAUNCHED_KERNEL_NS), false);
        }
    }

    fn launches_of(&mut self, cuda: &Cuda, names: &str) -> (Vec<CString>, Vec<Launch>) {
        let names: Vec<_> = names.split(',').map(|name| CString::new(name).unwrap()).collect();
        let launches = names.iter().map(|name| self.launch_of(cuda, name)).collect();
        (names, launches)
    }

    pub fn race(&mut self, cuda: &Cuda, names: &str, count: u32) {
        let ((names, launches), kernels) = (self.launches_of(cuda, names), &*self);
        std::thread::scope(|scope| {
            for (name, launch) in names.iter().zip(&launches) {
                scope.spawn(move || (0..count).for_each(|_| kernels.call(cuda, name, launch)));
            }
        });
    }

    pub fn run_graph(&mut self, cuda: &Cuda, graphs: &mut Graphs, names: &str, count: u32) {
        let (_, launches) = self.launches_of(cuda, names);
        let arguments = [graphs.instantiate_row(cuda, &launches), 0];
        for _ in 0..count {
            cuda.call_with(cuda.id_of(c"cuGraphLaunch"), arguments.as_ptr().cast(), 0, || {
                launches.iter().for_each(|launch| run(cuda, launch))
            });
        }
    }

    pub fn stall(cuda: &Cuda) {
        standin!(cuda, "standin_stall");
    }

    pub fn show(&self, cuda: &Cuda) {
        for (name, address) in &self.shown {
            // SAFETY: the device's memory is this process's, and no kernel is running.
            let value = unsafe { *pointer::<u64>(*address) };
            print!("{name}={value} ");
        }
        println!("runs={}", standin!(cuda, "standin_runs"));
    }
}
