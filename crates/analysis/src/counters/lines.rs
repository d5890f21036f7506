//! Where in their source the kernels' warps were found, and what they were waiting for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuscope_model::Text;
use gpuscope_model::measures::{PcSample, SourceLine};
use gpuscope_store::Result;
use rustc_hash::FxHashMap;

use super::execution::{Share, largest_first};
use crate::{Name, View};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Line {
        file: Text,
        line: u32,
    },
    /// In code that was built without `-lineinfo`.
    Instruction {
        function: Text,
        offset: u64,
    },
}

#[derive(Clone)]
pub struct HotLine {
    pub kernel: Name,
    pub place: Place,
    /// The one with most samples, if the line is in several.
    pub function: Text,
    pub text: Option<Text>,
    pub samples: u64,
    /// Of the kernel's samples.
    pub percent: f64,
    /// Of the line's samples.
    pub stalls: Vec<Share>,
}

#[derive(Default)]
struct Tally {
    text: Option<Text>,
    by_stall: BTreeMap<Text, u64>,
    by_function: BTreeMap<Text, u64>,
}

fn add(counts: &mut BTreeMap<Text, u64>, key: &Text, samples: u64) {
    let count = counts.entry(key.clone()).or_default();
    *count = count.saturating_add(samples);
}

impl Tally {
    fn samples(&self) -> u64 {
        self.by_stall.values().copied().fold(0, u64::saturating_add)
    }
}

/// By position in the view's kernel kinds, hottest first. Samples do not tell launches or shapes apart.
pub(super) fn by_kernel(view: &View) -> Result<BTreeMap<usize, Vec<HotLine>>> {
    let mut tallies: BTreeMap<usize, BTreeMap<Place, Tally>> = BTreeMap::new();
    for part in view.parts().filter(|part| part.row_count::<PcSample>() > 0) {
        let source = part.load::<SourceLine>()?.into_iter();
        let source: FxHashMap<_, _> = source.map(|row| ((row.file, row.line), row.text)).collect();
        part.all_columns::<PcSample>()?.for_each(|row| {
            // A warp that only waits for its turn marks where it started, and not what keeps the SM busy.
            if row.samples == 0
                || &*row.stall == "not_selected"
                || !view.filter.keeps_device(Some(row.device))
            {
                return;
            }
            let line = row.file.clone().zip(row.line);
            let text = line.as_ref().and_then(|line| source.get(line));
            let place = match line {
                Some((file, line)) => Place::Line { file, line },
                None => Place::Instruction { function: row.function.clone(), offset: row.offset },
            };
            let tally =
                tallies.entry(view.kind_index(part).of(row.name_id)).or_default().entry(place).or_default();
            tally.text = tally.text.take().or(text.cloned());
            add(&mut tally.by_stall, &row.stall, row.samples);
            add(&mut tally.by_function, &row.function, row.samples);
        })?;
    }
    let lines_of = |(kind, places): (usize, BTreeMap<Place, Tally>)| {
        let all: f64 = places.values().map(|tally| tally.samples() as f64).sum();
        let line = |(place, tally): (Place, Tally)| {
            let samples = tally.samples();
            let stalls = tally
                .by_stall
                .iter()
                .map(|(stall, &count)| (&**stall, Some(count as f64 * 100.0 / samples as f64)));
            HotLine {
                kernel: view.kernel_kinds[kind].name.clone(),
                place,
                stalls: largest_first(stalls),
                function: tally.by_function.into_iter().max_by_key(|known| known.1).unwrap_or_default().0,
                text: tally.text,
                samples,
                percent: samples as f64 * 100.0 / all,
            }
        };
        let mut lines: Vec<HotLine> = places.into_iter().map(line).collect();
        lines.sort_by_key(|line| Reverse(line.samples));
        (kind, lines)
    };
    Ok(tallies.into_iter().map(lines_of).collect())
}

/// The stalls of a whole kernel.
pub(super) fn stalls(lines: &[HotLine]) -> Vec<Share> {
    let mut percents: BTreeMap<&str, f64> = BTreeMap::new();
    for line in lines {
        for stall in &line.stalls {
            *percents.entry(&stall.name).or_default() += stall.percent * line.percent / 100.0;
        }
    }
    largest_first(percents.into_iter().map(|(name, percent)| (name, Some(percent))))
}

/// Of the kernels that pass the filter, hottest first.
pub fn hot_lines(view: &View) -> Result<Vec<HotLine>> {
    let kept = by_kernel(view)?.into_iter().filter(|(kind, _)| view.kernel_kinds[*kind].passes_filter);
    let mut lines: Vec<HotLine> = kept.flat_map(|(_, lines)| lines).collect();
    lines.sort_by_key(|line| Reverse(line.samples));
    Ok(lines)
}
