//! The tables and pictures of a whole job: CPU samples, MPI, OpenMP, ranks, files and energy.

pub mod cpu;
pub mod energy;
pub mod files;
pub mod mosaic;
pub mod mpi;
pub mod openmp;
pub mod ranks;
mod stacked;

use gpuscope_analysis::Imbalance;
use gpuscope_analysis::cpu::{Site, file_and_line, short_name};

use crate::render::value::Value::{self, *};
use crate::render::value::{maybe, number, text};

/// A function beside its place.
const MAX_FUNCTION_CHARS: usize = 44;

fn function_cell<'a>(site: &Site) -> Value<'a> {
    maybe(site.function.as_ref(), |name| text(short_name(name, MAX_FUNCTION_CHARS)))
}

fn place_cell<'a>(site: &Site) -> Value<'a> {
    maybe(file_and_line(site.file.as_deref(), site.line), text)
}

fn imbalance_pct<'a>(imbalance: Option<Imbalance>) -> Value<'a> {
    maybe(imbalance, |found| Percent(found.percent))
}

fn max_rank<'a>(imbalance: Option<Imbalance>) -> Value<'a> {
    maybe(imbalance, |found| number(found.rank))
}

/// `38% (0)`, with the rank that has most.
fn imbalance_cell<'a>(imbalance: Option<Imbalance>) -> Value<'a> {
    maybe(imbalance, |found| Quantity(format!("{:.0}% ({})", found.percent, found.rank)))
}

const IMBALANCE_HEADING: &str = "Imb. (rank)";
