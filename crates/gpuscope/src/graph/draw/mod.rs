//! Boxes and arrows, and their two forms: DOT, and SVG that needs no Graphviz.

pub mod dot;
mod layout;
pub mod svg;

use std::cmp::Reverse;

use gpuscope_model::names::without_middle;
use unicode_width::UnicodeWidthChar;

use crate::render::escape;

const MAX_TOOLTIP_CHARS: usize = 2000;
const INK: &str = "#1f2937";
const FAINT_INK: &str = "#566070";
const CRITICAL_INK: &str = "#c81e1e";

pub struct Picture {
    pub title: String,
    /// How to read it.
    pub legend: Vec<String>,
    pub panels: Vec<Panel>,
}

#[derive(Default)]
pub struct Panel {
    pub heading: String,
    pub notes: Vec<String>,
    pub nodes: Vec<Node>,
    pub arrows: Vec<Arrow>,
}

#[derive(Default)]
pub struct Node {
    /// Lines in bold.
    pub titles: Vec<String>,
    pub details: Vec<String>,
    pub tooltip: String,
    /// `None` if it has no times.
    pub time_ns: Option<i64>,
    pub is_critical: bool,
    /// Something about it is not known.
    pub is_dashed: bool,
}

/// Between positions in [`Panel::nodes`].
#[derive(Default)]
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    pub label: String,
    /// How often it was taken, where that is known. It sets the thickness.
    pub count: Option<u64>,
    pub is_critical: bool,
    pub is_dashed: bool,
}

impl Node {
    fn stroke(&self) -> (&'static str, f64) {
        if self.is_critical { (CRITICAL_INK, 2.5) } else { (FAINT_INK, 1.0) }
    }

    fn tooltip(&self) -> String {
        without_middle(&self.tooltip, MAX_TOOLTIP_CHARS)
    }
}

impl Panel {
    /// The more time, the deeper the colour.
    fn fills(&self) -> Vec<String> {
        let most_ns = self.nodes.iter().filter_map(|node| node.time_ns).max().unwrap_or(0).max(1);
        let fill = |node: &Node| {
            let Some(time_ns) = node.time_ns else { return "#f3f4f6".to_owned() };
            let heat = (time_ns.max(0) as f64 / most_ns as f64).sqrt();
            let [red, green, blue] = [(255.0, 253.0), (253.0, 176.0), (245.0, 92.0)]
                .map(|(cold, hot): (f64, f64)| (cold + (hot - cold) * heat) as u8);
            format!("#{red:02x}{green:02x}{blue:02x}")
        };
        self.nodes.iter().map(fill).collect()
    }

    /// The colour and the width of each arrow.
    fn arrow_strokes(&self) -> Vec<(&'static str, f64)> {
        let most = self.arrows.iter().filter_map(|arrow| arrow.count).max().unwrap_or(0).max(8);
        let stroke = |arrow: &Arrow| match (arrow.is_critical, arrow.count) {
            (true, _) => (CRITICAL_INK, 2.5),
            (false, count) => (FAINT_INK, 0.8 + 2.4 * (count.unwrap_or(0) as f64 / most as f64).sqrt()),
        };
        self.arrows.iter().map(stroke).collect()
    }

    /// Takes out the rarest arrows, and of equals the longest, until about `most` are left.
    /// The critical ones stay, and one into and one out of each node.
    pub fn thin_out(&mut self, most: usize) -> Vec<Arrow> {
        let mut order: Vec<usize> = (0..self.arrows.len()).collect();
        order.sort_by_key(|&position| {
            let arrow = &self.arrows[position];
            (!arrow.is_critical, Reverse(arrow.count), arrow.from.abs_diff(arrow.to))
        });
        let [mut has_out, mut has_in] = [(); 2].map(|()| vec![false; self.nodes.len()]);
        let mut is_kept = vec![false; self.arrows.len()];
        for &position in &order {
            let Arrow { from, to, is_critical, .. } = self.arrows[position];
            if from != to && (is_critical || !has_out[from] || !has_in[to]) {
                (is_kept[position], has_out[from], has_in[to]) = (true, true, true);
            }
        }
        let room = most.saturating_sub(is_kept.iter().filter(|&&is_kept| is_kept).count());
        order.retain(|&position| !is_kept[position]);
        order.iter().take(room).for_each(|&position| is_kept[position] = true);
        let mut is_kept = is_kept.into_iter();
        self.arrows.extract_if(.., |_| is_kept.next() == Some(false)).collect()
    }
}

/// Text as it is shown: with escapes for what is not a letter, and for what XML forbids.
fn visible(text: &str) -> String {
    escape::for_terminal(text).replace('\u{fffe}', "\\u{fffe}").replace('\u{ffff}', "\\u{ffff}")
}

/// For XML, and for the labels of DOT, which follow its rules.
fn markup(text: &str) -> String {
    visible(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Breaks after a space or one of `also_after` where it can, so that no line is wider than `columns`.
pub fn wrap(text: &str, columns: usize, also_after: &[char]) -> Vec<String> {
    let (mut lines, mut rest) = (Vec::new(), text);
    loop {
        let mut width = 0;
        let overflows = |&(_, letter): &(usize, char)| {
            width += letter.width().unwrap_or(1);
            width > columns.max(2)
        };
        let Some((end, letter)) = rest.char_indices().find(overflows) else { break };
        let can_break = |letter: char| letter == ' ' || also_after.contains(&letter);
        let after_break =
            rest[..end].rfind(can_break).map(|place| place + 1).filter(|&place| place > end / 3);
        let (line, later) = rest.split_at(if letter == ' ' { end } else { after_break.unwrap_or(end) });
        lines.push(line.trim_end().to_owned());
        rest = later.trim_start_matches(' ');
    }
    lines.extend((lines.is_empty() || !rest.is_empty()).then(|| rest.to_owned()));
    lines
}
