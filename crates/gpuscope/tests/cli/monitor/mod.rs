//! `top`, `query`, `serve`, `devices` and `doctor`, with `tests/standin-nvml` in the place of the driver.

mod amd;
mod devices;
mod doctor;
mod faults;
mod machine;
mod query;
mod sampling;
mod screen;
mod serve;
pub mod server;
