//! Columns of the tables about what `record --gpu-metrics` sampled.

use gpuscope_analysis::gpu_metrics::{Gpu, MeanRow, SampleRow};
use gpuscope_model::Keyword;
use gpuscope_model::gpu_metrics::{Series, Shares};

use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column, column_with};

fn spread<'a>(shares: Shares, over_sms: [Series; 3]) -> Value<'a> {
    let words: Option<Vec<_>> =
        over_sms.iter().map(|&one| Some(format!("{:.1}", shares.pct(one)?))).collect();
    maybe(words, |words| Quantity(format!("{}%", words.join(" / "))))
}

fn of_gpu<Row: 'static>(gpu: fn(&Row) -> &Gpu) -> [Column<Row>; 4] {
    [
        column_with("host", "Host", move |row| maybe(gpu(row).host.as_deref(), text)).unless_constant(),
        column_with("gpu", "GPU", move |row| number(gpu(row).sampled.gpu)),
        column_with("uuid", "", move |row| text(&*gpu(row).sampled.uuid)),
        column_with("name", "", move |row| text(&*gpu(row).sampled.name)),
    ]
}

fn of_shares<Row: 'static>(shares: fn(&Row) -> Shares) -> impl Iterator<Item = Column<Row>> {
    let for_programs = Series::ALL.iter().map(move |&series| {
        column_with(series.as_str(), "", move |row| maybe(shares(row).pct(series), |pct| Fixed(pct, 3)))
    });
    for_programs.chain([
        column_with("", "SM active min/mean/max", move |row| spread(shares(row), Series::SM_ACTIVE)),
        column_with("", "Warps min/mean/max", move |row| spread(shares(row), Series::WARPS)),
        column_with("", "Issue", move |row| maybe(shares(row).pct(Series::Issue), Percent)),
        column_with("", "Tensor", move |row| maybe(shares(row).pct(Series::Tensor), Percent)),
        column_with("", "DRAM", move |row| maybe(shares(row).dram_pct(), Percent)),
    ])
}

pub fn means() -> Vec<Column<MeanRow>> {
    let mut columns = Vec::from(of_gpu(|row: &MeanRow| &row.gpu));
    columns.extend([
        column("used", "Used", |row: &MeanRow| Flag(row.gpu.is_used)).unless_all("yes"),
        column("samples", "", |row| Count(row.mean.count)),
        column("start_ns", "", |row| maybe(row.mean.start_ns, MomentNs)),
        column("duration_ns", "Sampled", |row| DurationNs(row.mean.duration_ns)),
    ]);
    columns.extend(of_shares(|row: &MeanRow| row.mean.shares()));
    columns
}

pub fn samples() -> Vec<Column<SampleRow>> {
    let mut columns = vec![
        column("start_ns", "Start", |row: &SampleRow| MomentNs(row.sample.start_ns)),
        column("duration_ns", "Duration", |row| DurationNs(row.sample.duration_ns)),
    ];
    columns.extend(of_gpu(|row: &SampleRow| &row.gpu));
    columns.extend(of_shares(|row: &SampleRow| row.sample.shares));
    columns
}
