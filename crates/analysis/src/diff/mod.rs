//! Two runs side by side.

pub mod counters;
pub mod gate;
mod hosts;
mod kernels;
mod names;
mod run;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuscope_model::{Keyword, Text};
use gpuscope_store::Result;

use crate::{Name, Total, View, copies, host, ranges, timeline_analysis};

/// What times vary by between equal runs: those on the GPU with its clock, and those of the host with its load.
const GPU_NOISE: f64 = 0.02;
const COPY_NOISE: f64 = 0.05;
const HOST_NOISE: f64 = 0.1;
/// One call can take twice as long by chance, but not by more than this.
const MOST_HOST_JITTER_NS: f64 = 1e6;
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Run,
    Kernel,
    Copy,
    Api,
    Range,
    Idle,
    Cpu,
    Mpi,
    File,
}

/// One thing in one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    /// `None` if none of it has times.
    pub time_ns: Option<i64>,
    pub count: Option<u64>,
    /// The bytes of copies, MPI calls and files, and the GPU time of a range.
    pub other: Option<i64>,
}

impl Measured {
    fn of(total: Total, other: Option<i64>) -> Self {
        Self { time_ns: total.total_ns(), count: Some(total.count), other }
    }

    fn add(&mut self, more: Self) {
        let sum = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).reduce(i64::saturating_add);
        self.time_ns = sum(self.time_ns, more.time_ns);
        self.count = self.count.into_iter().chain(more.count).reduce(u64::saturating_add);
        self.other = sum(self.other, more.other);
    }
}

pub struct Comparison {
    pub kind: Kind,
    /// As in the new run, if it is there.
    pub name: Name,
    /// The name in the base run, if that differs.
    pub base_name: Option<Name>,
    /// `None` in a run that does not have it.
    pub base: Option<Measured>,
    pub new: Option<Measured>,
    /// The change in time that chance could explain.
    pub noise_ns: f64,
}

pub fn change_pct(base: Option<i64>, new: Option<i64>) -> Option<f64> {
    match (base?, new?) {
        (base, new) if base == new => Some(0.0),
        (0, _) => None,
        (base, new) => Some((new as f64 - base as f64) * 100.0 / base as f64),
    }
}

impl Comparison {
    pub fn times_ns(&self) -> [Option<i64>; 2] {
        [self.base, self.new].map(|side| side?.time_ns)
    }

    /// What is in only one run has changed by all its time.
    pub fn change_ns(&self) -> Option<i64> {
        let time_ns = |side: Option<Measured>| side.map_or(Some(0), |side| side.time_ns);
        Some(time_ns(self.new)?.saturating_sub(time_ns(self.base)?))
    }

    pub fn change_pct(&self) -> Option<f64> {
        let [base_ns, new_ns] = self.times_ns();
        change_pct(base_ns, new_ns)
    }

    /// `None` unless both runs have times.
    pub fn is_within_noise(&self) -> Option<bool> {
        let [base_ns, new_ns] = self.times_ns();
        Some(base_ns?.abs_diff(new_ns?) as f64 <= self.noise_ns)
    }
}

type ByName = BTreeMap<Text, Measured>;

fn by_name(rows: impl IntoIterator<Item = (impl Into<Text>, Measured)>) -> ByName {
    let mut found = ByName::new();
    rows.into_iter().for_each(|(name, measured)| found.entry(name.into()).or_default().add(measured));
    found
}

fn compare(kind: Kind, base: ByName, mut new: ByName) -> Vec<Comparison> {
    let pairs: Vec<_> = base.into_iter().map(|(name, base)| (new.remove(&name), Some(base), name)).collect();
    let added = new.into_iter().map(|(name, new)| (Some(new), None, name));
    let comparison = |(new, base, name): (_, Option<Measured>, Text)| {
        let base_ns = base.and_then(|base| base.time_ns).unwrap_or(0) as f64;
        let count = base.and_then(|base| base.count).unwrap_or(1).max(1) as f64;
        let noise_ns = match kind {
            Kind::Copy => (base_ns * COPY_NOISE).max(kernels::jitter_ns(count)),
            _ => (base_ns * HOST_NOISE).max(MOST_HOST_JITTER_NS.min(base_ns / count.sqrt())),
        };
        Comparison { kind, name: Name::plain(&name), base_name: None, base, new, noise_ns }
    };
    pairs.into_iter().chain(added).map(comparison).collect()
}

/// All but the kernels of one run.
struct Figures {
    run: run::Run,
    copies: ByName,
    api: ByName,
    ranges: ByName,
    idle: ByName,
}

impl Figures {
    fn of(view: &View, has_wall: bool) -> Result<Self> {
        let time = |time_ns| Measured { time_ns: Some(time_ns), ..Measured::default() };
        let survey = timeline_analysis::analyse(view, 0)?;
        let copy = |row: copies::CopyRow| {
            (row.kind.as_str(), Measured::of(row.total, row.bytes.and_then(|bytes| bytes.try_into().ok())))
        };
        let range = |row: ranges::RangeRow| {
            let domain = row.domain.as_ref().map_or(String::new(), |domain| format!("{domain}:"));
            (domain + &names::without_step_number(&row.name), Measured::of(row.total, row.gpu_ns()))
        };
        Ok(Self {
            run: run::Run::of(view, &survey, has_wall)?,
            copies: by_name(copies::copies(view)?.into_iter().map(copy)),
            api: by_name(host::api(view)?.into_iter().map(|row| (row.name, Measured::of(row.total, None)))),
            ranges: by_name(ranges::ranges(view)?.into_iter().map(range)),
            idle: by_name(survey.idle.iter().map(|row| (row.cause.as_str(), time(row.total_ns)))),
        })
    }
}

/// The name of the row of [`Kind::Run`] that sums all kernels.
const ALL_KERNELS: &str = "kernels";

/// By kind, and then with the largest change first.
pub fn diff(base: &View, new: &View) -> Result<Vec<Comparison>> {
    let kernels = kernels::compare(base, new)?;
    let [cpu, mpi, files] = hosts::compare_hosts(base, new)?;
    // No filter can cut the time of a command.
    let has_wall =
        base.filter.is_empty() && [base, new].iter().all(|view| view.recording.wall_ns().is_some());
    let (base, new) = (Figures::of(base, has_wall)?, Figures::of(new, has_wall)?);
    let mut rows = run::compare([&base.run, &new.run], kernels::total(&kernels));
    for mut of_kind in [
        kernels,
        compare(Kind::Copy, base.copies, new.copies),
        compare(Kind::Api, base.api, new.api),
        compare(Kind::Range, base.ranges, new.ranges),
        compare(Kind::Idle, base.idle, new.idle),
        cpu,
        mpi,
        files,
    ] {
        of_kind.sort_by_cached_key(|row| {
            (Reverse(row.change_ns().map(i64::unsigned_abs)), row.name.full.clone())
        });
        rows.extend(of_kind);
    }
    Ok(rows)
}
