//! A recording's diagnostics, beside output that has no place for them.

use std::io;

use gpuscope_analysis::View;
use gpuscope_analysis::diagnostics::{self, DiagnosticRow};
use gpuscope_model::diagnostic::Severity;

use crate::summary;

/// The recording's problems that are at least this grave.
pub fn at_least(view: &View, least: Severity) -> anyhow::Result<Vec<DiagnosticRow>> {
    let mut rows = diagnostics::diagnostics(view)?;
    rows.retain(|row| row.diagnostic.severity <= least);
    Ok(rows)
}

/// A single table does not show the recording's problems, so they go to stderr.
pub fn warn(view: &View, least: Severity) -> anyhow::Result<()> {
    let _ = summary::write_problems(view, &at_least(view, least)?, &mut io::stderr());
    Ok(())
}
