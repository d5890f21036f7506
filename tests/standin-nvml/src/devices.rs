//! NVML's start, and the calls that give one answer. A key is a function's name without `nvmlDeviceGet` and its version,
//! then any arguments after slashes.

use std::ffi::c_char;

use crate::script::{NOT_SUPPORTED, Outcome, SYSTEM, USERS, Who, write_text};

const INVALID_ARGUMENT: u32 = 2;
const NOT_FOUND: u32 = 6;
const WRONG_VERSION: u32 = 25;
const UNSIGNED_LONG_LONG: u32 = 3;

fn key(function: &str) -> &str {
    function.trim_start_matches("nvmlDeviceGet").trim_end_matches("_v2")
}

/// Succeeds unless the script says otherwise.
pub fn allowed(who: Who, key: &str) -> Outcome<()> {
    who.text(key).map(drop).or_else(|status| if status == NOT_SUPPORTED { Ok(()) } else { Err(status) })
}

/// Each fills a number, or a struct of numbers of one type.
macro_rules! numbers {
    ($type:ty: $($name:ident)+) => {
        exports! { $(fn $name(who: Who, first: *mut $type) { who.fill(key(stringify!($name)), first)? })+ }
    };
}

macro_rules! numbers_by_kind {
    ($($name:ident)+) => {
        exports! { $(fn $name(who: Who, kind: u32, value: *mut u32) { who.fill(&format!("{}/{kind}", key(stringify!($name))), value)? })+ }
    };
}

macro_rules! pairs {
    ($($name:ident)+) => {
        exports! { $(fn $name(who: Who, one: *mut u32, other: *mut u32) { who.scatter(key(stringify!($name)), &[one, other])? })+ }
    };
}

macro_rules! texts {
    ($($name:ident)+) => {
        exports! { $(fn $name(who: Who, buffer: *mut c_char, room: u32) { write_text(&who.text(key(stringify!($name)))?, buffer, room) })+ }
    };
}

numbers! { u32:
    nvmlDeviceGetMinorNumber nvmlDeviceGetNumGpuCores nvmlDeviceGetComputeMode nvmlDeviceGetPersistenceMode
    nvmlDeviceGetAccountingMode nvmlDeviceGetDisplayActive nvmlDeviceGetDisplayMode nvmlDeviceGetPerformanceState
    nvmlDeviceGetPowerUsage nvmlDeviceGetEnforcedPowerLimit nvmlDeviceGetPowerManagementLimit
    nvmlDeviceGetPowerManagementDefaultLimit nvmlDeviceGetFanSpeed nvmlDeviceGetUtilizationRates
    nvmlDeviceGetCurrPcieLinkGeneration nvmlDeviceGetCurrPcieLinkWidth nvmlDeviceGetMaxPcieLinkGeneration
    nvmlDeviceGetMaxPcieLinkWidth nvmlDeviceGetGpuMaxPcieLinkGeneration nvmlDeviceGetPcieReplayCounter
    nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetGpuInstanceId nvmlDeviceGetComputeInstanceId nvmlDeviceGetAttributes_v2
}
numbers! { u64:
    nvmlDeviceGetTotalEnergyConsumption nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetSupportedClocksEventReasons
}
numbers_by_kind! {
    nvmlDeviceGetClockInfo nvmlDeviceGetMaxClockInfo nvmlDeviceGetApplicationsClock nvmlDeviceGetDefaultApplicationsClock
    nvmlDeviceGetTemperature nvmlDeviceGetPcieThroughput
}
pairs! {
    nvmlDeviceGetMigMode nvmlDeviceGetEccMode nvmlDeviceGetCudaComputeCapability nvmlDeviceGetPowerManagementLimitConstraints
    nvmlDeviceGetEncoderUtilization nvmlDeviceGetDecoderUtilization nvmlDeviceGetJpgUtilization nvmlDeviceGetOfaUtilization
}
texts! {
    nvmlDeviceGetName nvmlDeviceGetUUID nvmlDeviceGetSerial nvmlDeviceGetVbiosVersion nvmlDeviceGetInforomImageVersion
}

