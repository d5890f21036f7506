//! Writes any table as text, CSV or JSON, a row at a time.

pub mod escape;
pub mod page;
pub mod value;

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use self::value::Value;

/// Text columns are as wide as these first rows need, so that output starts at once.
const ROWS_FOR_WIDTHS: usize = 2000;

pub const LINE_CHARS: usize = 100;
/// These stay on the line of their number.
const UNITS: [&str; 9] = ["ns", "us", "ms", "s", "B", "KiB", "MiB", "GiB", "GB/s"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Csv,
    Json,
    /// For the viewer: JSON that has the text too.
    #[value(skip)]
    Page,
}

pub struct Column<Row> {
    /// Its name in CSV and JSON. Empty if it is only for people.
    pub key: &'static str,
    /// Empty if it is only for programs.
    heading: &'static str,
    boring: Option<Boring>,
    cell: Cell<Row>,
}

/// When text leaves a column out.
#[derive(Clone, Copy)]
enum Boring {
    /// It would show only this, or nothing.
    Only(&'static str),
    Constant,
}

type Function<Row> = for<'row> fn(&'row Row) -> Value<'row>;
type Closure<Row> = Box<dyn for<'row> Fn(&'row Row) -> Value<'row>>;

/// A plain function lets the row's type be inferred, and lets rows borrow.
enum Cell<Row> {
    Function(Function<Row>),
    Closure(Closure<Row>),
}

pub fn column<Row>(key: &'static str, heading: &'static str, cell: Function<Row>) -> Column<Row> {
    Column { key, heading, boring: None, cell: Cell::Function(cell) }
}

pub fn column_with<Row>(
    key: &'static str,
    heading: &'static str,
    cell: impl for<'row> Fn(&'row Row) -> Value<'row> + 'static,
) -> Column<Row> {
    Column { key, heading, boring: None, cell: Cell::Closure(Box::new(cell)) }
}

impl<Row> Column<Row> {
    fn value<'row>(&self, row: &'row Row) -> Value<'row> {
        match &self.cell {
            Cell::Function(cell) => cell(row),
            Cell::Closure(cell) => cell(row),
        }
    }

    fn tells_anything(&self, rows: &[Row]) -> bool {
        let shown = |row| self.value(row).for_people();
        match self.boring {
            Some(Boring::Only(boring)) => rows.iter().any(|row| ![boring, "-"].contains(&&*shown(row))),
            Some(Boring::Constant) => rows.windows(2).any(|pair| shown(&pair[0]) != shown(&pair[1])),
            None => true,
        }
    }

    pub fn unless_all(self, boring: &'static str) -> Self {
        Self { boring: Some(Boring::Only(boring)), ..self }
    }

    pub fn unless_constant(self) -> Self {
        Self { boring: Some(Boring::Constant), ..self }
    }
}

/// Writes prose, with one margin for its first line and another for the rest.
pub fn write_wrapped([first, later]: [&str; 2], text: &str, out: &mut dyn Write) -> io::Result<()> {
    let (mut line, mut is_fresh) = (first.to_owned(), true);
    let text = escape::for_terminal(text);
    let words: Vec<&str> = text.split(' ').collect();
    let has_unit = |number: &&str, next: &&str| {
        number.ends_with(|last: char| last.is_ascii_digit())
            && UNITS.contains(&next.trim_end_matches([',', '.', ')']))
    };
    for word in words.chunk_by(has_unit).map(|words| words.join(" ")) {
        if !is_fresh && line.width() + 1 + word.width() > LINE_CHARS {
            writeln!(out, "{line}")?;
            (line, is_fresh) = (later.to_owned(), true);
        }
        line.extend([if is_fresh { "" } else { " " }, &word]);
        is_fresh = false;
    }
    writeln!(out, "{line}")
}

type Rows<'a, Row> = &'a mut dyn Iterator<Item = gpuscope_store::Result<Row>>;

pub fn write<Row>(
    columns: &[Column<Row>],
    rows: Rows<Row>,
    format: Format,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let with =
        |name: fn(&Column<Row>) -> &str| Vec::from_iter(columns.iter().filter(|one| !name(one).is_empty()));
    match format {
        Format::Text => write_text(with(|column| column.heading), rows, out),
        Format::Csv => write_csv(&with(|column| column.key), rows, out),
        Format::Json => write_json(&with(|column| column.key), rows, out),
        Format::Page => page::write(columns, rows, out),
    }
}

fn write_text<Row>(
    mut columns: Vec<&Column<Row>>,
    rows: Rows<Row>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let first: Vec<Row> = rows.take(ROWS_FOR_WIDTHS).collect::<Result<_, _>>()?;
    let is_whole = first.len() < ROWS_FOR_WIDTHS;
    let shown = |column: &Column<Row>, row: &Row| column.value(row).for_people();
    columns.retain(|column| !is_whole || column.tells_anything(&first));
    let layout: Vec<(usize, bool)> = (columns.iter())
        .map(|column| {
            let width =
                first.iter().map(|row| shown(column, row).width()).fold(column.heading.width(), usize::max);
            (width, first.iter().any(|row| column.value(row).is_left_aligned()))
        })
        .collect();
    let mut write_line = |cells: &mut dyn Iterator<Item = String>| {
        let mut line = String::new();
        for (index, (cell, &(width, is_left_aligned))) in cells.zip(&layout).enumerate() {
            let is_last = index + 1 == layout.len();
            let padding = if is_last && is_left_aligned {
                String::new()
            } else {
                " ".repeat(width.saturating_sub(cell.width()))
            };
            line.extend(if is_left_aligned { ["  ", &cell, &padding] } else { ["  ", &padding, &cell] });
        }
        writeln!(out, "{}", line.trim_end())
    };
    write_line(&mut columns.iter().map(|column| column.heading.to_owned()))?;
    for row in first.into_iter().map(Ok).chain(rows) {
        let row = row?;
        write_line(&mut columns.iter().map(|column| shown(column, &row)))?;
    }
    Ok(())
}

fn write_csv<Row>(columns: &[&Column<Row>], rows: Rows<Row>, out: &mut dyn Write) -> anyhow::Result<()> {
    // A closed pipe must stay recognisable.
    let as_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns.iter().map(|column| column.key)).map_err(as_io)?;
    for row in rows {
        let row = row?;
        let cell = |column: &&Column<Row>| {
            column.value(&row).for_programs("", |text| escape::for_csv(text).into_owned())
        };
        writer.write_record(columns.iter().map(cell)).map_err(as_io)?;
    }
    Ok(writer.flush()?)
}

fn write_json<Row>(columns: &[&Column<Row>], rows: Rows<Row>, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut separator = "";
    write!(out, "[")?;
    for row in rows {
        let row = row?;
        write!(out, "{separator}\n{{")?;
        for (index, column) in columns.iter().enumerate() {
            let value = column.value(&row).for_programs("null", escape::for_json);
            write!(out, "{}\"{}\":{value}", if index == 0 { "" } else { "," }, column.key)?;
        }
        write!(out, "}}")?;
        separator = ",";
    }
    Ok(writeln!(out, "{}]", if separator.is_empty() { "" } else { "\n" })?)
}
