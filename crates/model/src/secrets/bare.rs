//! Values without quotes, as in `--password X`, `TOKEN=X` and `X-Api-Key: X`.

use super::name::{Name, scheme_length};
use super::syntax::{argument_end, count, is_name_byte, is_space, item_length, literal_at, word_end};
use super::values::{is_flag, is_secret};
use super::vocabulary::{Kind, is_variable};
use super::{JUDGED_BYTES, Span};

/// How far a value goes.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// To the end of the argument, whatever it holds.
    Argument,
    /// To the end of the literal or argument that starts with the name, or with a list that has it.
    Piece,
    Word,
}

/// Whether the argument or literal that starts after this text is a script, as that of `sh -c` or `system(` is.
fn starts_script(before: &str) -> bool {
    let before = &before[before.ceil_char_boundary(before.len().saturating_sub(JUDGED_BYTES))..];
    let before = before.trim_end_matches(['\0', ' ', ',', '\\', '"', '\'']);
    let word = before.rsplit(['\0', ' ', '"', '\'']).next().unwrap_or(before);
    let is_short_flag = word.len() <= 4 && word.starts_with('-') && !word.starts_with("--");
    is_short_flag && word.ends_with('c')
        || word.ends_with(['(', '='])
        || matches!(word, "--wrap" | "--command" | "--cmd")
}

fn is_in_query(name: Name) -> bool {
    name.before.ends_with(['?', '&']) && !name.before.ends_with("&&")
}

/// The kind of the value, and where it starts.
fn value_start(text: &str, name: Name) -> Option<(Kind, usize)> {
    let spaces = |skipped| count(text, name.end() + skipped, |byte| byte == b' ');
    let kind = name.meaning.kind;
    let (kind, link_bytes) = match &text.as_bytes()[name.end()..] {
        [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
        [b'=', ..] if is_in_query(name) && kind == Kind::Doubtful => (Kind::Token, 1),
        [b'=', ..] => (kind, 1),
        [b':', ..] => (name.kind_if(!name.meaning.is_one_word || kind >= Kind::Credential), 1 + spaces(1)),
        [b' ', b'=', b' ', ..] => (Kind::Doubtful, 3),
        [b' ', ..] => (name.kind_of_next_word()?, spaces(0)),
        [0, ..] => (name.kind_of_next_word()?, 1),
        _ => return None,
    };
    let start = name.end() + link_bytes;
    Some((kind, start + scheme_length(&text[start..])))
}

fn extent(text: &str, name: Name, piece_start: Option<usize>) -> Extent {
    let link = text.as_bytes()[name.end()];
    // Hydra puts `+` or `++` before a name.
    let starts_argument = ["\0", "\0+", "\0++"].iter().any(|start| name.before.ends_with(start));
    match piece_start {
        _ if link == 0 => Extent::Argument,
        Some(start) if link == b' ' || is_in_query(name) || starts_script(&text[..start]) => Extent::Word,
        Some(_) if starts_argument => Extent::Argument,
        Some(_) => Extent::Piece,
        None => Extent::Word,
    }
}

fn value_at<'a>(text: &'a str, start: usize, name: Name, extent: Extent) -> &'a str {
    let value =
        &text[start..if extent == Extent::Word { word_end(text, start) } else { argument_end(text, start) }];
    let value = match name.before.as_bytes().last() {
        _ if extent == Extent::Argument => return value,
        _ if is_in_query(name) => value.split(['&', '#']).next().unwrap_or(value),
        Some(b'/') => value[..item_length(value)].split('/').next().unwrap_or(value),
        Some(b',' | b';' | b'{' | b'(' | b'[' | b'=') => &value[..item_length(value)],
        _ => value,
    };
    let is_bracketed = value.starts_with(['{', '[']);
    value.trim_end_matches(|last| ",;)&|`".contains(last) || "]}".contains(last) && !is_bracketed)
}

/// As in the `token=next(it)`, `token=token` or `token==eos` of `python -c`.
fn is_code(name: Name, value: &str) -> bool {
    let (identifier, rest) = value.split_at(count(value, 0, is_name_byte));
    let reads_as_code = !identifier.is_empty() && rest.starts_with(['(', '['])
        || identifier.rsplit('.').next() == Some(name.text)
        || value.starts_with('=');
    reads_as_code && !name.is_flag() && !is_variable(name.text) && !is_in_query(name)
}

/// `piece_start` is where the name's argument or literal starts, if no space lies between.
pub fn secret_after(text: &str, name: Name, piece_start: Option<usize>) -> Option<Span> {
    let (kind, start) = value_start(text, name)?;
    let extent = extent(text, name, piece_start);
    let judged = &text[..text.floor_char_boundary(start + JUDGED_BYTES)];
    let value = value_at(judged, start, name, extent);
    let is_next_flag = is_space(text.as_bytes()[name.end()]) && is_flag(value);
    let is_bare = extent == Extent::Argument || literal_at(judged, start).is_none() && !is_code(name, value);
    (is_bare && !is_next_flag && is_secret(kind, value))
        .then(|| start..start + value_at(text, start, name, extent).len())
}

/// The word after one secret of a flag, if it looks like another.
pub fn further_secret(text: &str, name: Name, last_end: usize) -> Option<Span> {
    let is_list =
        name.is_flag() && name.meaning.kind == Kind::Credential && is_space(text.as_bytes()[name.end()]);
    (is_list && is_space(*text.as_bytes().get(last_end)?)).then_some(())?;
    let word = last_end + 1..last_end + 1 + count(text, last_end + 1, is_name_byte);
    let is_whole = text.as_bytes().get(word.end).is_none_or(|&byte| is_space(byte));
    (is_whole && !text[word.clone()].starts_with('-') && is_secret(Kind::Doubtful, &text[word.clone()]))
        .then_some(word)
}
