//! The tables and pictures of `report`, `order`, `graph` and `diff` as JSON, each under a route.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use clap::ValueEnum;
use gpuscope_analysis::diff::{self, Comparison};
use gpuscope_analysis::{Filter, View, job, kernels, mpi, resources, timeline_analysis};
use gpuscope_model::ranks::RankSet;
use gpuscope_viewer::cache::Cache;
use serde_json::{Value, json};

use super::{flame, profiles};
use crate::render::value::{self, text};
use crate::render::{Column, Format, column};
use crate::tables::{self, TableName};
use crate::{graph, summary};

/// One more than a table on the page shows, which tells it that there are more.
const MAX_ROWS: usize = 2001;
const MAX_GAPS: usize = timeline_analysis::SUMMARISED_GAPS;
const MIN_BINS: u64 = 8;
const MAX_BINS: u64 = 32;
const MAX_MOSAIC_CELLS: usize = 128;
/// Merging the order of more holds too much of each in memory.
const MAX_ORDERED_PROCESSES: usize = 8;
const BASELINE_PREFIX: &str = "base/";

const OF_EACH_RUN: &str = "run survey kernels flame mosaic graph/flow graph/cuda graph/launches graph/calls \
    table/shapes table/graphs table/collectives table/copies table/api table/ranges table/operators table/ranks \
    table/groups table/functions table/lines table/mpi table/mpi_sites table/message_sizes table/openmp table/files \
    table/energy table/gpu_metrics";
const OF_NEW_RUN: &str = "order folded profiles diff table/gpu_lines";

pub struct Documents<'a> {
    /// The run, and its baseline if there is one.
    pub views: &'a [View<'a>],
    /// As the user typed them.
    inputs: Vec<String>,
    pub cache: Option<Cache>,
    /// Every route, with its document once that has been made.
    known: BTreeMap<String, Mutex<Option<String>>>,
}

fn written(write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}

fn table<Row>(columns: &[Column<Row>], rows: Vec<Row>) -> anyhow::Result<Value> {
    let json = written(|out| tables::write_rows(columns, rows, Format::Page, Some(MAX_ROWS), out))?;
    Ok(serde_json::from_str(&json)?)
}

/// The paragraphs of text that the report has wrapped.
fn paragraphs(wrapped: &str) -> Vec<String> {
    wrapped.replace("\n  ", " ").lines().map(str::to_owned).collect()
}

fn run(view: &View, input: &str, has_baseline: bool) -> anyhow::Result<Value> {
    let (outline, coverage) = (job::outline(view)?, resources::coverage(view)?);
    let header = written(|out| Ok(summary::write_header(view, outline, coverage, out)?))?;
    let problems =
        written(|out| Ok(summary::write_problems(view, &summary::problems_beside_header(view)?, out)?))?;
    let mut with_work: Vec<u32> =
        view.parts().filter(|part| job::has_gpu_work(part)).map(|part| part.process.rank).collect();
    with_work.dedup();
    Ok(json!({
        "input": input, "header": paragraphs(&header), "problems": paragraphs(&problems), "gpu_ranks": with_work,
        "is_filtered": !view.filter.is_empty(), "limits_time": view.filter.limits_time(),
        "has_baseline": has_baseline,
    }))
}

/// All that comes of the one pass over the GPU's work with the host's calls beside it.
fn survey(view: &View) -> anyhow::Result<Value> {
    let mut found = timeline_analysis::analyse(view, MAX_GAPS)?;
    found.add_cpu_findings(view)?;
    let assessment = found.assessment.filter(|assessment| tables::findings::is_told(view, assessment));
    let remarks = assessment.iter().flat_map(|assessment| {
        let all_clear = assessment.findings.is_empty().then(|| tables::findings::all_clear(assessment));
        all_clear.into_iter().chain(tables::findings::doubt(assessment))
    });
    let headings = (assessment.iter()).flat_map(|assessment| {
        assessment.findings.iter().map(|finding| tables::findings::heading(view, assessment, finding))
    });
    let slow_steps = found
        .loops
        .iter()
        .flat_map(|(timeline, steps)| steps.slowest.iter().map(|step| (*timeline, step.clone())));
    Ok(json!({
        "remarks": Value::from_iter(remarks),
        "headings": Value::from_iter(headings),
        "findings": table(&tables::findings::findings(), assessment.unwrap_or_default().findings)?,
        "devices": table(&tables::gpu::devices(), found.devices)?,
        "idle": table(&tables::idle::idle(), found.idle)?,
        "gaps": table(&tables::idle::gaps(), found.longest_gaps)?,
        "slow_steps": table(&tables::idle::slow_steps(), slow_steps.collect())?,
        "loops": table(&tables::idle::loops(), found.loops)?,
    }))
}

fn kernels(view: &View) -> anyhow::Result<Value> {
    let rows = kernels::kernels(view)?;
    // Few launches in many bins would show no shape.
    let histogram = |row: &kernels::KernelRow| {
        row.durations.histogram((2 * row.durations.total.count.isqrt()).clamp(MIN_BINS, MAX_BINS) as usize)
    };
    let histograms: Value = rows.iter().take(MAX_ROWS).map(histogram).collect();
    let mut kernels = table(&tables::gpu::kernels(), rows)?;
    kernels["histograms"] = histograms;
    Ok(kernels)
}

