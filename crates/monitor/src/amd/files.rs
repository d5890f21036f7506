//! Reads amdgpu's files. One may be absent, or be there and fail.

use std::path::PathBuf;
use std::{fs, io};

use crate::{Missing, Reading, Reason, Throttle};

/// Version 1.3 of `gpu_metrics`: its header, and where it has two of its fields.
const METRICS_1_3: [u8; 4] = [120, 0, 1, 3];
const HOTSPOT_CELSIUS_AT: usize = 6;
const THROTTLE_AT: usize = 112;
/// In the throttle status that is the same for all chips.
const POWER_AND_CURRENT_BITS: u64 = 0xffff_ffff;
const TEMPERATURE_BITS: u64 = 0xffff << 32;
/// RDNA 3 sets this bit however cool it is.
const HOTSPOT_BIT: u64 = 1 << 36;
const HOT_CELSIUS: u16 = 100;

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn bytes(&self, file: &str) -> Reading<Vec<u8>> {
        fs::read(self.0.join(file)).map_err(|error| match (error.kind(), error.raw_os_error()) {
            (io::ErrorKind::NotFound, _) | (_, Some(libc::EINVAL | libc::EOPNOTSUPP)) => {
                Missing::NotSupported
            }
            (io::ErrorKind::PermissionDenied, _) => Missing::NoPermission,
            _ => Missing::Unknown,
        })
    }

    pub fn text(&self, file: &str) -> Reading<String> {
        let bytes = self.bytes(file)?;
        let text = String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().to_owned();
        if text.is_empty() { Err(Missing::NotSupported) } else { Ok(text) }
    }

    pub fn number(&self, file: &str) -> Reading<u64> {
        self.text(file)?.parse().map_err(|_| Missing::Implausible)
    }
}

/// Of a line such as `1: 2660Mhz *`.
fn level_mhz(line: &str) -> Option<u32> {
    line.split_once(':')?.1.to_lowercase().split_once("mhz")?.0.trim().parse().ok()
}

pub fn current_level_mhz(levels: &str) -> Option<u32> {
    levels.lines().filter(|line| line.contains('*')).find_map(level_mhz)
}

pub fn top_level_mhz(levels: &str) -> Option<u32> {
    levels.lines().filter_map(level_mhz).max()
}

pub fn throttle(metrics: &[u8]) -> Reading<Throttle> {
    let field = metrics
        .get(THROTTLE_AT..)
        .and_then(<[u8]>::first_chunk)
        .filter(|_| metrics.starts_with(&METRICS_1_3));
    let mut status = field
        .map(|bytes| u64::from_le_bytes(*bytes))
        .filter(|&all| all != u64::MAX)
        .ok_or(Missing::NotSupported)?;
    if u16::from_le_bytes([metrics[HOTSPOT_CELSIUS_AT], metrics[HOTSPOT_CELSIUS_AT + 1]]) < HOT_CELSIUS {
        status &= !HOTSPOT_BIT;
    }
    let bit = |bits: u64, reason: Reason| if status & bits == 0 { 0 } else { reason.bit };
    Ok(Throttle(bit(POWER_AND_CURRENT_BITS, Reason::POWER_CAP) | bit(TEMPERATURE_BITS, Reason::HEAT)))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_hotspot_counts_only_when_it_is_hot() {
        let read = |status: u64, celsius: u8| {
            let mut table = [METRICS_1_3.as_slice(), &[0; THROTTLE_AT - 4], &status.to_le_bytes()].concat();
            table[HOTSPOT_CELSIUS_AT] = celsius;
            throttle(&table).map(Throttle::words)
        };
        assert_eq!(read(HOTSPOT_BIT | 1, 60).as_deref(), Ok("power cap"));
        assert_eq!(read(HOTSPOT_BIT, 108).as_deref(), Ok("heat"));
        assert_eq!(read(u64::MAX, 60), Err(Missing::NotSupported));
    }

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(256))]

        #[test]
        fn levels_read_back(clocks in vec(0..5000u32, 1..8), current in 0..9usize, junk in "[^*:]{0,20}") {
            let line = |(level, mhz)| format!("{level}: {mhz}Mhz {}\n", if level == current { "*" } else { "" });
            let text = clocks.iter().enumerate().map(line).collect::<String>() + &junk;
            prop_assert_eq!(current_level_mhz(&text), clocks.get(current).copied());
            prop_assert_eq!(top_level_mhz(&text), clocks.iter().max().copied());
        }

        #[test]
        fn a_short_table_gives_no_reasons(rest in vec(any::<u8>(), 0..116)) {
            prop_assert_eq!(throttle(&[&METRICS_1_3[..], &rest].concat()), Err(Missing::NotSupported));
        }
    }
}
