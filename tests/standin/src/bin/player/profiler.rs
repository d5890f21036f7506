//! A profiler inside the program, which calls CUPTI as PyTorch's does.

use std::ffi::{OsStr, c_void};
use std::sync::{LazyLock, Mutex};

use gpuscope_nvidia::cupti::{BufferDone, BufferWanted, Callback, Clock, domain};
use gpuscope_nvidia::layout::{Plain, kind};
use libloading::Library;

use crate::cuda::standin;

const BUFFER_BYTES: usize = 1 << 20;
const KINDS: [u32; 2] = [kind::KERNEL, kind::RUNTIME_CALL];
/// `cuStreamSynchronize`, which the agent watches too.
const WATCHED_CALL: u32 = 126;

#[derive(Default)]
struct Seen {
    /// The address and filled size of each that has come back.
    buffers: Vec<(usize, usize)>,
    callbacks: u32,
    clock_readings: u32,
}

static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);

unsafe extern "C" fn on_call(value: *mut c_void, _: u32, _: u32, _: *const c_void) {
    assert_eq!(value.addr(), 77);
    SEEN.lock().unwrap().callbacks += 1;
}

extern "C" fn clock() -> u64 {
    SEEN.lock().unwrap().clock_readings += 1;
    u64::MAX >> 1
}

unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, _: *mut usize) {
    // SAFETY: the pointers are to the stand-in's variables.
    unsafe { (*buffer, *size) = (vec![0u64; BUFFER_BYTES / 8].leak().as_mut_ptr().cast(), BUFFER_BYTES) };
}

unsafe extern "C" fn take(_: *mut c_void, _: u32, buffer: *mut u8, size: usize, used_bytes: usize) {
    assert_eq!(size, BUFFER_BYTES, "it was handed another tool's buffer");
    SEEN.lock().unwrap().buffers.push((buffer.expose_provenance(), used_bytes));
}

pub struct Profiler {
    standin: Library,
    handle: usize,
}

impl Profiler {
    pub fn new(path: &OsStr) -> Self {
        // SAFETY: the stand-in has no initialisers.
        Self { standin: unsafe { Library::new(path) }.unwrap(), handle: 0 }
    }

    pub fn start(&mut self) {
        if self.handle == 0 {
            let handle = &raw mut self.handle;
            assert_eq!(
                standin!(self, "cuptiSubscribe_v2", handle => *mut usize, on_call => Callback, 77 => usize, 0 => usize),
                0
            );
        }
        standin!(self, "cuptiEnableCallback", 1 => u32, self.handle => usize, domain::DRIVER => u32, WATCHED_CALL => u32);
        standin!(self, "cuptiActivityRegisterTimestampCallback", clock => Clock);
        standin!(self, "cuptiActivityRegisterCallbacks", lend => BufferWanted, take => BufferDone);
        KINDS.into_iter().for_each(|kind| assert_eq!(standin!(self, "cuptiActivityEnable", kind => u32), 0));
    }

    /// Prints what it has seen.
    pub fn stop(&mut self, finalizes: bool) {
        let mut thread_id_type = 0;
        standin!(self, "cuptiGetThreadIdType", &mut thread_id_type => *mut u32);
        standin!(self, "cuptiEnableCallback", 0 => u32, self.handle => usize, domain::DRIVER => u32, WATCHED_CALL => u32);
        KINDS.into_iter().for_each(|kind| _ = standin!(self, "cuptiActivityDisable", kind => u32));
        standin!(self, "cuptiActivityFlushAll", 1 => u32);
        if finalizes {
            standin!(self, "cuptiUnsubscribe", std::mem::take(&mut self.handle) => usize);
            standin!(self, "cuptiFinalize");
        }
        let Seen { buffers, callbacks, clock_readings } = std::mem::take(&mut *SEEN.lock().unwrap());
        let mut kinds = Vec::new();
        for (start, used_bytes) in buffers {
            let mut record = std::ptr::with_exposed_provenance_mut::<u8>(start);
            while record.addr() < start + used_bytes {
                // SAFETY: a record begins with its kind.
                kinds.push(u32::from_bytes(unsafe { std::slice::from_raw_parts(record, 4) }).unwrap());
                standin!(self, "cuptiActivityGetNextRecord", 0 => usize, 0 => usize, &mut record => *mut *mut u8);
            }
        }
        let [kernels, calls] = KINDS.map(|wanted| kinds.iter().filter(|&&kind| kind == wanted).count());
        let (others, has_own_clock) = (kinds.len() - kernels - calls, clock_readings > 0);
        println!(
            "{kernels} kernels, {calls} calls, {others} others, {callbacks} callbacks, {thread_id_type}, {has_own_clock}"
        );
    }
}
