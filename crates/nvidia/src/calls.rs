//! CUDA's two APIs, and what the results of their calls mean.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Api {
    Driver,
    Runtime,
}

/// Whether a call to end a capture that gave this result did so. An invalid or unjoined capture ends too.
pub fn has_ended_capture(result: u32) -> bool {
    matches!(result, 0 | 901 | 904)
}

/// What a result means, if it is one that ends a context because of a kernel. Both APIs use these numbers.
pub fn kernel_fault(result: u32) -> Option<&'static str> {
    Some(match result {
        226 => "a hardware or NVLink error",
        700 => "an illegal memory access",
        702 => "a timeout",
        710 => "a failed assertion",
        714 => "a stack error",
        715 => "an illegal instruction",
        716 => "a misaligned address",
        717 => "an access to the wrong address space",
        718 => "an invalid program counter",
        719 => "an exception",
        721 => "a leak of tensor memory",
        _ => return None,
    })
}
