//! What the job printed while no shell was attached.

use std::collections::VecDeque;

use gpuscope_model::units;

use crate::link::{self, Link};
use crate::protocol::ToShell;

/// The job must go on, so the oldest is dropped.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Backlog {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped_bytes: u64,
}

impl Backlog {
    pub fn keep(&mut self, message: &ToShell) {
        let frame = link::frame(message);
        self.bytes += frame.len();
        self.frames.push_back(frame);
        while let Some(oldest) = self.frames.pop_front_if(|_| self.bytes > MAX_BYTES) {
            self.bytes -= oldest.len();
            self.dropped_bytes += oldest.len() as u64;
        }
    }

    pub fn replay(&mut self, shell: &mut Link) {
        let Self { frames, dropped_bytes, .. } = std::mem::take(self);
        if dropped_bytes > 0 {
            shell.send(&ToShell::Notice(format!(
                "about {} of earlier output was not kept, as no shell was attached. --redirect-stdout FILE keeps all.",
                units::bytes(dropped_bytes)
            )));
        }
        frames.iter().for_each(|frame| shell.send_bytes(frame));
    }
}