fn order(view: &View, fold: bool) -> anyhow::Result<String> {
    let with_work = || view.parts().filter(|part| job::has_gpu_work(part));
    let first = with_work().next().filter(|_| with_work().count() > MAX_ORDERED_PROCESSES);
    let ranks = first.map(|part| RankSet::from_iter([part.process.rank])).or(view.filter.ranks.clone());
    let view = view.with_filter(Filter { ranks, ..view.filter.clone() });
    written(|out| tables::write_order(&view, fold, Format::Page, MAX_ROWS, out))
}

fn mosaic(view: &View) -> anyhow::Result<Value> {
    let Some(mosaic) = mpi::mosaic(view, MAX_MOSAIC_CELLS, MAX_ROWS)? else { return Ok(Value::Null) };
    Ok(json!({
        "rank_count": mosaic.rank_count, "ranks_per_cell": mosaic.ranks_per_cell, "cells_bytes": mosaic.cells_bytes,
        "count": mosaic.count, "bytes": mosaic.bytes, "pairs": table(&crate::job::mpi::messages(), mosaic.heaviest)?,
    }))
}

/// A table for each kind of thing.
fn diff(base: &View, new: &View) -> anyhow::Result<Value> {
    let (mut rows, mut columns, mut sections) =
        (diff::diff(base, new)?, tables::diff::text_columns(), Vec::new());
    columns.extend([
        column("name", "", |row: &Comparison| text(&*row.name.full)),
        column("base_name", "", |row| value::maybe(row.base_name.as_ref(), |name| text(&*name.full))),
    ]);
    while let Some(kind) = rows.first().map(|row| row.kind) {
        let ((word, title, _), own) =
            (tables::diff::words(kind), rows.extract_if(.., |row| row.kind == kind));
        sections.push(json!({ "kind": word, "title": title, "table": table(&columns, own.collect())? }));
    }
    Ok(sections.into())
}

impl<'a> Documents<'a> {
    pub fn new(views: &'a [View<'a>], inputs: Vec<String>, cache: Option<Cache>) -> Self {
        let of_baseline = OF_EACH_RUN.split_whitespace().filter(|_| views.len() > 1);
        let routes = (OF_EACH_RUN.split_whitespace().chain(OF_NEW_RUN.split_whitespace()).map(str::to_owned))
            .chain(of_baseline.map(|route| format!("{BASELINE_PREFIX}{route}")));
        Self { views, inputs, cache, known: routes.map(|route| (route, Mutex::default())).collect() }
    }

    /// `part` narrows the command line's filters.
    fn make(&self, route: &str, part: &Filter) -> anyhow::Result<String> {
        let (side, route) = route.strip_prefix(BASELINE_PREFIX).map_or((0, route), |rest| (1, rest));
        let (whole, base) = (&self.views[side], self.views.get(1));
        let narrowed = (!part.is_empty()).then(|| {
            let ranks = || whole.parts().map(|one| one.process.rank);
            let within = |wanted: &RankSet| ranks().filter(|&rank| wanted.contains(rank)).collect();
            whole.with_filter(Filter {
                from_ns: part.from_ns.max(whole.filter.from_ns),
                to_ns: part.to_ns.into_iter().chain(whole.filter.to_ns).min(),
                ranks: part.ranks.as_ref().map(within).or(whole.filter.ranks.clone()),
                ..whole.filter.clone()
            })
        });
        let view = narrowed.as_ref().unwrap_or(whole);
        let document = match route.split_once('/').unwrap_or((route, "")) {
            ("table", name) => {
                let table = TableName::from_str(name, false).map_err(anyhow::Error::msg)?;
                return written(|out| tables::write(view, table, Format::Page, Some(MAX_ROWS), out));
            }
            ("graph", kind) => {
                let picture =
                    graph::picture(view, graph::Kind::from_str(kind, false).map_err(anyhow::Error::msg)?)?;
                picture.map_or_else(|why| json!({ "why": why }), |svg| json!({ "svg": svg }))
            }
            ("order" | "folded", _) => return order(view, route == "folded"),
            ("run", _) => run(view, &self.inputs[side], base.is_some())?,
            ("survey", _) => survey(view)?,
            ("kernels", _) => kernels(view)?,
            ("flame", _) => flame::flame(view)?,
            ("mosaic", _) => mosaic(view)?,
            ("profiles", _) => profiles::profiles(view, base)?,
            ("diff", _) => base.map_or(Ok(json!([])), |base| diff(base, view))?,
            _ => anyhow::bail!("there is no document {route}"),
        };
        Ok(document.to_string())
    }

    /// `None` for an unknown route. A document of the whole run is made once.
    pub fn get(&self, route: &str, part: Filter) -> Option<anyhow::Result<String>> {
        let slot = self.known.get(route)?;
        if !part.is_empty() {
            return Some(self.make(route, &part));
        }
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let made = match (slot.take(), &self.cache) {
            (Some(known), _) => Ok(known),
            // The header names the input as it was typed this time.
            (None, Some(cache)) if !route.ends_with("run") => {
                cache.document(route, || self.make(route, &part))
            }
            (None, _) => self.make(route, &part),
        };
        Some(made.inspect(|document| *slot = Some(document.clone())))
    }

    /// Each with its route.
    pub fn all(&self) -> anyhow::Result<Vec<(String, String)>> {
        let document =
            |route: &String| Some(self.get(route, Filter::default())?.map(|json| (route.clone(), json)));
        self.known.keys().filter_map(document).collect()
    }
}
