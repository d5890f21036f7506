//! Sets of ranks or devices, written as `0,2-7`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Held as sorted inclusive runs that neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankSet(Vec<(u32, u32)>);

impl RankSet {
    fn from_runs(mut runs: Vec<(u32, u32)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(runs)
    }

    pub fn contains(&self, rank: u32) -> bool {
        let index = self.0.partition_point(|run| run.1 < rank);
        self.0.get(index).is_some_and(|run| run.0 <= rank)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|run| u64::from(run.1 - run.0) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|run| run.1)
    }

    /// A sort key that puts small sets first, and among equals the lowest rank.
    pub fn odd_first(&self) -> (u64, Option<u32>) {
        (self.len(), self.iter().next())
    }

    /// The ranks of a job of this size that are not in the set.
    pub fn missing_from(&self, rank_count: u32) -> Self {
        let (mut gaps, mut next) = (Vec::new(), 0);
        for &(first, last) in self.0.iter().chain(&[(rank_count, rank_count)]) {
            if next < first.min(rank_count) {
                gaps.push((next, first.min(rank_count) - 1));
            }
            next = next.max(last.saturating_add(1));
        }
        Self(gaps)
    }

    /// `rank 3` or `ranks 0,2-7`.
    pub fn labelled(&self) -> String {
        format!("{} {self}", if self.len() == 1 { "rank" } else { "ranks" })
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self::from_runs(ranks.into_iter().map(|rank| (rank, rank)).collect())
    }
}

impl FromStr for RankSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let run: (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (run.0 <= run.1).then_some(run)
        };
        let runs: Option<Vec<_>> = text.split(',').map(parse_run).collect();
        runs.map(Self::from_runs)
            .ok_or_else(|| "expected numbers and rising ranges, such as 0,2-7".to_owned())
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}
