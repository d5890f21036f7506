//! Every gap and every step, streamed.

use std::collections::VecDeque;

use gpuscope_store::Result;

use super::process::passes;
use crate::idle::GapRow;
use crate::lane::{self, Depth, Operation};
use crate::steps::Step;
use crate::sweep::{Explained, Sweep, Visitor};
use crate::{Filter, Lane, View};

/// The lanes that pass the filter, each with all the GPUs that its process gave work.
fn lanes<'a>(view: &View<'a>) -> Result<Vec<(Lane<'a>, Vec<u32>)>> {
    let all = lane::lanes(view)?;
    let with_devices = all.chunk_by(|a, b| a.part.id == b.part.id).flat_map(|of_process| {
        let devices: Vec<u32> = of_process.iter().map(|lane| lane.device).collect();
        of_process.iter().map(move |&lane| (lane, devices.clone()))
    });
    Ok(with_devices.filter(|(lane, _)| view.filter.keeps_device(Some(lane.device))).collect())
}

/// Collects the rows of a table from a sweep.
trait Collector<'a>: Visitor {
    type Row;

    fn new(view: &'a View, lane: Lane<'a>) -> Self;
    fn rows(&mut self) -> &mut VecDeque<Self::Row>;
}

/// The rows of one lane after another, as they are found.
fn stream<'a, Rows: Collector<'a>>(view: &'a View) -> Result<impl Iterator<Item = Result<Rows::Row>>> {
    let (mut lanes, mut current) = (lanes(view)?.into_iter(), None::<(Option<Sweep>, Rows)>);
    let mut next_row = move || loop {
        if let Some((sweep, collector)) = &mut current {
            if let Some(row) = collector.rows().pop_front() {
                return Ok(Some(row));
            }
            if let Some(unfinished) = sweep {
                if !unfinished.advance(collector)? {
                    *sweep = None;
                }
                continue;
            }
        }
        let Some((lane, devices)) = lanes.next() else { return Ok(None) };
        current =
            Some((Some(Sweep::new(view, lane, &devices, Depth::Launches, None)?), Rows::new(view, lane)));
    };
    Ok(std::iter::from_fn(move || next_row().transpose()))
}

struct Gaps<'a>(&'a Filter, Lane<'a>, VecDeque<GapRow<'a>>);

impl Visitor for Gaps<'_> {
    fn gap(&mut self, explained: &mut Explained, _: &Operation) -> Result<()> {
        self.2.extend(
            Some(explained.period()?)
                .filter(|gap| passes(self.0, gap))
                .map(|gap| GapRow { lane: self.1, gap }),
        );
        Ok(())
    }
}

impl<'a> Collector<'a> for Gaps<'a> {
    type Row = GapRow<'a>;

    fn new(view: &'a View, lane: Lane<'a>) -> Self {
        Self(&view.filter, lane, VecDeque::new())
    }

    fn rows(&mut self) -> &mut VecDeque<Self::Row> {
        &mut self.2
    }
}

struct Steps<'a>(Lane<'a>, VecDeque<(Lane<'a>, Step)>);

impl Visitor for Steps<'_> {
    fn step(&mut self, step: Step) {
        self.1.push_back((self.0, step));
    }
}

impl<'a> Collector<'a> for Steps<'a> {
    type Row = (Lane<'a>, Step);

    fn new(_: &'a View, lane: Lane<'a>) -> Self {
        Self(lane, VecDeque::new())
    }

    fn rows(&mut self) -> &mut VecDeque<Self::Row> {
        &mut self.1
    }
}

pub fn gaps<'a>(view: &'a View) -> Result<impl Iterator<Item = Result<GapRow<'a>>>> {
    stream::<Gaps>(view)
}

pub fn steps<'a>(view: &'a View) -> Result<impl Iterator<Item = Result<(Lane<'a>, Step)>>> {
    stream::<Steps>(view)
}
