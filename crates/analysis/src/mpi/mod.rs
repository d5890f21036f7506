//! MPI: time by call and call site, the waiting in it, and who sent what to whom.

mod arrivals;
mod calls;
mod counted;
mod excerpt;
mod messages;
mod sizes;

use gpuscope_model::mpi::MpiTotal;
use gpuscope_store::Part;

pub use self::calls::{CallRow, Wait, by_name, by_site};
pub(crate) use self::calls::{Profile, Waited, profile};
pub(crate) use self::counted::Counted;
pub(crate) use self::excerpt::Excerpt;
pub use self::messages::{MessageRow, Mosaic, messages, mosaic};
pub use self::sizes::{SizeRow, sizes};
use crate::View;

/// Totals hold every call but have no times, and rows the reverse. An imported file has only rows.
fn goes_by_totals(view: &View, part: &Part) -> bool {
    !view.filter.limits_time() && part.row_count::<MpiTotal>() > 0
}
