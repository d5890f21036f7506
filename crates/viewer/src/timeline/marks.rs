//! What is drawn: an event, or a run of events that are each too short to see.

use serde::{Deserialize, Serialize};

/// Times are held within 52 days of the start, so that a JavaScript number has them and their differences exactly.
pub const FARTHEST_NS: i64 = (1 << 52) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Of a run, that of the part which took longest.
    pub name: u32,
    pub count: u64,
    /// The sum of the events' durations.
    pub busy_ns: i64,
    /// The least and the greatest value of a counter.
    pub values: Option<[f32; 2]>,
}

impl Mark {
    pub fn event(start_ns: i64, duration_ns: i64, name: u32) -> Self {
        let start_ns = start_ns.clamp(-FARTHEST_NS, FARTHEST_NS);
        let end_ns = start_ns.saturating_add(duration_ns.max(0)).min(FARTHEST_NS);
        Self { start_ns, end_ns, name, count: 1, busy_ns: end_ns - start_ns, values: None }
    }

    pub fn span_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    pub fn touches(&self, from_ns: i64, to_ns: i64) -> bool {
        self.start_ns <= to_ns && self.end_ns >= from_ns
    }

    #[inline]
    pub fn absorb(&mut self, next: &Self) {
        self.end_ns = self.end_ns.max(next.end_ns);
        self.count += next.count;
        self.busy_ns = self.busy_ns.saturating_add(next.busy_ns);
        if let (Some(own), Some(other)) = (&mut self.values, next.values) {
            *own = [own[0].min(other[0]), own[1].max(other[1])];
        }
    }
}

/// Joins the short marks that start in one cell of 2^`bits` ns. A long event is never joined, so a short one
/// between two of them keeps a mark of its own. Cells lie on a fixed grid, so the picture is steady under panning.
pub struct Merger {
    bits: u32,
    pub marks: Vec<Mark>,
    /// The cell of the last mark if that is short, and the time of its longest part.
    open: Option<(i64, i64)>,
}

impl Merger {
    pub fn new(bits: u32) -> Self {
        Self { bits, marks: Vec::new(), open: None }
    }

    /// In the order of their starts.
    #[inline]
    pub fn push(&mut self, mark: &Mark) {
        let (cell, is_short) =
            (mark.start_ns >> self.bits, mark.count > 1 || mark.span_ns() >> self.bits == 0);
        match (&mut self.open, self.marks.last_mut()) {
            (Some((open_cell, longest_ns)), Some(last)) if is_short && *open_cell == cell => {
                if mark.busy_ns > *longest_ns {
                    (*longest_ns, last.name) = (mark.busy_ns, mark.name);
                }
                last.absorb(mark);
            }
            _ => {
                self.open = is_short.then_some((cell, mark.busy_ns));
                self.marks.push(*mark);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
enum More {
    Event,
    Run { count: u64, busy_ns: u64 },
    Counter { count: u64, values: [f32; 2] },
}

/// The time since the end of the mark before, the span and the name: small numbers, which take few bytes.
type Packed = (i64, u64, u32, More);

pub fn pack(marks: &[Mark]) -> postcard::Result<Vec<u8>> {
    let mut last_end_ns = 0;
    marks.iter().try_fold(Vec::with_capacity(marks.len() * 10), |bytes, mark| {
        let more = match (mark.values, mark.count) {
            (Some(values), count) => More::Counter { count, values },
            (None, 1) => More::Event,
            (None, count) => More::Run { count, busy_ns: mark.busy_ns as u64 },
        };
        let pause_ns = mark.start_ns - std::mem::replace(&mut last_end_ns, mark.end_ns);
        let packed: Packed = (pause_ns, mark.span_ns() as u64, mark.name, more);
        postcard::to_extend(&packed, bytes)
    })
}

/// Visits those that start by `to_ns`.
#[inline]
pub fn unpack(mut bytes: &[u8], to_ns: i64, mut visit: impl FnMut(&Mark)) -> postcard::Result<()> {
    let mut end_ns = 0;
    while !bytes.is_empty() {
        let ((pause_ns, span_ns, name, more), rest): (Packed, _) = postcard::take_from_bytes(bytes)?;
        let start_ns = end_ns + pause_ns;
        if start_ns > to_ns {
            break;
        }
        (bytes, end_ns) = (rest, start_ns + span_ns as i64);
        let (count, busy_ns, values) = match more {
            More::Event => (1, span_ns, None),
            More::Run { count, busy_ns } => (count, busy_ns, None),
            More::Counter { count, values } => (count, span_ns, Some(values)),
        };
        visit(&Mark { start_ns, end_ns, name, count, busy_ns: busy_ns as i64, values });
    }
    Ok(())
}
