//! Goes once through the words and string literals of a text, and finds the values that are given to secrets' names.

use super::name::{Name, scheme_length};
use super::programs::Programs;
use super::syntax::{Literal, count, is_name_byte, is_space, literal_at, word_end};
use super::{Span, bare};

/// Of literals inside literals.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// A word without quotes is a value.
    Shell,
    /// A word without quotes is code.
    Source,
}

#[derive(Default)]
struct Scanner<'a> {
    spans: Vec<Span>,
    /// The latest name of a secret, unless it has got its value without quotes.
    name: Option<Name<'a>>,
    programs: Programs,
    /// Where the current argument or literal starts, until a space has come in it.
    piece_start: Option<usize>,
    depth: usize,
}

impl<'a> Scanner<'a> {
    /// Inside a literal, `text` ends where that does.
    fn scan(&mut self, text: &'a str, mut at: usize, mut language: Language) {
        let bytes = text.as_bytes();
        while let Some(&byte) = bytes.get(at) {
            let is_in_word = at > 0 && bytes[at - 1].is_ascii_alphanumeric();
            if !is_in_word
                && self.depth < MAX_DEPTH
                && let Some(literal) = literal_at(text, at)
            {
                at = self.literal(text, at, literal, language);
            } else if is_name_byte(byte) {
                let end = at + count(text, at, is_name_byte);
                at = self.word(text, at..end, language).unwrap_or(end);
            } else {
                match &bytes[at..] {
                    // A comment may hold a command.
                    [b'#', ..] | [b'/', b'/' | b'*', ..] => language = Language::Shell,
                    [0, ..] => self.piece_start = Some(at + 1),
                    _ if is_space(byte) => self.piece_start = None,
                    // The letter of `\n` is no part of the next name.
                    [b'\\', b'n' | b't', ..] => (at, self.piece_start) = (at + 1, None),
                    _ => {}
                }
                at += 1;
            }
        }
    }

    /// Gives the place at which to go on.
    fn literal(&mut self, text: &'a str, start: usize, literal: Literal, language: Language) -> usize {
        let Literal { content, end } = literal;
        let value_start = content.start + scheme_length(&text[content.clone()]);
        let value = &text[value_start..content.end];
        if !self.name.is_some_and(|name| name.takes_literal(&text[name.end()..start], value)) {
            (self.piece_start, self.depth) = (Some(content.start), self.depth + 1);
            self.scan(&text[..content.end], content.start, Language::Shell);
            (self.piece_start, self.depth) = (None, self.depth - 1);
            return end;
        }
        // A shell joins `'it'\''s'` into one word.
        let goes_on = text[end..].starts_with(|next: char| next.is_alphanumeric() || "\\\"'".contains(next));
        let secret = match language == Language::Shell && goes_on {
            true => start..word_end(text, start).max(end),
            false => value_start..content.end,
        };
        self.spans.push(secret.clone());
        end.max(secret.end)
    }

    /// Gives the place at which to go on, if it has found a secret.
    fn word(&mut self, text: &'a str, word: Span, language: Language) -> Option<usize> {
        let is_shell = language == Language::Shell;
        if is_shell && let Some(end) = self.programs.word(text, word.clone(), &mut self.spans) {
            return Some(end);
        }
        let name = *self.name.insert(Name::at(text, word)?);
        let secret = is_shell.then(|| bare::secret_after(text, name, self.piece_start))??;
        self.name = None;
        let mut end = secret.end;
        self.spans.push(secret);
        // A flag may take several, as vLLM's `--api-key` does.
        while let Some(next) = bare::further_secret(text, name, end) {
            end = next.end;
            self.spans.push(next);
        }
        Some(end)
    }
}

pub fn secrets(text: &str, language: Language) -> Vec<Span> {
    let mut scanner = Scanner::default();
    scanner.scan(text, 0, language);
    scanner.spans
}
