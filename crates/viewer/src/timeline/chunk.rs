//! Some thousand consecutive events of one row, stored whole and at each coarser level that is much smaller.
//!
//! So a viewport reads a few marks for each pixel at any zoom, and the levels add only a fraction to the size.

use std::io::{Read, Write};

use flate2::Compression;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::file::{Extent, IndexFile};
use super::marks::{self, Mark, Merger};

pub const EVENTS_PER_CHUNK: usize = 8192;
/// A level is stored if it has this many times fewer marks than the last stored one.
const LEAST_REDUCTION: usize = 6;
/// A wide viewport needs the coarse levels of thousands of chunks, and a disk would seek for each.
const MAX_HELD_LEVEL_BYTES: usize = 1024;
const PACE_SAMPLES: usize = 64;

/// What is read only when an event is selected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extra {
    /// Its list of facts. The first list is empty.
    pub facts: u32,
    pub bytes: Option<u64>,
    /// How long before the event its launch call began, and on which thread.
    pub launch: Option<(i64, u32)>,
}

impl Extra {
    pub fn launch_of(&self, event: &Mark) -> Option<(i64, u32)> {
        self.launch.map(|(lead_ns, thread)| (event.start_ns.saturating_sub(lead_ns), thread))
    }
}

#[derive(Serialize, Deserialize)]
enum Level {
    Held(Box<[u8]>),
    InFile(Extent),
}

#[derive(Serialize, Deserialize)]
pub struct Chunk {
    pub whole: Mark,
    /// When the first and the last launch call of its events began.
    pub launches_ns: Option<(i64, i64)>,
    events: Extent,
    /// Each with the bits of its cell, the finest first.
    levels: Vec<(u32, Level)>,
    extras: Option<Extent>,
    name_counts: Extent,
}

/// Cells below the usual time from one start to the next join too few events to be stored.
fn pace_bits(events: &[Mark]) -> u32 {
    // An odd stride does not fall in step with pairs of events.
    let pairs = events.windows(2).step_by((events.len() / PACE_SAMPLES) | 1);
    let mut paces_ns: Vec<i64> = pairs.map(|pair| pair[1].start_ns - pair[0].start_ns).collect();
    paces_ns.sort_unstable();
    paces_ns.get(paces_ns.len() / 2).and_then(|ns| ns.checked_ilog2()).unwrap_or(0)
}

fn merged(marks: &[Mark], bits: u32) -> Vec<Mark> {
    let mut merger = Merger::new(bits);
    merger.marks.reserve(marks.len());
    marks.iter().for_each(|mark| merger.push(mark));
    merger.marks
}

fn write_levels(file: &IndexFile, events: &[Mark]) -> anyhow::Result<Vec<(u32, Level)>> {
    let (mut levels, mut stored_count, mut coarse) = (Vec::new(), events.len(), None::<Vec<Mark>>);
    for bits in pace_bits(events) + 1..i64::BITS - 1 {
        if stored_count < 2 * LEAST_REDUCTION {
            break;
        }
        let level = merged(coarse.as_deref().unwrap_or(events), bits);
        if level.len() * LEAST_REDUCTION <= stored_count {
            stored_count = level.len();
            let bytes = marks::pack(&level)?;
            let is_held = bytes.len() <= MAX_HELD_LEVEL_BYTES;
            levels.push((
                bits,
                if is_held { Level::Held(bytes.into()) } else { Level::InFile(file.append(&bytes)?) },
            ));
        }
        coarse = Some(level);
    }
    Ok(levels)
}

fn write_extras(file: &IndexFile, extras: &[Extra]) -> anyhow::Result<Option<Extent>> {
    if extras.iter().all(|extra| *extra == Extra::default()) {
        return Ok(None);
    }
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&postcard::to_stdvec(extras)?)?;
    Ok(Some(file.append(&encoder.finish()?)?))
}

impl Chunk {
    /// There is at least one event, and an extra for each.
    pub fn write(file: &IndexFile, events: &[Mark], extras: &[Extra]) -> anyhow::Result<Self> {
        let mut by_name: FxHashMap<u32, (u32, i64)> = FxHashMap::default();
        for same in events.chunk_by(|a, b| a.name == b.name) {
            let total = by_name.entry(same[0].name).or_default();
            *total = (
                total.0 + same.len() as u32,
                same.iter().map(|event| event.busy_ns).fold(total.1, i64::saturating_add),
            );
        }
        let mut whole = events[0];
        events[1..].iter().for_each(|event| whole.absorb(event));
        whole.name = by_name.iter().max_by_key(|(_, total)| total.1).map_or(0, |(&name, _)| name);
        let name_counts: Vec<(u32, u32)> = by_name.into_iter().map(|(name, total)| (name, total.0)).collect();
        let launches = events.iter().zip(extras).filter_map(|(event, extra)| extra.launch_of(event));
        Ok(Self {
            whole,
            launches_ns: launches.map(|(ns, _)| (ns, ns)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            events: file.append(&marks::pack(events)?)?,
            levels: write_levels(file, events)?,
            extras: write_extras(file, extras)?,
            name_counts: file.append(&postcard::to_stdvec(&name_counts)?)?,
        })
    }

    pub fn fits_cell(&self, bits: u32) -> bool {
        self.whole.span_ns() >> bits == 0
    }

    /// Visits the marks up to `to_ns` of the coarsest level that has cells of at most `bits`, or else the events.
    pub fn for_each_mark(
        &self,
        file: &IndexFile,
        bits: Option<u32>,
        to_ns: i64,
        visit: impl FnMut(&Mark),
    ) -> anyhow::Result<()> {
        let level = self.levels.iter().rfind(|level| Some(level.0) <= bits);
        let extent = match level {
            Some((_, Level::Held(bytes))) => return Ok(marks::unpack(bytes, to_ns, visit)?),
            Some((_, Level::InFile(extent))) => *extent,
            None => self.events,
        };
        Ok(marks::unpack(&file.read(extent)?, to_ns, visit)?)
    }

    pub fn events(&self, file: &IndexFile) -> anyhow::Result<Vec<(Mark, Extra)>> {
        let mut extras: Vec<Extra> = Vec::new();
        if let Some(extent) = self.extras {
            let mut bytes = Vec::new();
            flate2::read::DeflateDecoder::new(&file.read(extent)?[..]).read_to_end(&mut bytes)?;
            extras = postcard::from_bytes(&bytes)?;
        }
        let (mut events, mut extras) = (Vec::new(), extras.into_iter());
        self.for_each_mark(file, None, i64::MAX, |mark| {
            events.push((*mark, extras.next().unwrap_or_default()))
        })?;
        Ok(events)
    }

    /// How many of its events have a name that is wanted.
    pub fn count_of(&self, file: &IndexFile, is_wanted: &[bool]) -> anyhow::Result<u64> {
        let counts: Vec<(u32, u32)> = postcard::from_bytes(&file.read(self.name_counts)?)?;
        Ok(counts
            .iter()
            .filter(|(name, _)| is_wanted[*name as usize])
            .map(|&(_, count)| u64::from(count))
            .sum())
    }
}
