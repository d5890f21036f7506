//! The tree of a process's frames, and the lines that its samples fell on.

use std::cmp::Reverse;

use gpuscope_model::Text;
use gpuscope_model::host::{Frame, FrameKind, Group};
use gpuscope_model::measures::SourceLine;
use gpuscope_spool::sources;
use gpuscope_store::{PartWriter, Result, TableWriter};
use rustc_hash::FxHashMap;

/// Beyond it, a new frame has no caller.
const MAX_FRAMES: usize = 1 << 20;
/// The text of so many lines is kept: those with most samples.
const MAX_SOURCE_LINES: usize = 1000;

/// What a frame says, whoever called it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub function: Text,
    pub module: Option<Text>,
    pub source: Option<(Text, u32)>,
    pub group: Group,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LabelId(u32);

type Node = (Option<u32>, LabelId);

pub struct Tree {
    labels: Vec<Label>,
    label_ids: FxHashMap<Label, LabelId>,
    nodes: Vec<Node>,
    frame_ids: FxHashMap<Node, u32>,
    frames: TableWriter<Frame>,
    samples_by_line: FxHashMap<LabelId, u64>,
}

impl Tree {
    pub fn new(part: &PartWriter) -> Self {
        let (labels, label_ids, nodes, frame_ids, samples_by_line) = Default::default();
        Self { labels, label_ids, nodes, frame_ids, frames: part.table(), samples_by_line }
    }

    pub fn intern(&mut self, label: Label) -> LabelId {
        *self.label_ids.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            LabelId(self.labels.len() as u32 - 1)
        })
    }

    /// For time that is in no function.
    pub fn pseudo(&mut self, name: &str) -> LabelId {
        self.intern(Label { function: name.into(), group: Group::Other, ..Label::default() })
    }

    pub fn label(&self, id: LabelId) -> &Label {
        &self.labels[id.0 as usize]
    }

    pub fn label_of(&self, frame: u32) -> Option<&Label> {
        self.nodes.get(frame as usize).map(|node| self.label(node.1))
    }

    pub fn frame(&mut self, caller: Option<u32>, id: LabelId) -> Result<u32> {
        if let Some(&frame) = self.frame_ids.get(&(caller, id)) {
            return Ok(frame);
        }
        if caller.is_some() && self.nodes.len() >= MAX_FRAMES {
            return self.frame(None, id);
        }
        let (frame, Label { function, module, source, group, kind }) =
            (self.nodes.len() as u32, self.label(id).clone());
        self.nodes.push((caller, id));
        self.frame_ids.insert((caller, id), frame);
        let (file, line) = source.unzip();
        self.frames.push(Frame {
            frame,
            caller,
            function,
            module,
            file,
            line,
            group: Some(group),
            kind: Some(kind),
        })?;
        Ok(frame)
    }

    /// The innermost frame that both are, or are inside of.
    pub fn common_frame(&self, mut one: u32, mut other: u32) -> Option<u32> {
        while one != other {
            (one, other) = (self.nodes[one.max(other) as usize].0?, one.min(other));
        }
        Some(one)
    }

    /// Counts for the innermost line of the stack.
    pub fn count_line(&mut self, stack: &[LabelId], samples: u32) {
        if let Some(&id) = stack.iter().rev().find(|&&id| self.label(id).source.is_some()) {
            *self.samples_by_line.entry(id).or_default() += u64::from(samples);
        }
    }

    pub fn finish(self, part: &mut PartWriter) -> Result<()> {
        let mut hottest: Vec<_> = self
            .samples_by_line
            .iter()
            .filter_map(|(&id, &samples)| Some((Reverse(samples), self.label(id).source.as_ref()?)))
            .collect();
        hottest.sort();
        let lines = sources::read_lines(
            hottest.iter().take(MAX_SOURCE_LINES).map(|(_, (file, line))| (&**file, *line)),
        );
        let rows: Vec<_> = lines
            .into_iter()
            .map(|(file, line, text)| SourceLine { file: file.into(), line, text: text.into() })
            .collect();
        part.write_all(rows)?;
        part.finish(self.frames)
    }
}
