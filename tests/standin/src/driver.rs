//! The driver's functions for replaying kernels on the [`device`](crate::device).
//!
//! The GPU has an identity only if `STANDIN_UUID` gives one, so that tests do not take turns with each other.
//! `STANDIN_ATTRIBUTE` is the number of an attribute of the device that is 1.

use std::ffi::{CStr, c_char};

use gpuscope_nvidia::graph::Handle;
use gpuscope_nvidia::replay::{L2_BYTES_ATTRIBUTE, LaunchConfig, POINTER_ATTRIBUTES, SM_COUNT_ATTRIBUTE};

use crate::INVALID_PARAMETER;
use crate::device::{CONTEXT, Cache, L2_BYTES, Launch, Memory, VARIABLE, device, pointer};
use crate::graph::HOLDS_DRIVER_LOCK;

const INVALID_HANDLE: u32 = 400;
const NOT_FOUND: u32 = 500;
const SM_COUNT: u32 = 4;
const REGISTERS: (u32, u32) = (4, 32);

exports! {
    fn cuInit(_: u32) {
        0
    }
    fn cuCtxSetCurrent(context: Handle) {
        if context == CONTEXT { 0 } else { INVALID_HANDLE }
    }
    fn cuCtxPushCurrent_v2(context: Handle) {
        cuCtxSetCurrent(context)
    }
    fn cuCtxPopCurrent_v2(context: *mut Handle) {
        *context = CONTEXT;
        0
    }
    fn cuCtxSynchronize() {
        assert!(!HOLDS_DRIVER_LOCK.get(), "the driver was called from a resource callback");
        while device().is_stalled {
            std::thread::park();
        }
        0
    }
    fn cuCtxGetDevice(device: *mut u32) {
        *device = 0;
        0
    }
    fn cuStreamGetCtx(_: Handle, context: *mut Handle) {
        *context = CONTEXT;
        0
    }
    fn cuDeviceGetAttribute(value: *mut u32, attribute: u32, _: u32) {
        *value = match attribute {
            L2_BYTES_ATTRIBUTE => L2_BYTES as u32,
            SM_COUNT_ATTRIBUTE => SM_COUNT,
            _ => std::env::var("STANDIN_ATTRIBUTE").is_ok_and(|named| named == attribute.to_string()).into(),
        };
        0
    }
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], _: u32) {
        std::env::var("STANDIN_UUID").map_or(INVALID_PARAMETER, |number| {
            *uuid = number.parse::<u128>().unwrap().to_be_bytes();
            0
        })
    }

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) {
        *address = device().allocate(bytes, Memory::Tool);
        0
    }
    fn cuMemFree_v2(address: u64) {
        assert!(device().free(address), "memory was freed twice");
        0
    }
    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, _: Handle) {
        let mut device = device();
        if device.find(to, bytes).and(device.find(from, bytes)).is_none() {
            return INVALID_PARAMETER;
        }
        pointer::<u8>(to).copy_from(pointer(from), bytes);
        device.cache = Cache::Stirred;
        0
    }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize) {
        device().find(from, bytes).map_or(INVALID_PARAMETER, |_| {
            to.copy_from(pointer(from), bytes);
            0
        })
    }
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, values: *const *mut u64, address: u64) {
        assert_eq!(std::slice::from_raw_parts(attributes, count as usize), POINTER_ATTRIBUTES);
        let known = device().find(address, 1).map_or([0; 6], |(region, memory)| {
            let context = CONTEXT as u64 + u64::from(memory == Memory::Foreign);
            let memory_type = if memory == Memory::Pinned { 1 } else { 2 };
            [context, memory_type, u64::from(memory == Memory::Managed), 0, region.address, region.bytes as u64]
        });
        known.into_iter().enumerate().for_each(|(place, value)| **values.add(place) = value);
        0
    }

    fn cuModuleLoadData(module: *mut Handle, _: *const u8) {
        *module = device().load_module();
        0
    }
    fn cuModuleUnload(module: Handle) {
        device().functions.retain(|_, function| function.module != module);
        cuMemFree_v2(module as u64)
    }
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
        *function = device().add_function(module, CStr::from_ptr(name));
        0
    }
    fn cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: Handle, name: *const c_char) {
        if CStr::from_ptr(name) != VARIABLE {
            return NOT_FOUND;
        }
        (*address, *bytes) = (module as u64, size_of::<u64>());
        0
    }
    fn cuKernelGetFunction(function: *mut Handle, kernel: Handle) {
        device().kernels.get(&kernel).map_or(INVALID_HANDLE, |&known| {
            *function = known;
            0
        })
    }
    // As in driver 580, these three do not take the kernel of a library.
    fn cuFuncGetModule(module: *mut Handle, function: Handle) {
        device().functions.get(&function).map_or(INVALID_HANDLE, |known| {
            *module = known.module;
            0
        })
    }
    fn cuFuncGetAttribute(value: *mut u32, attribute: u32, function: Handle) {
        *value = if attribute == REGISTERS.0 { REGISTERS.1 } else { 0 };
        cuFuncGetModule(&mut 0, function)
    }
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, bytes: *mut usize) {
        (*offset, *bytes) = (index * size_of::<u64>(), size_of::<u64>());
        if index < 2 { cuFuncGetModule(&mut 0, function) } else { INVALID_PARAMETER }
    }
    fn cuLaunchKernelEx(config: &LaunchConfig, function: Handle, arguments: usize, _: usize) {
        device().run(&Launch { function, shape: config.shape, arguments });
        0
    }
}