exports! {
    fn nvmlInit_v2() {
        allowed(SYSTEM, "Init")?;
        let mut users = USERS.lock().unwrap();
        *users = (users.0 + 1, if users.0 == 0 { SYSTEM.text("Epoch") } else { users.1.clone() });
    }
    fn nvmlShutdown() {
        USERS.lock().unwrap().0 -= 1;
    }
    fn nvmlSystemGetDriverVersion(buffer: *mut c_char, room: u32) {
        write_text(&SYSTEM.text("DriverVersion")?, buffer, room)
    }
    fn nvmlSystemGetCudaDriverVersion_v2(version: *mut u32) {
        SYSTEM.fill("CudaDriverVersion", version)?
    }
    fn nvmlDeviceGetCount_v2(count: *mut u32) {
        SYSTEM.fill("Count", count)?
    }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, who: *mut Who) {
        (index < SYSTEM.number("Count")?).then_some(()).ok_or(INVALID_ARGUMENT)?;
        allowed(Who::gpu(index), "Handle")?;
        *who = Who::gpu(index);
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(parent: Who, index: u32, who: *mut Who) {
        parent.instance(index).text("UUID").map_err(|_| NOT_FOUND)?;
        *who = parent.instance(index);
    }
    // `Pci` is the domain, the device, and the two ids. The bus is the GPU's index.
    fn nvmlDeviceGetPciInfo_v3(who: Who, info: *mut u32) {
        let (found, bus) = (who.numbers::<u32>("Pci")?, who.index() as u32);
        info.add(4).copy_from([found[0], bus, found[1], found[2], found[3]].as_ptr(), 5);
        write_text(&format!("{:08X}:{bus:02X}:{:02X}.0", found[0], found[1]), info.add(9).cast(), 32);
    }
    // `Memory` is total, reserved, free and used.
    fn nvmlDeviceGetMemoryInfo_v2(who: Who, info: *mut u64) {
        (*info.cast::<u32>() == 40 | 2 << 24).then_some(()).ok_or(WRONG_VERSION)?;
        who.fill("Memory", info.add(1))?
    }
    fn nvmlDeviceGetMemoryInfo(who: Who, info: *mut [u64; 3]) {
        let bytes = who.numbers::<u64>("Memory")?;
        *info = [bytes[0], bytes[2], bytes[1] + bytes[3]];
    }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(who: Who, mask: *mut u64) {
        who.fill("CurrentClocksEventReasons", mask)?
    }
    fn nvmlDeviceGetInforomVersion(who: Who, object: u32, buffer: *mut c_char, room: u32) {
        write_text(&who.text(&format!("InforomVersion/{object}"))?, buffer, room)
    }
    fn nvmlDeviceGetMarginTemperature(who: Who, margin: *mut i32) {
        (*margin == 8 | 1 << 24).then_some(()).ok_or(WRONG_VERSION)?;
        who.fill("MarginTemperature", margin.add(1))?
    }
    fn nvmlDeviceGetTotalEccErrors(who: Who, kind: u32, counter: u32, count: *mut u64) {
        who.fill(&format!("TotalEccErrors/{kind}/{counter}"), count)?
    }
    fn nvmlDeviceGetMemoryErrorCounter(who: Who, kind: u32, counter: u32, place: u32, count: *mut u64) {
        *count = who.numbers(&format!("MemoryErrorCounter/{place}"))?[(2 * counter + kind) as usize];
    }
    fn nvmlDeviceGetRemappedRows(who: Who, corrected: *mut u32, lost: *mut u32, pending: *mut u32, failed: *mut u32) {
        who.scatter("RemappedRows", &[corrected, lost, pending, failed])?
    }
    fn nvmlDeviceGetEncoderStats(who: Who, sessions: *mut u32, fps: *mut u32, latency: *mut u32) {
        who.scatter("EncoderStats", &[sessions, fps, latency])?
    }
    fn nvmlDeviceGetNvLinkState(who: Who, link: u32, is_up: *mut u32) {
        *is_up = (link < who.number("NvLinksUp")?).into();
    }
    // A second number is how much the value grows each second.
    fn nvmlDeviceGetFieldValues(who: Who, count: u32, fields: *mut [u32; 10]) {
        static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            match who.numbers::<u64>(&format!("Field/{}/{}", field[0], field[1].cast_signed())) {
                Ok(numbers) => {
                    let value = numbers[0] + (*numbers.get(1).unwrap_or(&0) as f64 * START.elapsed().as_secs_f64()) as u64;
                    field[6..].copy_from_slice(&[UNSIGNED_LONG_LONG, 0, value as u32, (value >> 32) as u32]);
                }
                Err(status) => field[7] = status,
            }
        }
    }
}
