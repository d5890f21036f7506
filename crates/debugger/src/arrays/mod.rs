//! Numbers in a rank's memory: their type as the debugger names it, their statistics, and NumPy's file format.

mod layout;
mod summary;

pub use self::layout::{Element, Layout};
pub use self::summary::{Span, Summary};
