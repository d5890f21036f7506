//! A GPU whose memory is the process's own, and whose work is done when its launch returns.
//!
//! Each of the program's kernels adds 1 to a word, so that word counts the runs that were not undone. The word is at
//! its first argument; else at the address that its second argument points to; else in its module's variable.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::{LazyLock, Mutex, MutexGuard};

use gpuscope_nvidia::graph::Handle;
use gpuscope_nvidia::replay::Region;

use crate::{counters, sampling};

pub const CONTEXT: Handle = 1;
pub const L2_BYTES: usize = 16 << 10;
pub const VARIABLE: &CStr = c"total";
/// Those that no tape has.
pub const CALLS: [(u32, &CStr); 3] =
    [(328, c"cuIpcGetMemHandle"), (477, c"cuLaunchCooperativeKernel"), (652, c"cuLaunchKernelEx")];
/// The agent's kernel, each thread of which reads so many bytes.
const READER: (&CStr, usize) = (c"gpuscope_read", 16);

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Memory {
    Device,
    /// Of another context on the same GPU.
    Foreign,
    Managed,
    Pinned,
    /// Device memory that the agent allocated.
    Tool,
}

#[derive(Clone, Copy, Default)]
pub enum Cache {
    Flushed,
    Warm,
    /// By copies.
    #[default]
    Stirred,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    pub function: Handle,
    pub shape: [u32; 7],
    /// The address of an array of pointers.
    pub arguments: usize,
}

/// What a kernel found and did.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub blocks: u32,
    pub input: u64,
    pub cache: Cache,
    pub reaches_host: bool,
}

pub(crate) struct Function {
    pub name: &'static CStr,
    /// A module's handle is the address of its variable.
    pub module: Handle,
}

#[derive(Default)]
pub(crate) struct Device {
    allocations: BTreeMap<u64, (usize, Memory)>,
    /// The handle of either is the address of a copy of its name.
    pub functions: BTreeMap<Handle, Function>,
    /// The kernels of libraries, each with its function.
    pub kernels: BTreeMap<Handle, Handle>,
    pub cache: Cache,
    pub is_stalled: bool,
    busy_words: Vec<u64>,
    runs: u32,
}

pub(crate) fn device() -> MutexGuard<'static, Device> {
    static DEVICE: LazyLock<Mutex<Device>> = LazyLock::new(Mutex::default);
    DEVICE.lock().unwrap()
}

pub fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn leak(name: &CStr) -> &'static CStr {
    Box::leak(CString::from(name).into_boxed_c_str())
}

impl Device {
    /// Zeroed. It is never given back, so a freed address stays unknown.
    pub fn allocate(&mut self, bytes: usize, memory: Memory) -> u64 {
        let address = vec![0u128; bytes.div_ceil(16)].leak().as_mut_ptr().expose_provenance() as u64;
        self.allocations.insert(address, (bytes, memory));
        address
    }

    pub fn free(&mut self, address: u64) -> bool {
        self.allocations.remove(&address).is_some()
    }

    /// The allocation that holds all of these bytes.
    pub fn find(&self, address: u64, bytes: usize) -> Option<(Region, Memory)> {
        let (&start, &(size, memory)) = self.allocations.range(..=address).next_back()?;
        ((address - start) as usize + bytes <= size)
            .then_some((Region { address: start, bytes: size }, memory))
    }

    pub fn load_module(&mut self) -> Handle {
        self.allocate(size_of::<u64>(), Memory::Device) as Handle
    }

    pub fn add_function(&mut self, module: Handle, name: &CStr) -> Handle {
        let name = leak(name);
        self.functions.insert(name.as_ptr().expose_provenance(), Function { name, module });
        name.as_ptr().addr()
    }

    fn word(&mut self, address: u64) -> &mut u64 {
        assert!(self.find(address, size_of::<u64>()).is_some(), "a kernel used an illegal address");
        // SAFETY: it lies in an allocation, and all of those are used under this lock.
        unsafe { &mut *pointer(address) }
    }

    /// # Safety
    /// There must be an argument for each of the kernel's parameters.
    pub unsafe fn run(&mut self, launch: &Launch) {
        // SAFETY: the caller's promise.
        let argument = |index| unsafe { **pointer::<*const u64>(launch.arguments as u64).add(index) };
        let function = &self.functions[self.kernels.get(&launch.function).unwrap_or(&launch.function)];
        let (name, module, [blocks, _, _, threads, ..]) = (function.name, function.module, launch.shape);
        if name == READER.0 {
            let bytes = (blocks * threads) as usize * READER.1;
            self.cache = match self.find(argument(0), bytes).expect("the agent reads inside an allocation").1
            {
                Memory::Tool if bytes >= L2_BYTES => Cache::Flushed,
                Memory::Tool => Cache::Stirred,
                _ => Cache::Warm,
            };
            return counters::count(Run { blocks, input: 0, cache: self.cache, reaches_host: false });
        }
        if name == c"waiting_for_ever" {
            assert!(!counters::holds_launches(), "its launch would never return");
            self.is_stalled = true;
        }
        let address = match [0, 1].map(argument) {
            [0, 0] => module as u64,
            [0, holder] => *self.word(holder),
            [address, _] => address,
        };
        let reaches_host = self.find(address, 1).is_some_and(|found| found.1 == Memory::Pinned);
        counters::count(Run { blocks, input: *self.word(address), cache: self.cache, reaches_host });
        sampling::sample(name);
        for address in self.busy_words.clone().into_iter().chain([address]) {
            *self.word(address) += 1;
        }
        (self.cache, self.runs) = (Cache::Warm, self.runs + 1);
    }
}

// The player's side.
exports! {
    fn standin_allocate(address: *mut u64, bytes: usize, memory: Memory) {
        *address = device().allocate(bytes, memory);
        0
    }
    fn standin_load_kernel(kernel: *mut Handle, variable: *mut u64, name: *const c_char) {
        let (mut device, name) = (device(), CStr::from_ptr(name));
        let module = device.load_module();
        let function = device.add_function(module, name);
        (*kernel, *variable) = (leak(name).as_ptr().expose_provenance(), module as u64);
        device.kernels.insert(*kernel, function);
        0
    }
    fn standin_keep_busy(address: u64) {
        device().busy_words.push(address);
        0
    }
    fn standin_run(launch: &Launch) {
        device().run(launch);
        0
    }
    fn standin_stall() {
        device().is_stalled = true;
        0
    }
    fn standin_runs() {
        device().runs
    }
}
