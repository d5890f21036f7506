//! Where string literals and shell words end. No literal or word goes past a zero byte.

use super::Span;

pub struct Literal {
    /// Without the quotes.
    pub content: Span,
    pub end: usize,
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub fn is_space(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace()
}

/// How many bytes from `start` on are like that.
pub fn count(text: &str, start: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
    text.as_bytes()[start..].iter().take_while(|&&byte| is_wanted(byte)).count()
}

/// The literal that opens at `start`. Inside another literal its quotes have backslashes. One that is never closed
/// ends with the argument or the line.
pub fn literal_at(text: &str, start: usize) -> Option<Literal> {
    const MAX_BACKSLASHES: usize = 7;
    let bytes = text.as_bytes();
    // Such as the `f` of Python, the `L` of C and the `r#` of Rust.
    let prefix = bytes[start..].iter().take(2).take_while(|byte| b"bfrRuL8#".contains(byte)).count();
    let backslashes =
        bytes[start + prefix..].iter().take(MAX_BACKSLASHES).take_while(|&&byte| byte == b'\\').count();
    let first_quote = start + prefix + backslashes;
    let quote = *bytes.get(first_quote).filter(|byte| b"\"'".contains(byte))?;
    let quotes = if bytes[first_quote..].starts_with(&[quote; 3]) { 3 } else { 1 };
    let (delimiter, content_start) = (&bytes[start + prefix..first_quote + quotes], first_quote + quotes);
    let mut at = content_start;
    while bytes.get(at).is_some_and(|&byte| byte != 0) {
        if bytes[at..].starts_with(delimiter) {
            return Some(Literal { content: content_start..at, end: at + delimiter.len() });
        }
        at += 1 + usize::from(bytes[at] == b'\\' && bytes.get(at + 1).is_some_and(|&next| next != 0));
    }
    Some(Literal { content: content_start..at, end: at })
}

pub fn argument_end(text: &str, start: usize) -> usize {
    text[start..].find('\0').map_or(text.len(), |length| start + length)
}

/// The end of the shell word at `start`, in which quotes and backslashes protect spaces.
pub fn word_end(text: &str, start: usize) -> usize {
    let (bytes, mut at, mut quote) = (text.as_bytes(), start, None);
    // A quote that is never closed protects nothing.
    let mut first_space = None;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != 0) {
        match quote {
            None if is_space(byte) => return at,
            None if matches!(byte, b'"' | b'\'') => (quote, first_space) = (Some(byte), None),
            Some(open) if byte == open => quote = None,
            _ if byte == b'\\' && quote != Some(b'\'') => {
                at += usize::from(bytes.get(at + 1).is_some_and(|&next| next != 0))
            }
            _ if is_space(byte) => first_space = first_space.or(Some(at)),
            _ => {}
        }
        at += 1;
    }
    first_space.filter(|_| quote.is_some()).unwrap_or(at)
}

/// The length of the first item of a list such as `a,b=2` or `a; b: 2`.
pub fn item_length(list: &str) -> usize {
    let starts_item = |&(at, _): &(usize, &str)| {
        let rest = list[at + 1..].trim_start_matches(' ');
        let name_bytes = count(rest, 0, is_name_byte);
        name_bytes > 0 && rest[name_bytes..].starts_with(['=', ':'])
    };
    list.match_indices([',', ';', '&']).find(starts_item).map_or(list.len(), |(at, _)| at)
}
