//! The browser viewer: its page, who may fetch it, and the index from which its timeline is drawn.
//!
//! Tables and pictures are not made here. The page gets those of `report` and `graph` as named documents.

pub mod cache;
pub mod guard;
pub mod page;
pub mod timeline;
