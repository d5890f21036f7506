//! Which of NVML's calls gives each part.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, InfoRom, MemoryError, MemoryLocation, PcieUtilCounter, TemperatureSensor,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::Utilization;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id;

use super::events::{Listener, SharedLog};
use super::{calls, gpm, mig, processes, reading};
use crate::process::{Directory, Process};
use crate::reading::{MAX_CELSIUS, MAX_FAN_PCT, MAX_MHZ, MAX_MILLIWATTS, at_most};
use crate::values::*;
use crate::worker::Source;
use crate::{Gpu, Missing, Part, Reading, Throttle, host};

/// Chips that have no memory of their own, though some drivers give the host's as theirs.
const INTEGRATED_CHIPS: [&str; 6] = ["GB10", "Thor", "Orin", "Xavier", "Tegra", "(nvgpu)"];
/// In NVML's order and nvidia-smi's words.
const RECOVERY_ACTIONS: [&str; 8] = [
    "None",
    "Reset",
    "Reboot",
    "Drain P2P",
    "Drain and Reset",
    "Recover IMEX Domain",
    "Bus Reset",
    "System Reboot",
];
const LOWEST_PERFORMANCE_STATE: u32 = 15;

fn bounded(limit: u32, result: Result<u32, NvmlError>) -> Reading<u32> {
    at_most(limit, result?)
}

fn clocks(read: impl Fn(Clock) -> Result<u32, NvmlError>) -> Reading<Clocks> {
    let [sm_mhz, graphics_mhz, memory_mhz] =
        [Clock::SM, Clock::Graphics, Clock::Memory].map(|clock| bounded(MAX_MHZ, read(clock)));
    sm_mhz.or(graphics_mhz).or(memory_mhz).map(|_| Clocks { sm_mhz, graphics_mhz, memory_mhz })
}

fn link(generation: Result<u32, NvmlError>, lanes: Result<u32, NvmlError>) -> Reading<Link> {
    let (generation, lanes) = (bounded(16, generation), bounded(32, lanes));
    generation.or(lanes).map(|_| Link { generation, lanes })
}

fn pci(device: &Device) -> Reading<Pci> {
    let found = device.pci_info()?;
    Ok(Pci {
        domain: found.domain,
        bus: found.bus,
        device: found.device,
        function: Pci::parse_address(&found.bus_id).map_or(0, |address| address[3]),
        device_id: found.pci_device_id,
        subsystem_id: found.pci_sub_system_id.unwrap_or_default(),
    })
}

/// NVML counts the FP32 cores of a whole GPU, and not its SMs.
fn sm_count(device: &Device, compute_capability: (u32, u32)) -> Reading<u32> {
    let cores_per_sm = match compute_capability {
        (3, _) => 192,
        (6, 0) | (7, _) | (8, 0) => 64,
        (5..=12, _) => 128,
        _ => return Err(Missing::NotSupported),
    };
    let cores = device.num_cores()?;
    if cores > 0 && cores % cores_per_sm == 0 { Ok(cores / cores_per_sm) } else { Err(Missing::Implausible) }
}

fn ecc_errors(device: &Device, counter: EccCounter) -> Reading<EccErrors> {
    Ok(EccErrors {
        corrected: device.total_ecc_errors(MemoryError::Corrected, counter)?,
        uncorrected: device.total_ecc_errors(MemoryError::Uncorrected, counter)?,
    })
}

fn ecc_by_place(device: &Device, counter: EccCounter) -> EccByPlace {
    let errors = |place| {
        Ok(EccErrors {
            corrected: device.memory_error_counter(MemoryError::Corrected, counter, place)?,
            uncorrected: device.memory_error_counter(MemoryError::Uncorrected, counter, place)?,
        })
    };
    EccByPlace { dram: errors(MemoryLocation::Device), sram: errors(MemoryLocation::SRAM) }
}

/// Those that are up.
fn nvlink_count(device: &Device) -> Reading<u32> {
    let present =
        Some(calls::field(device, field_id::NVML_FI_DEV_NVLINK_LINK_COUNT)?).filter(|&count| count > 0);
    let links = 0..at_most(64, present.ok_or(Missing::NotSupported)?)?;
    Ok(links.filter(|&link| device.link_wrapper_for(link).is_active().unwrap_or(false)).count() as u32)
}

