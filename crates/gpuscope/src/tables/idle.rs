//! Columns of the tables about idle time and steps.

use gpuscope_analysis::GpuTimeline;
use gpuscope_analysis::cpu::short_name;
use gpuscope_analysis::idle::Cause;
use gpuscope_analysis::steps::{Loop, Phase, Step};
use gpuscope_analysis::timeline_analysis::{GapRow, IdleRow};
use gpuscope_model::Text;
use gpuscope_model::names::without_middle;

use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column, column_with};

const MAX_PLACE_CHARS: usize = 48;

fn shortened<'a>(name: Option<&Text>) -> Value<'a> {
    maybe(name, |name| text(without_middle(name, MAX_PLACE_CHARS)))
}

/// Where a row's timeline is. Text shows only the columns that can tell timelines apart.
macro_rules! timeline_columns {
    ($row:ty, $($timeline:tt)+) => {
        [
            column("rank", "Rank", |row: &$row| number(row.$($timeline)+.part.process.rank)).unless_all("0"),
            column("pid", "PID", |row: &$row| maybe(row.$($timeline)+.part.process.pid, number)).unless_constant(),
            column("device", "Device", |row: &$row| number(row.$($timeline)+.device)).unless_all("0"),
        ]
    };
}

pub fn gaps<'a>() -> Vec<Column<GapRow<'a>>> {
    let mut columns = vec![
        column("start_ns", "Start", |row: &GapRow| MomentNs(row.gap.start_ns)),
        column("duration_ns", "Duration", |row| DurationNs(row.gap.duration_ns)),
        column("cause", "Cause", |row| text(row.gap.causes.largest().as_str())),
        column("range", "", |row| maybe(row.gap.place.range.as_deref(), text)),
        column("operator", "", |row| maybe(row.gap.place.operator.as_deref(), text)),
        column("call", "", |row| maybe(row.gap.call.as_deref(), text)),
        column("phase", "Phase", |row: &GapRow| maybe(row.gap.phase, |phase| text(phase.as_str())))
            .unless_all("-"),
    ];
    columns.extend(timeline_columns!(GapRow, timeline));
    columns.extend([
        column("", "Call", |row: &GapRow| shortened(row.gap.call.as_ref())).unless_all("-"),
        column("", "Range", |row: &GapRow| shortened(row.gap.place.range.as_ref())).unless_all("-"),
        column("", "Operator", |row: &GapRow| shortened(row.gap.place.operator.as_ref())).unless_all("-"),
    ]);
    let part =
        |cause: Cause| column_with(cause.column(), "", move |row: &GapRow| DurationNs(row.gap.causes[cause]));
    columns.extend(Cause::ALL.map(part));
    columns.extend([
        column("function", "", |row: &GapRow| maybe(row.gap.function.as_deref(), text)),
        column("", "Function", |row: &GapRow| {
            maybe(row.gap.function.as_ref(), |name| text(short_name(name, MAX_PLACE_CHARS)))
        })
        .unless_all("-"),
    ]);
    columns
}

pub fn idle() -> Vec<Column<IdleRow>> {
    let in_phase = |key, heading, phase: Phase| {
        column_with(key, heading, move |row: &IdleRow| {
            maybe(row.by_phase_ns, |all| DurationNs(all[phase as usize]))
        })
    };
    vec![
        column("cause", "", |row| text(row.cause.as_str())),
        column("total_ns", "Total", |row| DurationNs(row.total_ns)),
        column("percent", "Share", |row| Percent(row.percent)),
        in_phase("startup_ns", "Start-up", Phase::Startup).unless_all("-"),
        in_phase("steady_ns", "Steady", Phase::Steady).unless_all("-"),
        in_phase("after_ns", "After", Phase::After).unless_all("0 ns"),
        column("gaps", "", |row| Count(row.gaps)),
        column("", "Cause", |row| text(format!("{}: {}", row.cause.as_str(), row.cause.meaning()))),
    ]
}

type LoopRow<'a> = (GpuTimeline<'a>, Loop);

pub fn loops<'a>() -> Vec<Column<LoopRow<'a>>> {
    let mut columns = Vec::from(timeline_columns!(LoopRow, 0));
    columns.extend([
        column("steps", "Steps", |row: &LoopRow| Count(row.1.steps)),
        column("warm_up_steps", "Warm-up", |row| Count(row.1.warm_up_steps)),
        column("slow_steps", "Slow", |row| Count(row.1.slow_steps)),
        column("operations", "GPU ops", |row| Count(row.1.operations_per_step)),
        column("median_ns", "Median", |row| maybe(row.1.durations.median_ns(), DurationNs)),
        column("mean_ns", "", |row| maybe(row.1.durations.total.mean_ns(), DurationNs)),
        column("deviation_ns", "Deviation", |row| {
            let durations = &row.1.durations;
            maybe((durations.total.count > 1).then(|| durations.deviation().round() as i64), DurationNs)
        }),
        column("min_ns", "Min", |row| maybe(row.1.durations.min_ns, DurationNs)),
        column("p95_ns", "95%", |row| maybe(row.1.durations.percentile_ns(95), DurationNs)),
        column("max_ns", "Max", |row| maybe(row.1.durations.max_ns, DurationNs)),
        column("idle_pct", "Idle", |row| maybe(row.1.idle_percent(), Percent)),
    ]);
    columns
}

type StepRow<'a> = (GpuTimeline<'a>, Step);

pub fn steps<'a>() -> Vec<Column<StepRow<'a>>> {
    let mut columns = Vec::from(timeline_columns!(StepRow, 0));
    columns.extend([
        column("step", "Step", |row: &StepRow| Count(row.1.number)),
        column("start_ns", "Start", |row| MomentNs(row.1.start_ns)),
        column("duration_ns", "Duration", |row| DurationNs(row.1.duration_ns)),
        column("idle_ns", "Idle", |row| DurationNs(row.1.idle_ns)),
        column("operations", "GPU ops", |row| Count(row.1.operations)),
        column("phase", "Phase", |row| text(row.1.phase.as_str())),
        column("slow", "Slow", |row| Flag(row.1.is_slow)),
        column("gap_ns", "Longest gap", |row: &StepRow| {
            maybe(row.1.stall.as_ref(), |stall| DurationNs(stall.duration_ns))
        })
        .unless_all("-"),
        column("cause", "Cause", |row: &StepRow| {
            maybe(row.1.stall.as_ref(), |stall| text(stall.cause.as_str()))
        })
        .unless_all("-"),
        column("range", "", |row| maybe(row.1.stall.as_ref().and_then(|stall| stall.range.as_deref()), text)),
        column("", "Range", |row: &StepRow| {
            shortened(row.1.stall.as_ref().and_then(|stall| stall.range.as_ref()))
        })
        .unless_all("-"),
    ]);
    columns
}

pub fn slow_steps<'a>() -> Vec<Column<StepRow<'a>>> {
    let mut columns = steps();
    columns.retain(|column| !["phase", "slow"].contains(&column.key));
    columns
}
