//! Moves one field of a row type to and from one Parquet column.

use std::collections::hash_map::Entry;

use gpuscope_model::diagnostic::Severity;
use gpuscope_model::events::{CopyKind, MemoryKind, MigrationCause, RangeKind, WaitKind};
use gpuscope_model::graphs::NodeKind;
use gpuscope_model::host::ScopeKind;
use gpuscope_model::resources::{CacheConfig, StreamKind};
use gpuscope_model::{Keyword, Text};
use parquet::column::reader::ColumnReader;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedColumnWriter;
use rustc_hash::FxHashMap;

type Stored<T> = <<T as Cell>::Physical as DataType>::T;

/// A type that a column can hold.
pub trait Cell: Sized + 'static {
    type Physical: DataType;
    const IS_NULLABLE: bool = false;

    /// Equal texts share memory through `stored_texts`.
    fn store(&self, stored_texts: &mut StoredTexts) -> Option<Stored<Self>>;

    /// `None` if the value does not fit. Equal texts share memory through `texts`.
    fn load(stored: &Stored<Self>, texts: &mut Texts) -> Option<Self>;

    fn null() -> Option<Self> {
        None
    }
}

impl<T: Cell> Cell for Option<T> {
    type Physical = T::Physical;
    const IS_NULLABLE: bool = true;

    fn store(&self, stored_texts: &mut StoredTexts) -> Option<Stored<T>> {
        self.as_ref()?.store(stored_texts)
    }

    fn load(stored: &Stored<T>, texts: &mut Texts) -> Option<Self> {
        T::load(stored, texts).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

macro_rules! cells {
    ($physical:ty, $store:expr, $load:expr; $($type:ty),+) => {$(
        impl Cell for $type {
            type Physical = $physical;

            fn store(&self, stored_texts: &mut StoredTexts) -> Option<Stored<Self>> {
                let store: fn(&Self, &mut StoredTexts) -> Stored<Self> = $store;
                Some(store(self, stored_texts))
            }

            fn load(stored: &Stored<Self>, texts: &mut Texts) -> Option<Self> {
                let load: fn(&Stored<Self>, &mut Texts) -> Option<Self> = $load;
                load(stored, texts)
            }
        }
    )+};
}

// Every integer is a signed 64-bit column, the one type that all readers take as it is.
cells!(Int64Type, |&value, _| value.into(), |&stored, _| stored.try_into().ok(); u32, i32);
cells!(Int64Type, |&value, _| value, |&stored, _| Some(stored); i64);
cells!(Int64Type, |value, _| value.cast_signed(), |stored, _| Some(stored.cast_unsigned()); u64);
cells!(DoubleType, |&value, _| value, |&stored, _| Some(stored); f64);
cells!(BoolType, |&value, _| value, |&stored, _| Some(stored); bool);
cells!(ByteArrayType, |text, known| store_text(text, known), load_text; Text);
cells!(ByteArrayType, |word, known| store_text(word.as_str(), known), |stored, _| Self::parse(stored.as_utf8().ok()?);
    CopyKind, MemoryKind, MigrationCause, RangeKind, WaitKind, CacheConfig, StreamKind, Severity, ScopeKind, NodeKind);

/// By where the text lies in the rows being written, so that a long name is not copied for each row.
type StoredTexts = FxHashMap<(*const u8, usize), ByteArray>;

fn store_text(text: &str, known: &mut StoredTexts) -> ByteArray {
    known.entry((text.as_ptr(), text.len())).or_insert_with(|| text.into()).clone()
}

/// The texts of one column chunk, by where their bytes lie. Rows with one dictionary entry point to one place.
/// The bytes are kept, so that no other text can come to lie there.
type Texts = FxHashMap<(*const u8, usize), (ByteArray, Text)>;

fn load_text(stored: &ByteArray, texts: &mut Texts) -> Option<Text> {
    Some(match texts.entry((stored.data().as_ptr(), stored.len())) {
        Entry::Occupied(known) => known.get().1.clone(),
        Entry::Vacant(place) => place.insert((stored.clone(), stored.as_utf8().ok()?.into())).1.clone(),
    })
}

/// Fills one field of the next rows of a column chunk.
pub type Fill<'a, Row> = Box<dyn FnMut(&mut [Row]) -> Result<()> + 'a>;

pub trait Column<Row>: Send + Sync {
    fn name(&self) -> &'static str;
    fn is_nullable(&self) -> bool;
    fn physical_type(&self) -> parquet::basic::Type;
    fn write(&self, rows: &[Row], writer: &mut SerializedColumnWriter) -> Result<()>;
    fn reader(&self, chunk: ColumnReader) -> Result<Fill<'_, Row>>;
}

pub struct Field<Get, GetMut> {
    name: &'static str,
    get: Get,
    get_mut: GetMut,
}

pub fn field<Row, T: Cell>(
    name: &'static str,
    get: impl Fn(&Row) -> &T + Send + Sync + 'static,
    get_mut: impl Fn(&mut Row) -> &mut T + Send + Sync + 'static,
) -> Box<dyn Column<Row>> {
    Box::new(Field { name, get, get_mut })
}

impl<Row, T, Get, GetMut> Column<Row> for Field<Get, GetMut>
where
    T: Cell,
    Get: Fn(&Row) -> &T + Send + Sync,
    GetMut: Fn(&mut Row) -> &mut T + Send + Sync,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn is_nullable(&self) -> bool {
        T::IS_NULLABLE
    }

    fn physical_type(&self) -> parquet::basic::Type {
        T::Physical::get_physical_type()
    }

    fn write(&self, rows: &[Row], writer: &mut SerializedColumnWriter) -> Result<()> {
        let (mut values, mut present) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        let mut stored_texts = StoredTexts::default();
        for row in rows {
            let value = (self.get)(row).store(&mut stored_texts);
            present.push(i16::from(value.is_some()));
            values.extend(value);
        }
        writer.typed::<T::Physical>().write_batch(&values, T::IS_NULLABLE.then_some(&present), None).map(drop)
    }

    fn reader(&self, chunk: ColumnReader) -> Result<Fill<'_, Row>> {
        let misfit = || {
            ParquetError::General(format!("column {} holds a value that does not belong there", self.name))
        };
        let mut chunk = T::Physical::get_column_reader(chunk).ok_or_else(misfit)?;
        let (mut values, mut present, mut texts) = (Vec::new(), Vec::new(), Texts::default());
        Ok(Box::new(move |rows| {
            values.clear();
            present.clear();
            chunk.read_records(rows.len(), Some(&mut present), None, &mut values)?;
            if values.len() == rows.len() {
                for (row, stored) in rows.iter_mut().zip(&values) {
                    *(self.get_mut)(row) = T::load(stored, &mut texts).ok_or_else(misfit)?;
                }
                return Ok(());
            }
            let mut values = values.iter();
            for (index, row) in rows.iter_mut().enumerate() {
                let cell = match present.get(index) {
                    Some(0) => T::null(),
                    _ => values.next().and_then(|stored| T::load(stored, &mut texts)),
                };
                *(self.get_mut)(row) = cell.ok_or_else(misfit)?;
            }
            Ok(())
        }))
    }
}
