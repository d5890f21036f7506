//! Runs a command with the agent, and turns the spools of its processes into a recording.

mod agent_file;
mod convert;
mod converter;
mod drain;
mod gpu_sampler;
mod injection;
mod launch;
mod meter;
mod open;
mod outside;
mod own_spool;
mod pace;
mod signals;
pub mod symbols;

pub use launch::{CannotStart, News, Options, check_startable, record};
pub use open::open;
pub use signals::{die_of, serve_as_witness_if_asked};

fn now_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}
