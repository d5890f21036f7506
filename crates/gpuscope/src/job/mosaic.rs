//! Who sent how much to whom, as a square of shades.

use std::io::{self, Write};

use gpuscope_analysis::View;
use gpuscope_analysis::mpi::{self, Mosaic};
use gpuscope_model::units;

use crate::render::Format;
use crate::tables::write_rows;

const SHADES: [&str; 4] = ["░░", "▒▒", "▓▓", "██"];
const NO_MESSAGE: &str = "· ";
const CELL_CHARS: usize = 2;
const MAX_TABLE_CELLS: usize = 32;
const DEFAULT_PAIRS: usize = 32;

pub fn write(mosaic: &Mosaic, out: &mut dyn Write) -> io::Result<()> {
    let Mosaic { ranks_per_cell, cells_bytes, .. } = mosaic;
    let folding = match ranks_per_cell {
        1 => String::new(),
        count => format!(", {} ranks to a cell", units::count(*count)),
    };
    writeln!(
        out,
        "Messages: {} with {}, from the rank at the left to the rank above{folding}",
        units::count(mosaic.count),
        units::bytes(mosaic.bytes)
    )?;
    let label = |cell: usize| (cell as u64 * ranks_per_cell).to_string();
    let width = label(cells_bytes.len().saturating_sub(1)).len();
    let step = (width + 1).div_ceil(CELL_CHARS);
    let numbers: String = (0..cells_bytes.len())
        .step_by(step)
        .map(|cell| format!("{:<1$}", label(cell), step * CELL_CHARS))
        .collect();
    writeln!(out, "  {:width$} {}", "", numbers.trim_end())?;
    let most_bytes = cells_bytes.iter().flatten().flatten().copied().max().unwrap_or(0);
    // Each shade is a quarter of the next, so that light traffic beside heavy still shows its pattern.
    let bounds = [64, 16, 4, 1].map(|divisor| most_bytes / divisor);
    let shade = |bytes: u64| SHADES[bounds.iter().position(|&bound| bytes <= bound).unwrap_or(0)];
    for (cell, row) in cells_bytes.iter().enumerate() {
        let line: String = row.iter().map(|bytes| bytes.map_or(NO_MESSAGE, shade)).collect();
        writeln!(out, "  {:>width$} {}", label(cell), line.trim_end())?;
    }
    let is_drawn = |mark: &str| cells_bytes.iter().flatten().flatten().any(|&bytes| shade(bytes) == mark);
    let legend: Vec<String> = (SHADES.iter().zip(bounds).filter(|(mark, _)| is_drawn(mark)))
        .map(|(mark, bound)| format!("{mark} up to {}", units::bytes(bound)))
        .collect();
    if legend.is_empty() { Ok(()) } else { writeln!(out, "  {}", legend.join("  ")) }
}

/// The `messages` table as text: the mosaic, and the pairs that sent most.
pub fn write_with_pairs(view: &View, top: Option<usize>, out: &mut dyn Write) -> anyhow::Result<()> {
    let Some(mosaic) = mpi::mosaic(view, MAX_TABLE_CELLS, top.unwrap_or(DEFAULT_PAIRS))? else {
        return Ok(writeln!(out, "No rows.")?);
    };
    write(&mosaic, out)?;
    match mosaic.heaviest.len() as u64 {
        count if count < mosaic.pair_count => {
            writeln!(out, "\nThe {count} of {} pairs that sent most", units::count(mosaic.pair_count))?
        }
        _ => writeln!(out)?,
    }
    write_rows(&super::mpi::messages(), mosaic.heaviest, Format::Text, None, out)
}
