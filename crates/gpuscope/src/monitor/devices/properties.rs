//! A device's properties, much as NVIDIA's deviceQuery sample lists them.

use std::io::{self, Write};

use super::cuda::Device;
use crate::render::escape;
use crate::render::value::{Value, maybe, number, text};

pub struct Property {
    pub key: &'static str,
    label: &'static str,
    pub value: fn(&Device) -> Value<'static>,
}

fn attribute(device: &Device, name: &str) -> Option<u64> {
    device.attributes.get(name).and_then(|&value| value.try_into().ok())
}

fn count(device: &Device, name: &str) -> Value<'static> {
    maybe(attribute(device, name), |value| number(value as i64))
}

fn bytes(device: &Device, name: &str) -> Value<'static> {
    maybe(attribute(device, name), Value::Bytes)
}

fn mhz(device: &Device, name: &str) -> Value<'static> {
    maybe(attribute(device, name), |khz| number(khz as i64 / 1000))
}

fn flag(device: &Device, name: &str) -> Value<'static> {
    maybe(attribute(device, name), |value| Value::Flag(value != 0))
}

fn joined(device: &Device, stem: &str, endings: &[&str], separator: &str) -> Value<'static> {
    let each = endings.iter().map(|ending| Some(attribute(device, &format!("{stem}{ending}"))?.to_string()));
    maybe(each.collect::<Option<Vec<_>>>(), |all| text(all.join(separator)))
}

/// The memory transfers twice in each cycle.
fn bandwidth(device: &Device) -> Option<u64> {
    let (khz, bits) =
        (attribute(device, "MEMORY_CLOCK_RATE")?, attribute(device, "GLOBAL_MEMORY_BUS_WIDTH")?);
    Some((khz * bits).checked_mul(2 * 1000)? / 8).filter(|&rate| rate > 0)
}

fn peers(device: &Device) -> Value<'static> {
    let ordinals: Vec<String> = device.peers.iter().map(ToString::to_string).collect();
    text(if ordinals.is_empty() { "none".to_owned() } else { ordinals.join(",") })
}

const fn property(key: &'static str, label: &'static str, value: fn(&Device) -> Value<'static>) -> Property {
    Property { key, label, value }
}

