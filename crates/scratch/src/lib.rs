//! Private scratch files, and outputs that appear whole or not at all. A signal that ends the process leaves neither
//! behind.
//!
//! A file that needs no name is simply `tempfile::tempfile()`.

mod access;
mod cleanup;
mod draft;
mod remove;
mod scratch;

pub use access::Access;
pub use cleanup::{exit_on_signal, uninterrupted};
pub use draft::Draft;
pub use scratch::Scratch;
