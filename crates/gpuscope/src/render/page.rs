//! A table for the viewer: each cell as programs get it, to sort and link by, and as the report prints it.

use std::io::Write;

use gpuscope_model::names::without_middle;
use gpuscope_viewer::timeline::Facts;
use serde_json::json;

use super::value::Value;
use super::{Column, Rows, escape};

/// A kernel's name can run to hundreds of kilobytes.
const MAX_TEXT_CHARS: usize = 4000;

pub fn write<Row>(columns: &[Column<Row>], rows: Rows<Row>, out: &mut dyn Write) -> anyhow::Result<()> {
    let rows: Vec<Row> = rows.collect::<Result<_, _>>()?;
    let headings: Vec<&str> =
        columns.iter().map(|column| if column.tells_anything(&rows) { column.heading } else { "" }).collect();
    let described = columns.iter().zip(&headings).map(|(column, heading)| {
        let is_text = rows.iter().any(|row| column.value(row).is_left_aligned());
        json!({ "key": column.key, "heading": heading, "is_text": is_text })
    });
    let cell = |row: &Row, column: &Column<Row>, heading: &str| {
        let value = column.value(row);
        let text = if heading.is_empty() { String::new() } else { value.for_people() };
        let exact = match value {
            Value::Real(number) | Value::Fixed(number, _) if !number.is_finite() => "null".to_owned(),
            _ => value.for_programs("null", |text| escape::for_json(&without_middle(text, MAX_TEXT_CHARS))),
        };
        format!("[{exact},{}]", escape::for_json(&without_middle(&text, MAX_TEXT_CHARS)))
    };
    write!(out, "{{\"columns\":{},\"rows\":[", serde_json::Value::from_iter(described))?;
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> =
            columns.iter().zip(&headings).map(|(column, heading)| cell(row, column, heading)).collect();
        write!(out, "{}[{}]", if index == 0 { "" } else { "," }, cells.join(","))?;
    }
    Ok(write!(out, "]}}")?)
}

/// The known cells of one row under their headings, without those of some headings.
pub fn facts<Row>(columns: &[Column<Row>], row: &Row, left_out: &[&str]) -> Facts {
    let shown =
        columns.iter().filter(|column| !column.heading.is_empty() && !left_out.contains(&column.heading));
    let known = shown.filter(|column| !matches!(column.value(row), Value::Missing));
    known.map(|column| (column.heading.to_owned(), column.value(row).for_people())).collect()
}