#[rustfmt::skip]
pub const PROPERTIES: &[Property] = &[
    property("compute_capability", "Compute capability", |it| joined(it, "COMPUTE_CAPABILITY_", &["MAJOR", "MINOR"], ".")),
    property("sm_count", "SMs", |it| count(it, "MULTIPROCESSOR_COUNT")),
    property("clock_mhz", "Top clock, MHz", |it| mhz(it, "CLOCK_RATE")),
    property("memory_bytes", "Global memory", |it| Value::Bytes(it.memory_bytes)),
    property("memory_clock_mhz", "Memory clock, MHz", |it| mhz(it, "MEMORY_CLOCK_RATE")),
    property("memory_bus_bits", "Memory bus, bits", |it| count(it, "GLOBAL_MEMORY_BUS_WIDTH")),
    property("memory_bytes_per_s", "Peak bandwidth", |it| maybe(bandwidth(it), Value::BytesPerS)),
    property("l2_bytes", "L2 cache", |it| bytes(it, "L2_CACHE_SIZE")),
    property("constant_bytes", "Constant memory", |it| bytes(it, "TOTAL_CONSTANT_MEMORY")),
    property("shared_bytes_per_sm", "Shared memory per SM", |it| bytes(it, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")),
    property("shared_bytes_per_block", "Shared memory per block", |it| bytes(it, "MAX_SHARED_MEMORY_PER_BLOCK")),
    property("optin_shared_bytes_per_block", "  if opted in", |it| bytes(it, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")),
    property("registers_per_sm", "Registers per SM", |it| count(it, "MAX_REGISTERS_PER_MULTIPROCESSOR")),
    property("registers_per_block", "Registers per block", |it| count(it, "MAX_REGISTERS_PER_BLOCK")),
    property("warp_size", "Warp size", |it| count(it, "WARP_SIZE")),
    property("threads_per_sm", "Threads per SM", |it| count(it, "MAX_THREADS_PER_MULTIPROCESSOR")),
    property("threads_per_block", "Threads per block", |it| count(it, "MAX_THREADS_PER_BLOCK")),
    property("blocks_per_sm", "Blocks per SM", |it| count(it, "MAX_BLOCKS_PER_MULTIPROCESSOR")),
    property("max_block", "Largest block", |it| joined(it, "MAX_BLOCK_DIM_", &["X", "Y", "Z"], " x ")),
    property("max_grid", "Largest grid", |it| joined(it, "MAX_GRID_DIM_", &["X", "Y", "Z"], " x ")),
    property("max_texture_1d", "Largest 1D texture", |it| count(it, "MAXIMUM_TEXTURE1D_WIDTH")),
    property("max_texture_2d", "Largest 2D texture", |it| joined(it, "MAXIMUM_TEXTURE2D_", &["WIDTH", "HEIGHT"], " x ")),
    property("texture_alignment_bytes", "Texture alignment", |it| bytes(it, "TEXTURE_ALIGNMENT")),
    property("max_pitch_bytes", "Largest pitch", |it| bytes(it, "MAX_PITCH")),
    property("copy_engines", "Copy engines", |it| count(it, "ASYNC_ENGINE_COUNT")),
    property("concurrent_kernels", "Concurrent kernels", |it| flag(it, "CONCURRENT_KERNELS")),
    property("cooperative_launch", "Cooperative launch", |it| flag(it, "COOPERATIVE_LAUNCH")),
    property("preemption", "Compute preemption", |it| flag(it, "COMPUTE_PREEMPTION_SUPPORTED")),
    property("kernel_time_limit", "Time limit on kernels", |it| flag(it, "KERNEL_EXEC_TIMEOUT")),
    property("ecc", "ECC", |it| flag(it, "ECC_ENABLED")),
    property("integrated", "Shares the host's memory", |it| flag(it, "INTEGRATED")),
    property("maps_host_memory", "Maps pinned memory", |it| flag(it, "CAN_MAP_HOST_MEMORY")),
    property("unified_addressing", "Unified addressing", |it| flag(it, "UNIFIED_ADDRESSING")),
    property("managed_memory", "Managed memory", |it| flag(it, "MANAGED_MEMORY")),
    property("pageable_access", "Reaches pageable memory", |it| flag(it, "PAGEABLE_MEMORY_ACCESS")),
    property("peers", "", peers),
];

/// In two columns, and once for devices that are alike.
pub fn write(devices: &[Device], out: &mut dyn Write) -> io::Result<()> {
    let mut kinds: Vec<(Vec<String>, &str, Vec<String>)> = Vec::new();
    for (ordinal, device) in devices.iter().enumerate() {
        let shown = PROPERTIES.iter().filter(|property| !property.label.is_empty());
        let cells: Vec<String> =
            shown.map(|one| format!("{:26}{}", one.label, (one.value)(device).for_people())).collect();
        match kinds.iter_mut().find(|kind| kind.1 == device.name && kind.2 == cells) {
            Some(kind) => kind.0.push(ordinal.to_string()),
            None => kinds.push((vec![ordinal.to_string()], &device.name, cells)),
        }
    }
    for (ordinals, name, cells) in kinds {
        writeln!(out, "\nCUDA {}: {}", ordinals.join(", "), escape::for_terminal(name))?;
        let (left, right) = cells.split_at(cells.len().div_ceil(2));
        for (row, cell) in left.iter().enumerate() {
            writeln!(
                out,
                "{}",
                format!("  {cell:40}{}", right.get(row).map_or("", String::as_str)).trim_end()
            )?;
        }
    }
    if devices.len() > 1 {
        writeln!(out, "\nPeer access")?;
        for (ordinal, device) in devices.iter().enumerate() {
            writeln!(out, "  CUDA {ordinal} reaches {}", peers(device).for_people())?;
        }
    }
    Ok(())
}
