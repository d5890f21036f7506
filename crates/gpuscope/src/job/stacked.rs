//! Bars that show the parts of a whole, without colour.

const BAR_CELLS: usize = 20;

/// Each part ends at the cell nearest to its true end, so that the bar always has its full length.
pub fn bar(parts: impl Iterator<Item = (char, f64)> + Clone) -> String {
    let whole: f64 = parts.clone().map(|part| part.1).sum();
    let (mut bar, mut cells, mut sum) = (String::new(), 0, 0.0);
    for (mark, amount) in parts {
        sum += amount;
        let end = ((sum / whole * BAR_CELLS as f64).round() as usize).clamp(cells, BAR_CELLS);
        bar.extend(std::iter::repeat_n(mark, end - cells));
        cells = end;
    }
    bar
}
