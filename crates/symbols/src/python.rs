//! A Python function's name, and its lines from the table that its code carries.

use gpuscope_model::Text;
use gpuscope_spool::host::{Code, PythonText};

pub fn text_of(text: &PythonText) -> Text {
    let character = |bytes: &[u8]| {
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    text.bytes.chunks_exact(text.character_bytes.clamp(1, 4).into()).map(character).collect::<String>().into()
}

/// Before 3.10: pairs of how many bytes on the line changes, and by how much.
fn by_starts(table: &[u8], offset: u64) -> Option<i64> {
    let mut start = 0;
    let reached = table.as_chunks().0.iter().take_while(|[bytes, _]| {
        start += u64::from(*bytes);
        start <= offset
    });
    Some(reached.map(|&[_, change]| i64::from(change as i8)).sum())
}

/// 3.10: pairs of how many bytes have a line, and how that differs from the one before.
fn by_spans(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    table.as_chunks().0.iter().find_map(|&[bytes, change]| {
        let change = Some(change as i8).filter(|&change| change != i8::MIN);
        (end, line) = (end + u64::from(bytes), line + i64::from(change.unwrap_or(0)));
        (offset < end).then_some(change.map(|_| line))
    })?
}

/// From 3.11: entries whose first byte alone has its top bit set, and holds their form and length in instructions.
fn by_locations(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0i64);
    table.chunk_by(|_, next| next & 0x80 == 0).find_map(|entry| {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => {
                // Six bits in each byte, the lowest first, while bit 6 is set. The lowest bit of all is the sign.
                let count =
                    entry[1..].iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1).min(6);
                let number = entry[1..][..count]
                    .iter()
                    .rev()
                    .fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
                if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
            }
            _ => 0,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        (offset < end).then_some((form != 15).then_some(line))
    })?
}

/// `None` for an instruction that the compiler added.
pub fn line_at(code: &Code, offset: u64) -> Option<u32> {
    let find = match code.minor_version {
        ..10 => by_starts,
        10 => by_spans,
        _ => by_locations,
    };
    u32::try_from(i64::from(code.first_line) + find(&code.line_table, offset)?).ok().filter(|&line| line > 0)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    /// Prints the minor version, and for each function of a large module its first line, its table and the line of each offset.
    const SCRIPT: &str = "
import argparse, dis, sys
def show(code):
    starts, line, lines = dict(dis.findlinestarts(code)), 0, []
    for offset in range(0, len(code.co_code), 2):
        line = starts.get(offset, line)
        if hasattr(code, 'co_lines'):
            line = next((found for start, end, found in code.co_lines() if start <= offset < end), 0)
        lines.append(line or 0)
    table = code.co_linetable if hasattr(code, 'co_linetable') else code.co_lnotab
    print(sys.version_info[1], code.co_firstlineno, len(table), *table, *lines)
    for inner in code.co_consts:
        if hasattr(inner, 'co_code'):
            show(inner)
show(compile(open(argparse.__file__).read(), 'argparse', 'exec'))";

    #[test]
    fn lines_are_those_that_python_gives() {
        for python in gpuscope_test_support::pythons() {
            let printed =
                String::from_utf8(Command::new(&python).args(["-c", SCRIPT]).output().unwrap().stdout)
                    .unwrap();
            assert!(printed.lines().count() > 100, "{python:?}");
            for function in printed.lines() {
                let numbers: Vec<u32> = function.split(' ').map(|number| number.parse().unwrap()).collect();
                let (table, lines) = numbers[3..].split_at(numbers[2] as usize);
                let line_table = table.iter().map(|&byte| byte as u8).collect();
                let code = Code {
                    minor_version: numbers[0] as u8,
                    first_line: numbers[1],
                    line_table,
                    ..Code::default()
                };
                let found: Vec<u32> =
                    (0..lines.len() as u64).map(|index| line_at(&code, 2 * index).unwrap_or(0)).collect();
                assert_eq!(found, lines, "{python:?}, line {}", code.first_line);
            }
        }
    }

    proptest! {
        #![proptest_config(gpuscope_test_support::seeded(2000))]

        #[test]
        fn any_table_gives_a_line_or_none(minor_version in 6u8..15, first_line: u32, table: Vec<u8>, offset in 0u64..600) {
            let code = Code { minor_version, first_line, line_table: table.into(), ..Code::default() };
            prop_assert_ne!(line_at(&code, offset), Some(0));
        }

        #[test]
        fn text_of_any_width_is_read(text: String) {
            let bytes = text.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
            prop_assert_eq!(&*text_of(&PythonText { character_bytes: 4, bytes }), text);
        }
    }
}
