//! Columns of the tables about energy and power.

use gpuscope_analysis::energy::{EnergyRow, Measured, Period, Source};
use gpuscope_model::energy::EnergyKind;
use gpuscope_model::names::without_middle;
use gpuscope_model::units;

use crate::render::value::Value::{self, *};
use crate::render::value::{keyword, maybe, text};
use crate::render::{Column, column};

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_NAME_CHARS: usize = 32;
/// `GPU-` and eight digits tell the GPUs of a host apart.
const SHOWN_ID_CHARS: usize = 12;

pub fn kind_label(kind: EnergyKind) -> &'static str {
    match kind {
        EnergyKind::Gpu => "GPU",
        EnergyKind::CpuPackage => "CPU package",
        EnergyKind::Node => "node",
    }
}

pub fn joules(value: f64) -> String {
    if value < 10.0 { format!("{value:.2} J") } else { units::prefixed(value, "J") }
}

pub fn watts(value: f64) -> String {
    if value < 10.0 { format!("{value:.1} W") } else { units::prefixed(value, "W") }
}

fn label<'a>(source: &Source) -> Value<'a> {
    let id = source.id.as_deref().unwrap_or(kind_label(source.kind));
    text(match &source.name {
        Some(name) => {
            format!(
                "{} ({})",
                without_middle(name, MAX_NAME_CHARS),
                String::from_iter(id.chars().take(SHOWN_ID_CHARS))
            )
        }
        None => without_middle(id, MAX_NAME_CHARS),
    })
}

/// From no power to the peak.
fn sparkline(measured: &Measured) -> String {
    let level = |watts: f64| {
        ((watts / measured.peak_watts * LEVELS.len() as f64).ceil() as usize).clamp(1, LEVELS.len())
    };
    measured.trend_watts.iter().map(|watts| watts.map_or(' ', |watts| LEVELS[level(watts) - 1])).collect()
}

fn figure<'a>(row: &EnergyRow, cell: fn(&Measured) -> Value<'a>) -> Value<'a> {
    maybe(row.measured.as_ref().ok(), cell)
}

pub fn energy() -> Vec<Column<EnergyRow>> {
    vec![
        column("kind", "", |row| keyword(row.source.kind)),
        column("host", "Host", |row: &EnergyRow| maybe(row.source.host.as_deref(), text)).unless_constant(),
        column("name", "", |row| maybe(row.source.name.as_deref().or(row.source.id.as_deref()), text)),
        column("id", "", |row| maybe(row.source.id.as_deref(), text)),
        column("joules", "", |row| figure(row, |measured| Fixed(measured.joules, 3))),
        column("mean_watts", "", |row| figure(row, |measured| Fixed(measured.mean_watts(), 3))),
        column("peak_watts", "", |row| figure(row, |measured| Fixed(measured.peak_watts, 3))),
        column("duration_ns", "", |row| figure(row, |measured| DurationNs(measured.duration_ns))),
        column("", "Energy", |row| figure(row, |measured| Quantity(joules(measured.joules)))),
        column("", "Mean", |row| figure(row, |measured| Quantity(watts(measured.mean_watts())))),
        column("", "Peak", |row| figure(row, |measured| Quantity(watts(measured.peak_watts)))),
        column("", "Power over time", |row: &EnergyRow| figure(row, |measured| text(sparkline(measured))))
            .unless_all("-"),
        column("used", "Used", |row: &EnergyRow| maybe(row.is_used, Flag)).unless_all("yes"),
        column("problem", "", |row| maybe(row.measured.as_ref().err(), |why| text(&**why))),
        column("", "Source", |row| match (label(&row.source), &row.measured) {
            (Text(label), Err(why)) => text(format!("{label} is absent: {why}")),
            (label, _) => label,
        }),
    ]
}

pub fn power() -> Vec<Column<Period>> {
    vec![
        column("start_ns", "Start", |row| MomentNs(row.start_ns)),
        column("duration_ns", "Duration", |row| DurationNs(row.duration_ns)),
        column("kind", "", |row| keyword(row.source.kind)),
        column("host", "Host", |row: &Period| maybe(row.source.host.as_deref(), text)).unless_constant(),
        column("name", "", |row| maybe(row.source.name.as_deref().or(row.source.id.as_deref()), text)),
        column("id", "", |row| maybe(row.source.id.as_deref(), text)),
        column("watts", "", |row| Fixed(row.watts(), 3)),
        column("joules", "", |row| Fixed(row.joules, 6)),
        column("reported_watts", "", |row| maybe(row.reported_watts, |watts| Fixed(watts, 3))),
        column("", "Power", |row| Quantity(watts(row.watts()))),
        column("", "Source", |row| label(&row.source)),
    ]
}