fn busy(device: &Device, gpu: &Gpu) -> Reading<Busy> {
    let is_mig_on = || match gpu.mig_mode {
        Err(Missing::NotAsked) => device.mig_mode().is_ok_and(|mode| mode.current != 0),
        _ => gpu.is_mig_on(),
    };
    match device.utilization_rates() {
        // Some drivers give zeros instead of an error.
        Ok(Utilization { gpu: 0, .. }) | Err(NvmlError::NotSupported | NvmlError::NoPermission)
            if is_mig_on() =>
        {
            Err(Missing::UnderMig)
        }
        outcome => {
            let rates = outcome?;
            Ok(Busy { gpu_pct: at_most(100, rates.gpu)?, memory_pct: at_most(100, rates.memory) })
        }
    }
}

/// By name, since a vGPU or a GPU under WSL can lack a figure for its memory too.
fn is_integrated(gpu: &Gpu) -> bool {
    let is_named = |name: &String| name.split_whitespace().any(|word| INTEGRATED_CHIPS.contains(&word));
    gpu.name.as_ref().is_ok_and(is_named)
}

/// The host's own use is not the GPU's.
fn unified_memory(device: &Device, gpu: &Gpu) -> Reading<Memory> {
    let host = is_integrated(gpu).then(host::memory).flatten().ok_or(Missing::NotSupported)?;
    let used_bytes = Process::total_memory_bytes(&processes::list(device, true)?);
    Ok(Memory { used_bytes, reserved_bytes: Err(Missing::Unified), ..host })
}

/// Without GPM, each direction takes a sample of 20 ms.
fn pcie_traffic(device: &Device, gpu: &Gpu) -> Reading<Traffic> {
    match gpu.activity.and_then(|activity| activity.pcie) {
        _ if is_integrated(gpu) => Err(Missing::Unified),
        known @ (Ok(_) | Err(Missing::NotYet)) => known,
        Err(_) => {
            let bytes_per_s =
                |counter| reading(device.pcie_throughput(counter)).map(|kib| u64::from(kib) << 10);
            Ok(Traffic {
                sent_bytes_per_s: bytes_per_s(PcieUtilCounter::Send)?,
                received_bytes_per_s: bytes_per_s(PcieUtilCounter::Receive)?,
            })
        }
    }
}

/// What is kept from one reading to the next.
#[derive(Default)]
struct Meters<'nvml> {
    has_gpm: Option<bool>,
    whole: gpm::Meter<'nvml>,
    instances: mig::Meters<'nvml>,
    nvlink_kib: Option<([u64; 2], Instant)>,
    directory: Directory,
    processes_measured_at: Option<SystemTime>,
}

impl<'nvml> Meters<'nvml> {
    fn gpm(&mut self, device: &Device) -> Reading<()> {
        let has_gpm = match self.has_gpm.map_or_else(|| reading(device.gpm_support()), Ok) {
            Err(reason) if reason.is_by_design() => false,
            outcome => outcome?,
        };
        if *self.has_gpm.insert(has_gpm) { Ok(()) } else { Err(Missing::NeedsGpm) }
    }

    fn activity(&mut self, device: &Device<'nvml>, gpu: &Gpu) -> Reading<Activity> {
        self.gpm(device)?;
        if gpu.is_mig_on() { Err(Missing::UnderMig) } else { self.whole.read(|| device.gpm_sample()) }
    }

    fn instances(&mut self, device: &Device<'nvml>, gpu: &Gpu) -> Reading<Vec<Instance>> {
        if !gpu.mig_mode?.is_on {
            return Ok(Vec::new());
        }
        let is_wanted = gpu.missing(Part::Activity) != Some(Missing::NotAsked);
        let gpm = if is_wanted { self.gpm(device) } else { Err(Missing::NotAsked) };
        self.instances.instances(device, gpm)
    }

