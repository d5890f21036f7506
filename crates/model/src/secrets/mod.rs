//! Replaces passwords, tokens and keys with `***`, in command lines, names and source lines.
//!
//! The agent masks the command line of every process, so this compiles no patterns and takes linear time.

mod bare;
mod name;
mod programs;
mod scan;
mod shapes;
mod syntax;
mod values;
mod vocabulary;

use std::borrow::Cow;
use std::ops::Range;

use self::scan::Language;

const MASK: &str = "***";
/// A value is judged by its start, and a literal by the text just before it. This keeps the time linear.
const JUDGED_BYTES: usize = 160;
const MAX_COMMAND_LINE_BYTES: usize = 4096;
/// How much of a command line [`command_line`] looks at. It is more than it keeps, to know a secret that it cuts.
pub const SCANNED_COMMAND_LINE_BYTES: usize = 2 * MAX_COMMAND_LINE_BYTES;

/// Where a secret is in a text, in bytes.
type Span = Range<usize>;

/// The first `kept_bytes` of a text, without the secrets that the whole of it shows.
fn mask_once(text: &str, language: Language, kept_bytes: usize) -> Cow<'_, str> {
    let mut spans = scan::secrets(text, language);
    shapes::add_secrets(text, &mut spans);
    let kept = &text[..text.floor_char_boundary(kept_bytes)];
    spans.retain(|span| span.start < span.end.min(kept.len()) && text[span.clone()] != *MASK);
    if spans.is_empty() {
        return kept.into();
    }
    spans.sort_unstable_by_key(|span| span.start);
    let (mut masked, mut done) = (String::new(), 0);
    for span in spans {
        if span.start > done || masked.is_empty() {
            masked.extend([&kept[done..span.start], MASK]);
        }
        done = done.max(span.end.min(kept.len()));
    }
    (masked + &kept[done..]).into()
}

/// A secret may hold a quote, without which the rest reads differently. So this goes on until nothing changes.
fn mask_as(text: &str, language: Language) -> Cow<'_, str> {
    const MAX_ROUNDS: usize = 8;
    let mut masked = Cow::Borrowed(text);
    for _ in 0..MAX_ROUNDS {
        match mask_once(&masked, language, usize::MAX) {
            Cow::Owned(further) => masked = further.into(),
            Cow::Borrowed(_) => break,
        }
    }
    masked
}

/// For a command line, a name, a path or a message. A zero byte separates the arguments of a command.
pub fn mask(text: &str) -> Cow<'_, str> {
    mask_as(text, Language::Shell)
}

/// For a line of a program, in which only string literals and comments hold values.
pub fn mask_source(line: &str) -> Cow<'_, str> {
    mask_as(line, Language::Source)
}

pub fn mask_arguments(arguments: &[String]) -> Vec<String> {
    mask(&arguments.join("\0")).split('\0').take(arguments.len()).map(str::to_owned).collect()
}

/// The start of `/proc/PID/cmdline`, masked. The arguments are still separated by zero bytes.
pub fn command_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SCANNED_COMMAND_LINE_BYTES)]);
    mask_once(text.trim_end_matches('\0'), Language::Shell, MAX_COMMAND_LINE_BYTES).into_owned()
}

/// What stays of secrets with spaces if these arguments are joined first and masked afterwards, as in a recording
/// that was made without masking. Each is given with the text to put in its place.
pub fn remainders(arguments: &[String]) -> Vec<(String, &'static str)> {
    let remainder = |(argument, masked): (&String, String)| {
        let secret = argument.strip_prefix(masked.strip_suffix(MASK)?)?.trim_start();
        Some((format!("{MASK}{}", secret[secret.find(char::is_whitespace)?..].trim_end()), MASK))
    };
    arguments.iter().zip(mask_arguments(arguments)).filter_map(remainder).collect()
}
