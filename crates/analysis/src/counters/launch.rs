//! Launch statistics, occupancy and clocks.

use gpuscope_model::events::Shape;
use gpuscope_model::resources::Device;

use super::values::{Values, ratio};
use crate::occupancy::{self, Limit};

/// Nsight Compute's count of the blocks that each resource allows. Of equal ones, the first is named.
const BLOCK_LIMITS: [(Limit, [&str; 2]); 4] = [
    (Limit::Registers, ["launch__occupancy_limit_registers", "Block Limit Registers"]),
    (Limit::BlockSlots, ["launch__occupancy_limit_blocks", "Block Limit SM"]),
    (Limit::BlockSize, ["launch__occupancy_limit_warps", "Block Limit Warps"]),
    (Limit::SharedMemory, ["launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"]),
];

#[derive(Clone, Copy, Default)]
pub struct Launch {
    /// A profile may have the counts below without these sizes.
    pub shape: Shape,
    pub blocks: Option<f64>,
    pub block_threads: Option<f64>,
    pub sm_count: Option<f64>,
    pub waves: Option<f64>,
    pub theoretical_pct: Option<f64>,
    pub limit: Option<Limit>,
    pub achieved_pct: Option<f64>,
    /// The share of the duration in which an average SM had work.
    pub sm_active_pct: Option<f64>,
    pub sm_hz: Option<f64>,
    pub dram_hz: Option<f64>,
}

impl Launch {
    pub(super) fn of(values: &Values, device: Option<&Device>) -> Self {
        let whole = |names: &[&str]| values.first(names).map(|value| value.round() as u32);
        let sizes = |what: &str| ["x", "y", "z"].map(|axis| whole(&[&format!("launch__{what}_dim_{axis}")]));
        let shape = Shape {
            grid: sizes("grid"),
            block: sizes("block"),
            registers: whole(&["launch__registers_per_thread", "Registers Per Thread"]),
            static_shared_bytes: whole(&[
                "launch__shared_mem_per_block_static",
                "Static Shared Memory Per Block",
            ]),
            dynamic_shared_bytes: whole(&[
                "launch__shared_mem_per_block_dynamic",
                "Dynamic Shared Memory Per Block",
            ]),
            sm_shared_bytes: whole(&["launch__shared_mem_config_size"]),
            ..Shape::default()
        };
        let product = |sizes| occupancy::product(sizes).map(|count| count as f64);
        let derived = device.and_then(|device| occupancy::theoretical(device, &shape));
        let reported_pct = values.first(&["sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"]);
        let reported_limit = reported_pct.and_then(|percent| {
            let allowed = BLOCK_LIMITS.iter().filter_map(|(limit, names)| Some((whole(names)?, *limit)));
            if percent >= 100.0 {
                Some(Limit::Nothing)
            } else {
                allowed.min_by_key(|known| known.0).map(|known| known.1)
            }
        });
        let active_cycles = values.first(&["sm__cycles_active.avg", "SM Active Cycles"]);
        Self {
            shape,
            blocks: values.first(&["launch__grid_size", "Grid Size"]).or(product(shape.grid)),
            block_threads: values.first(&["launch__block_size", "Block Size"]).or(product(shape.block)),
            sm_count: values.first(&["launch__sm_count", "# SMs"]).or_else(|| Some(device?.sm_count?.into())),
            waves: values
                .first(&["launch__waves_per_multiprocessor", "Waves Per SM"])
                .or_else(|| derived?.waves(&shape)),
            theoretical_pct: reported_pct.or(derived.map(|derived| derived.percent())),
            limit: reported_limit.or(derived.map(|derived| derived.limit)),
            achieved_pct: values
                .first(&["sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"]),
            sm_active_pct: ratio(active_cycles, values.sm_cycles()).map(|share| share * 100.0),
            sm_hz: values.sm_hz(),
            dram_hz: values.dram_hz(),
        }
    }

    /// A tenth of them or more. Libraries round their grids down to a power of two.
    pub fn has_idle_sms(&self) -> bool {
        self.blocks.zip(self.sm_count).is_some_and(|(blocks, sms)| blocks <= sms * 0.9)
    }

    /// `4096` or `32x32`.
    fn sizes(sizes: [Option<u32>; 3], count: Option<f64>) -> Option<String> {
        match sizes {
            [Some(x), Some(y), Some(1)] if y != 1 => Some(format!("{x}x{y}")),
            [Some(x), Some(y), Some(z)] if z != 1 => Some(format!("{x}x{y}x{z}")),
            _ => count.map(|count| format!("{count:.0}")),
        }
    }

    pub fn grid(&self) -> Option<String> {
        Self::sizes(self.shape.grid, self.blocks)
    }

    pub fn block(&self) -> Option<String> {
        Self::sizes(self.shape.block, self.block_threads)
    }
}
