//! The values that have several numbers.

use crate::Reading;

#[derive(Clone, Debug, PartialEq)]
pub struct Pci {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
    /// The vendor is in the lower half, in both.
    pub device_id: u32,
    pub subsystem_id: u32,
}

impl Pci {
    /// As `00000000:3B:00.0`.
    pub fn bus_id(&self) -> String {
        format!("{:08X}:{:02X}:{:02X}.{:X}", self.domain, self.bus, self.device, self.function)
    }

    pub fn address(&self) -> [u32; 4] {
        [self.domain, self.bus, self.device, self.function]
    }

    /// Reads `[DOMAIN:]BUS:DEVICE.FUNCTION`.
    pub fn parse_address(text: &str) -> Option<[u32; 4]> {
        let (slot, function) = text.split_once('.')?;
        let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
        match slot.split(':').map(hex).collect::<Option<Vec<_>>>()?[..] {
            [domain, bus, device] => Some([domain, bus, device, hex(function)?]),
            [bus, device] => Some([0, bus, device, hex(function)?]),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inforom {
    pub image: Reading<String>,
    pub oem: Reading<String>,
    pub ecc: Reading<String>,
    pub power: Reading<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub sm_mhz: Reading<u32>,
    pub graphics_mhz: Reading<u32>,
    pub memory_mhz: Reading<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct PowerRange {
    pub min_mw: Reading<u32>,
    pub default_mw: Reading<u32>,
    pub max_mw: Reading<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub generation: Reading<u32>,
    pub lanes: Reading<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ComputeMode {
    Default,
    ExclusiveThread,
    Prohibited,
    ExclusiveProcess,
}

impl ComputeMode {
    /// NVML and CUDA number them alike.
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Default, Self::ExclusiveThread, Self::Prohibited, Self::ExclusiveProcess]
            .get(number as usize)
            .copied()
    }

    /// As nvidia-smi spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "Default",
            Self::ExclusiveThread => "Exclusive_Thread",
            Self::Prohibited => "Prohibited",
            Self::ExclusiveProcess => "Exclusive_Process",
        }
    }

    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::ExclusiveThread | Self::ExclusiveProcess)
    }
}

/// A mode that changes at the next reset.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub is_on: bool,
    pub will_be_on: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct EccErrors {
    pub corrected: u64,
    pub uncorrected: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct EccByPlace {
    pub dram: Reading<EccErrors>,
    pub sram: Reading<EccErrors>,
}

#[derive(Clone, Copy, Debug)]
pub struct RemappedRows {
    pub correctable: u32,
    pub uncorrectable: u32,
    pub is_pending: bool,
    pub has_failed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RetiredPages {
    pub single_bit: u64,
    pub double_bit: u64,
    pub is_pending: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub total_bytes: u64,
    /// Without what the driver reserves, if the driver tells that apart.
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub reserved_bytes: Reading<u64>,
}

impl Memory {
    pub fn used_pct(self) -> f64 {
        100.0 * self.used_bytes as f64 / self.total_bytes.max(1) as f64
    }
}

/// The share of time in which anything at all ran.
#[derive(Clone, Copy, Debug)]
pub struct Busy {
    pub gpu_pct: u32,
    pub memory_pct: Reading<u32>,
}

/// Means over all SMs and over the time since the previous reading, as shares of the peak.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// Time busy, over the same span as the rest.
    pub busy_pct: Reading<f64>,
    pub sm_pct: Reading<f64>,
    pub occupancy_pct: Reading<f64>,
    pub tensor_pct: Reading<f64>,
    pub fp16_pct: Reading<f64>,
    pub fp32_pct: Reading<f64>,
    pub fp64_pct: Reading<f64>,
    pub integer_pct: Reading<f64>,
    pub dram_pct: Reading<f64>,
    pub(crate) pcie: Reading<Traffic>,
    pub(crate) nvlink: Reading<Traffic>,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub sent_bytes_per_s: u64,
    pub received_bytes_per_s: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct EncoderSessions {
    pub count: u32,
    pub mean_fps: u32,
    pub mean_latency_us: u32,
}

/// A MIG device: a compute instance inside a GPU instance.
#[derive(Clone, Debug)]
pub struct Instance {
    pub index: u32,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    pub uuid: Reading<String>,
    /// Such as `3g.40gb`.
    pub profile: Reading<String>,
    pub sm_count: Reading<u32>,
    /// These two are of the whole GPU instance.
    pub memory: Reading<Memory>,
    pub activity: Reading<Activity>,
}