    fn nvlink_traffic(&mut self, device: &Device, gpu: &Gpu) -> Reading<Traffic> {
        Some(gpu.nvlink_count?).filter(|&count| count > 0).ok_or(Missing::NotSupported)?;
        if let known @ (Ok(_) | Err(Missing::NotYet)) = gpu.activity.and_then(|activity| activity.nvlink) {
            return known;
        }
        let new = calls::nvlink_kib(device)?;
        let (old, then) = self.nvlink_kib.replace((new, Instant::now())).ok_or(Missing::NotYet)?;
        let bytes_per_s = |way: usize| {
            let kib = new[way].checked_sub(old[way]).ok_or(Missing::NotYet)?;
            Ok::<_, Missing>((kib as f64 * 1024.0 / then.elapsed().as_secs_f64()) as u64)
        };
        Ok(Traffic { sent_bytes_per_s: bytes_per_s(0)?, received_bytes_per_s: bytes_per_s(1)? })
    }

    fn detailed_processes(&mut self, device: &Device, gpu: &Gpu) -> Reading<Vec<Process>> {
        let mut all = gpu.processes.clone()?;
        if gpu.missing(Part::Busy) != Some(Missing::NotAsked) {
            processes::measure(device, gpu, &mut all, self.processes_measured_at.replace(SystemTime::now()));
        }
        self.directory.name_all(&mut all);
        Ok(all)
    }
}

pub struct Reader<'nvml> {
    nvml: &'nvml Arc<Nvml>,
    index: u32,
    device: Reading<Device<'nvml>>,
    meters: Meters<'nvml>,
    xids: Option<SharedLog>,
    listener: Option<Listener>,
    lists_graphics: bool,
}

impl<'nvml> Reader<'nvml> {
    pub fn new(nvml: &'nvml Arc<Nvml>, index: u32, xids: Option<SharedLog>, lists_graphics: bool) -> Self {
        Self {
            nvml,
            index,
            device: Err(Missing::NotAsked),
            meters: Meters::default(),
            xids,
            listener: None,
            lists_graphics,
        }
    }
}

