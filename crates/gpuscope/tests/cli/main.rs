//! The real binary and the real agent, with `tests/standin` in the place of CUDA and libcupti.

mod advice;
mod bad_files;
mod bench;
mod compatibility;
mod counters;
mod damage;
mod diagnoses;
mod docs;
mod endings;
mod exports;
mod figures;
mod folders;
mod full_disk;
mod graphs;
mod imports;
mod jobs;
mod nvtx;
mod output;
mod pass_through;
mod profile;
mod samples;
mod windows;
mod zoo;
