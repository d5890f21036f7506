//! libcuda's device list. `sys FastestFirst` gives its order, where that is not the bus's.

use std::env;
use std::ffi::c_char;

use crate::devices::allowed;
use crate::script::{Outcome, SYSTEM, Who, write_text};

const INVALID_VALUE: u32 = 1;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;

fn visible() -> Outcome<Vec<Who>> {
    let by_bus: Vec<u32> = (0..SYSTEM.number("Count")?).collect();
    let order = match env::var("CUDA_DEVICE_ORDER").as_deref() {
        Ok("PCI_BUS_ID") => by_bus,
        _ => SYSTEM.numbers("FastestFirst").unwrap_or(by_bus),
    };
    let gpus: Vec<Who> = order.into_iter().map(Who::gpu).filter(|gpu| gpu.text("UUID").is_ok()).collect();
    let instances =
        |gpu: Who| (0..7).map(move |index| gpu.instance(index)).filter(|one| one.text("UUID").is_ok());
    let usable = |gpu: Who| instances(gpu).next().unwrap_or(gpu);
    let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") else {
        return Ok(gpus.into_iter().map(usable).collect());
    };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(ordinal) => gpus.get(ordinal).copied().map(usable),
        Err(_) => (gpus.iter().flat_map(|&gpu| instances(gpu).chain([gpu])))
            .find(|who| entry.len() > 4 && who.text("UUID").is_ok_and(|uuid| uuid.starts_with(entry))),
    };
    let chosen: Vec<Who> = list.split(',').map_while(find).collect();
    if (1..chosen.len()).any(|place| chosen[..place].contains(&chosen[place])) {
        Err(INVALID_DEVICE)
    } else {
        Ok(chosen)
    }
}

fn device(ordinal: u32) -> Outcome<Who> {
    visible()?.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
}

exports! {
    fn cuInit(_: u32) {
        allowed(SYSTEM, "cuInit")?;
        visible()?.first().ok_or(NO_DEVICE)?
    }
    fn cuDeviceGetCount(count: *mut u32) {
        *count = visible()?.len() as u32;
    }
    fn cuDeviceGet(handle: *mut u32, ordinal: u32) {
        *handle = device(ordinal).map(|_| ordinal)?;
    }
    fn cuDeviceGetName(buffer: *mut c_char, room: u32, ordinal: u32) {
        write_text(&device(ordinal)?.text("Name")?, buffer, room)
    }
    fn cuDeviceGetUuid_v2(bytes: *mut [u8; 16], ordinal: u32) {
        *bytes = u128::from_str_radix(&device(ordinal)?.text("UUID")?[4..].replace('-', ""), 16).unwrap().to_be_bytes();
    }
    fn cuDeviceTotalMem_v2(bytes: *mut u64, ordinal: u32) {
        *bytes = device(ordinal)?.numbers::<u64>("Memory").map(|all| all[0] - all[1])?;
    }
    // `CudaAttributes` is pairs of an attribute and its value.
    fn cuDeviceGetAttribute(value: *mut i32, attribute: i32, ordinal: u32) {
        let numbers = device(ordinal)?.numbers::<i32>("CudaAttributes")?;
        *value = numbers.chunks(2).find(|pair| pair[0] == attribute).ok_or(INVALID_VALUE)?[1];
    }
    fn cuDeviceCanAccessPeer(can: *mut u32, ordinal: u32, peer: u32) {
        *can = [device(ordinal)?, device(peer)?].iter().all(|who| who.number("NvLinksUp").is_ok_and(|up: u32| up > 0)).into();
    }
    fn cuDevicePrimaryCtxRetain(context: *mut Who, ordinal: u32) {
        allowed(device(ordinal)?, "Context")?;
        *context = device(ordinal)?;
    }
    fn cuDevicePrimaryCtxRelease_v2(ordinal: u32) {
        device(ordinal)?
    }
}