impl Source for Reader<'_> {
    fn open(&mut self) -> Reading<()> {
        self.device = reading(self.nvml.device_by_index(self.index));
        match self.device {
            // NVML counted this GPU.
            Err(Missing::NotSupported) => return Err(Missing::Lost),
            Err(reason) => return Err(reason),
            Ok(_) => {}
        }
        if let Some(log) =
            self.xids.as_ref().filter(|_| self.listener.as_ref().is_none_or(Listener::may_recover))
        {
            self.listener = Some(Listener::start(self.nvml.clone(), self.index, log.clone()));
        }
        Ok(())
    }

    fn is_alive(&mut self) -> bool {
        let answers = |reason: Option<Missing>| reason.is_none_or(Missing::is_by_design);
        self.device.as_ref().is_ok_and(|device| {
            calls::performance_state(device).is_ok() || answers(calls::memory(device).err())
        })
    }

    fn read(&mut self, part: Part, gpu: &mut Gpu) {
        let (Ok(device), meters) = (&self.device, &mut self.meters) else { return };
        let clock = |clock| bounded(MAX_MHZ, device.clock_info(clock));
        let power_field = |id| calls::field(device, id).and_then(|mw| at_most(MAX_MILLIWATTS, mw));
        let flag_field = |id| calls::field(device, id).map(|flag| flag != 0);
        match part {
            Part::Name => gpu.name = reading(device.name()),
            Part::Uuid => gpu.uuid = reading(device.uuid()),
            Part::Pci => gpu.pci = pci(device),
            Part::Serial => gpu.serial = reading(device.serial()),
            Part::DeviceFile => {
                gpu.device_file = reading(device.minor_number()).map(|minor| format!("nvidia{minor}"))
            }
            Part::DriverVersion => gpu.driver_version = reading(self.nvml.sys_driver_version()),
            Part::Vbios => gpu.vbios = reading(device.vbios_version()),
            Part::Inforom => {
                let [oem, ecc, power] = [InfoRom::OEM, InfoRom::ECC, InfoRom::Power]
                    .map(|object| reading(device.info_rom_version(object)));
                gpu.inforom =
                    Ok(Inforom { image: reading(device.info_rom_image_version()), oem, ecc, power });
            }
            Part::ComputeCapability => {
                gpu.compute_capability = reading(device.cuda_compute_capability())
                    .map(|found| (found.major as u32, found.minor as u32));
            }
            Part::SmCount => {
                gpu.sm_count = gpu.compute_capability.and_then(|version| sm_count(device, version))
            }
            Part::MaxClocks => gpu.max_clocks = clocks(|clock| device.max_clock_info(clock)),
            Part::DefaultApplicationClocks => {
                gpu.default_application_clocks = clocks(|clock| device.default_applications_clock(clock));
            }
            Part::PowerRange => {
                let limits = reading(device.power_management_limit_constraints());
                gpu.power_range = Ok(PowerRange {
                    min_mw: limits.clone().map(|limits| limits.min_limit),
                    default_mw: reading(device.power_management_limit_default()),
                    max_mw: limits.map(|limits| limits.max_limit),
                });
            }
            Part::MaxLink => gpu.max_link = link(device.max_pcie_link_gen(), device.max_pcie_link_width()),
            Part::GpuMaxLinkGeneration => {
                gpu.gpu_max_link_generation = calls::gpu_max_link_generation(device)
            }
            Part::HostMaxLinkGeneration => {
                gpu.host_max_link_generation = host::root_port_generation(&gpu.pci)
            }
            Part::SupportedThrottle => {
                let newer = calls::supported_event_reasons(device);
                gpu.supported_throttle =
                    calls::or_older(newer, || calls::supported_throttle_reasons(device)).map(Throttle);
            }
            Part::ComputeMode => {
                gpu.compute_mode = calls::compute_mode(device)
                    .and_then(|mode| ComputeMode::from_number(mode).ok_or(Missing::Implausible));
            }
            Part::MigMode => {
                gpu.mig_mode = reading(device.mig_mode())
                    .map(|mode| Switch { is_on: mode.current != 0, will_be_on: mode.pending != 0 });
            }
            Part::EccMode => {
                gpu.ecc_mode = reading(device.is_ecc_enabled())
                    .map(|mode| Switch { is_on: mode.currently_enabled, will_be_on: mode.pending_enabled });
            }
            Part::Persistence => gpu.is_persistent = reading(device.is_in_persistent_mode()),
            Part::Accounting => gpu.is_accounting = reading(device.is_accounting_enabled()),
            Part::DisplayActive => gpu.is_display_active = reading(device.is_display_active()),
            Part::DisplayAttached => gpu.is_display_attached = reading(device.is_display_connected()),
            Part::ApplicationClocks => {
                gpu.application_clocks = clocks(|clock| device.applications_clock(clock))
            }
            Part::PowerLimit => gpu.power_limit_mw = bounded(MAX_MILLIWATTS, device.enforced_power_limit()),
            Part::RequestedPowerLimit => {
                gpu.requested_power_limit_mw = bounded(MAX_MILLIWATTS, device.power_management_limit());
            }
            Part::Link => gpu.link = link(device.current_pcie_link_gen(), device.current_pcie_link_width()),
            Part::NvlinkCount => gpu.nvlink_count = nvlink_count(device),
            Part::PcieReplays => gpu.pcie_replays = reading(device.pcie_replay_counter()).map(u64::from),
            Part::EccErrors => gpu.ecc_errors = ecc_errors(device, EccCounter::Volatile),
            Part::LifetimeEccErrors => gpu.lifetime_ecc_errors = ecc_errors(device, EccCounter::Aggregate),
            Part::EccByPlace => gpu.ecc_by_place = Ok(ecc_by_place(device, EccCounter::Volatile)),
            Part::LifetimeEccByPlace => {
                gpu.lifetime_ecc_by_place = Ok(ecc_by_place(device, EccCounter::Aggregate))
            }
            Part::RemappedRows => gpu.remapped_rows = calls::remapped_rows(device),
            Part::RetiredPages => gpu.retired_pages = calls::retired_pages(device),
            Part::RecoveryAction => {
                gpu.recovery_action = calls::field(device, field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
                    .and_then(|number| {
                        RECOVERY_ACTIONS.get(number as usize).copied().ok_or(Missing::Implausible)
                    });
            }
            Part::NeedsReset => gpu.needs_reset = flag_field(field_id::NVML_FI_DEV_RESET_STATUS),
            Part::NeedsDrain => gpu.needs_drain = flag_field(field_id::NVML_FI_DEV_DRAIN_AND_RESET_STATUS),
            Part::Memory => gpu.memory = calls::memory(device),
            Part::Busy => gpu.busy = busy(device, gpu),
            Part::Processes if gpu.is_mig_on() => {
                gpu.processes = mig::all_processes(device, self.lists_graphics)
            }
            Part::Processes => gpu.processes = processes::list(device, self.lists_graphics),
            Part::ProcessDetails => gpu.detailed_processes = meters.detailed_processes(device, gpu),
            Part::UnifiedMemory => gpu.unified_memory = unified_memory(device, gpu),
            Part::Activity => gpu.activity = meters.activity(device, gpu),
            Part::Instances => gpu.instances = meters.instances(device, gpu),
            Part::PcieTraffic => gpu.pcie_traffic = pcie_traffic(device, gpu),
            Part::NvlinkTraffic => gpu.nvlink_traffic = meters.nvlink_traffic(device, gpu),
            Part::Power => gpu.power_mw = bounded(MAX_MILLIWATTS, device.power_usage()),
            Part::AveragePower => gpu.average_power_mw = power_field(field_id::NVML_FI_DEV_POWER_AVERAGE),
            Part::InstantPower => gpu.instant_power_mw = power_field(field_id::NVML_FI_DEV_POWER_INSTANT),
            Part::Energy => gpu.energy_mj = reading(device.total_energy_consumption()),
            Part::SmClock => gpu.sm_clock_mhz = clock(Clock::SM),
            Part::GraphicsClock => gpu.graphics_clock_mhz = clock(Clock::Graphics),
            Part::MemoryClock => gpu.memory_clock_mhz = clock(Clock::Memory),
            Part::VideoClock => gpu.video_clock_mhz = clock(Clock::Video),
            Part::PerformanceState => {
                gpu.performance_state = calls::performance_state(device)
                    .and_then(|state| at_most(LOWEST_PERFORMANCE_STATE, state));
            }
            Part::Throttle => {
                gpu.throttle =
                    calls::or_older(calls::event_reasons(device), || calls::throttle_reasons(device))
                        .map(Throttle);
            }
            Part::Temperature => {
                gpu.temperature_c = bounded(MAX_CELSIUS, device.temperature(TemperatureSensor::Gpu))
            }
            Part::MemoryTemperature => {
                // A GPU without the sensor gives 0.
                gpu.memory_temperature_c =
                    calls::field(device, field_id::NVML_FI_DEV_MEMORY_TEMP).and_then(|celsius| {
                        if celsius == 0 { Err(Missing::NotSupported) } else { at_most(MAX_CELSIUS, celsius) }
                    });
            }
            Part::TemperatureMargin => gpu.temperature_margin_c = calls::temperature_margin_c(device),
            Part::Fan => gpu.fan_pct = calls::fan_pct(device).and_then(|pct| at_most(MAX_FAN_PCT, pct)),
            Part::FanRpm => gpu.fan_rpm = Err(Missing::NotSupported),
            Part::Encoder => {
                gpu.encoder_pct = bounded(100, device.encoder_utilization().map(|found| found.utilization))
            }
            Part::Decoder => {
                gpu.decoder_pct = bounded(100, device.decoder_utilization().map(|found| found.utilization))
            }
            Part::Jpeg => gpu.jpeg_pct = calls::jpeg_pct(device),
            Part::OpticalFlow => gpu.optical_flow_pct = calls::optical_flow_pct(device),
            Part::EncoderSessions => {
                gpu.encoder_sessions = reading(device.encoder_stats()).map(|found| EncoderSessions {
                    count: found.session_count,
                    mean_fps: found.average_fps,
                    mean_latency_us: found.average_latency,
                });
            }
        }
    }
}
