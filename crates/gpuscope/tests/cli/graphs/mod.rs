//! `gpuscope graph` and the `transitions` table.

mod agent;
mod cuda;
mod files;
mod flow;
mod launches;
mod transitions;

use std::collections::BTreeMap;

use regex::Regex;

use crate::bench::{Bench, run};

const CRITICAL: &str = "color=\"#c81e1e\"";

/// What a DOT file says. A node goes by the first line in its box.
struct Drawing {
    /// The lines of each box, with ` | ` between them.
    boxes: Vec<String>,
    /// As `a > b`, then any label, and `!` if it is critical or `~` if it is dashed. Sorted.
    arrows: Vec<String>,
    /// The titles and notes.
    captions: String,
    stderr: String,
}

impl Drawing {
    #[track_caller]
    fn of(bench: &Bench, arguments: &str) -> Self {
        let ran = run(&mut bench.gpuscope(&format!("graph -o - {arguments}"))).exits(0);
        let all = |pattern: &str| Regex::new(pattern).unwrap().captures_iter(&ran.stdout).collect::<Vec<_>>();
        let plain = |markup: &str, line_end: &str| {
            let text = Regex::new("<br[^>]*>")
                .unwrap()
                .replace_all(markup, line_end)
                .replace("<b>", "")
                .replace("</b>", "");
            text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        };
        let nodes = all(r"(?m)^  (\w+) \[label=<(.*)>, tooltip=");
        let boxes: Vec<String> = nodes.iter().map(|node| plain(&node[2], " | ")).collect();
        let names: BTreeMap<&str, &str> = nodes
            .iter()
            .zip(&boxes)
            .map(|(node, text)| (&node[1], text.split(" | ").next().unwrap()))
            .collect();
        let arrow = |edge: &regex::Captures| {
            let label = edge.get(3).map_or(String::new(), |label| format!(" {}", label.as_str()));
            let mark = |word, mark| if edge[4].contains(word) { mark } else { "" };
            format!(
                "{} > {}{label}{}{}",
                names[&edge[1]],
                names[&edge[2]],
                mark(CRITICAL, "!"),
                mark("dashed", "~")
            )
        };
        let mut arrows: Vec<String> =
            all(r#"(?m)^  (\w+) -> (\w+) \[(?:label="(x[\d,]+))?(.*)"#).iter().map(arrow).collect();
        arrows.sort();
        let captions = all(r"(?m)^  label=<(.*)>;").iter().map(|caption| plain(&caption[1], " ")).collect();
        Self { boxes, arrows, captions, stderr: ran.stderr.clone() }
    }

    #[track_caller]
    fn notes(&self, words: &str) -> &Self {
        assert!(self.captions.contains(words), "no {words:?} in: {}", self.captions);
        self
    }

    /// In the picture, and on stderr too.
    #[track_caller]
    fn warns(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self.notes(words)
    }

    /// The sum over the boxes of the number before a word.
    fn sum_of(&self, word: &str) -> u64 {
        let figure = Regex::new(&format!(r"\| ([\d,]+) {word}")).unwrap();
        let number = |text: &String| {
            figure.captures(text).map_or(1, |found| found[1].replace(',', "").parse().unwrap())
        };
        self.boxes.iter().map(number).sum()
    }
}

fn trace(name: &str) -> String {
    crate::bench::repository().join("tests/traces").join(name).to_str().unwrap().to_owned()
}
