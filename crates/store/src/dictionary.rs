//! Reads a column of texts as positions in its dictionary. Parquet's own reader counts a reference for every row.

use std::sync::Arc;

use parquet::basic::{Encoding, Repetition, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int32Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::{ColumnDescriptor, Type};

/// The pages of a column, with a dictionary of 0, 1, 2 and so on in place of the real one.
struct Renumbered {
    dictionary: Option<Page>,
    data: Box<dyn PageReader>,
}

impl Iterator for Renumbered {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Renumbered {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.dictionary.take().map_or_else(|| self.data.get_next_page(), |page| Ok(Some(page)))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        match self.dictionary {
            Some(_) => Ok(Some(PageMetadata { num_rows: None, num_levels: None, is_dict: true })),
            None => self.data.peek_next_page(),
        }
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

pub struct Dictionary {
    pub entries: Vec<Vec<u8>>,
    pub positions: ColumnReaderImpl<Int32Type>,
}

/// Each entry is its length and its bytes.
fn split_entries(mut bytes: &[u8], count: u32) -> Option<Vec<Vec<u8>>> {
    let entry = |_| {
        let (length, rest) = bytes.split_first_chunk()?;
        let (entry, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some(entry.to_vec())
    };
    (0..count).map(entry).collect()
}

impl Dictionary {
    /// `None` if the column holds no texts, or some that did not fit into its dictionary.
    pub fn of(group: &dyn RowGroupReader, column: usize) -> Result<Option<Self>> {
        let chunk = group.metadata().column(column);
        let is_whole =
            chunk.page_encoding_stats_mask().is_some_and(|mask| mask.is_only(Encoding::RLE_DICTIONARY));
        if chunk.column_type() != Physical::BYTE_ARRAY || !is_whole {
            return Ok(None);
        }
        let mut data = group.get_column_page_reader(column)?;
        let Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted }) = data.get_next_page()?
        else {
            return Ok(None);
        };
        let entries = split_entries(&buf, num_values)
            .ok_or_else(|| ParquetError::General("a dictionary is cut short".into()))?;
        let buf = (0..num_values).flat_map(u32::to_le_bytes).collect::<Vec<u8>>().into();
        let dictionary = Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted });
        let real = chunk.column_descr();
        let numbers =
            Type::primitive_type_builder(real.name(), Physical::INT32).with_repetition(Repetition::OPTIONAL);
        let descriptor =
            ColumnDescriptor::new(Arc::new(numbers.build()?), real.max_def_level(), 0, real.path().clone());
        let positions =
            ColumnReaderImpl::new(Arc::new(descriptor), Box::new(Renumbered { dictionary, data }));
        Ok(Some(Self { entries, positions }))
    }
}
