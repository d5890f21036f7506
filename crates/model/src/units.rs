//! Quantities as people read and type them.

const TIME_UNITS: [(&str, i64); 7] = [
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("min", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Reads `1.5s`, `250ms` or `2m` as nanoseconds, exactly. A bare number is seconds.
pub fn parse_duration_ns(text: &str) -> Result<i64, String> {
    let parse = || {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { "s" } else { unit };
        let unit_ns = TIME_UNITS.iter().find(|known| known.0 == unit)?.1;
        let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        i64::try_from(digits.checked_mul(unit_ns as u128)? / scale).ok()
    };
    parse().ok_or_else(|| "expected a time such as 250ms, 1.5s or 2m (units: ns, us, ms, s, m, h)".to_owned())
}

/// Three significant digits in the largest unit that keeps the number at 1 or more.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (value, 0);
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value.abs() {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn duration(ns: i64) -> String {
    scaled(ns as f64, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn bytes(count: u64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn rate(bytes_per_s: u64) -> String {
    scaled(bytes_per_s as f64, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

/// With a decimal prefix, as in `63.7 TFLOP/s`.
pub fn prefixed(value: f64, unit: &str) -> String {
    let units = ["", "k", "M", "G", "T", "P"].map(|prefix| format!("{prefix}{unit}"));
    scaled(value, 1000.0, &units.each_ref().map(String::as_str))
}

/// A moment in a recording, fine enough to tell neighbouring kernels apart.
pub fn moment(ns: i64) -> String {
    let us = ns.unsigned_abs() / 1000;
    format!("{}{}.{:06} s", if ns < 0 { "-" } else { "" }, us / 1_000_000, us % 1_000_000)
}

/// `1,001,000`.
pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

/// `1 kernel`, `2 kernels`.
pub fn counted(value: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(value), if value == 1 { one } else { many })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_exactly() {
        for (text, ns) in
            [("2", 2_000_000_000), ("0.539356608", 539_356_608), ("1.5 ms", 1_500_000), (".5m", 30e9 as i64)]
        {
            assert_eq!(parse_duration_ns(text), Ok(ns), "{text}");
        }
        for text in ["", "s", "-1s", "1,5s", "1.2.3", "5 days", "1e3", "99999999999h"] {
            assert!(parse_duration_ns(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_keep_three_digits_across_unit_boundaries() {
        let shown = [0, 999, 1000, 9_996, 999_600, 4_000_608, 3_600_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 us", "10.0 us", "1.00 ms", "4.00 ms", "3600 s"]);
        assert_eq!(bytes(16 << 20), "16.0 MiB");
        assert_eq!(count(1_001_000), "1,001,000");
        assert_eq!(moment(539_356_608), "0.539356 s");
    }
}
