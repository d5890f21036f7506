//! Why a GPU's clocks are below their peak.

/// NVML's mask. Bits that are not known here are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason {
    pub bit: u64,
    /// As in nvidia-smi's fields.
    pub key: &'static str,
    pub words: &'static str,
    /// For a verdict, if it takes speed from a program that did not ask for that.
    pub verdict: Option<&'static str>,
}

const fn reason(bit: u64, key: &'static str, words: &'static str, verdict: Option<&'static str>) -> Reason {
    Reason { bit, key, words, verdict }
}

impl Reason {
    pub const POWER_CAP: Self = reason(0x4, "sw_power_cap", "power cap", Some("power-throttled"));
    pub const HEAT: Self = reason(0x20, "sw_thermal_slowdown", "heat", Some("heat-throttled"));

    /// The gravest first.
    pub const ALL: [Self; 11] = [
        reason(0x40, "hw_thermal_slowdown", "overheating", Some("heat-throttled")),
        reason(0x80, "hw_power_brake_slowdown", "power brake", Some("power-braked")),
        reason(0x8, "hw_slowdown", "hardware slowdown", Some("hardware-throttled")),
        Self::HEAT,
        Self::POWER_CAP,
        reason(0x200, "board_limit", "board limit", None),
        reason(0x400, "reliability", "reliability", None),
        reason(0x10, "sync_boost", "sync boost", None),
        reason(0x2, "applications_clocks_setting", "clocks set", None),
        reason(0x100, "display_clocks_setting", "display clocks", None),
        reason(0x1, "gpu_idle", "idle", None),
    ];
}

impl Throttle {
    pub fn has(self, reason: Reason) -> bool {
        self.0 & reason.bit != 0
    }

    pub fn reasons(self) -> impl Iterator<Item = Reason> {
        Reason::ALL.into_iter().filter(move |&reason| self.has(reason))
    }

    pub fn verdict(self) -> Option<&'static str> {
        self.reasons().find_map(|reason| reason.verdict)
    }

    pub fn words(self) -> String {
        let unknown = Reason::ALL.iter().fold(self.0, |mask, reason| mask & !reason.bit);
        let mut all: Vec<String> = self.reasons().map(|reason| reason.words.to_owned()).collect();
        all.extend((unknown != 0).then(|| format!("reason {unknown:#x}")));
        if all.is_empty() { "none".to_owned() } else { all.join(", ") }
    }
}
