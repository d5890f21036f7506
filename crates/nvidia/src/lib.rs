//! NVIDIA's libraries behind safe types. They are opened at run time, so building needs no CUDA.

pub mod activity;
pub mod calls;
pub mod counter_access;
pub mod cubin;
pub mod cupti;
pub mod driver;
pub mod graph;
pub mod layout;
pub mod locate;
pub mod metrics;
pub mod nvtx;
pub mod pm;
pub mod profiler;
pub mod replay;
pub mod sass;
