//! A stand-in for libnvidia-ml, and for as much of libcuda as lists devices. It answers from a [`script`].
//!
//! Structs are written by their offsets in NVIDIA's headers, so that a wrong declaration in gpuscope shows.

// The contract of each function is that of its namesake in NVIDIA's headers.
#![allow(non_snake_case, clippy::missing_safety_doc)]

/// Exports functions whose bodies give `Result<(), status>`, and logs each call.
macro_rules! exports {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            crate::script::log(stringify!($name));
            // SAFETY: callers pass valid pointers, as NVIDIA's headers require.
            let outcome: crate::script::Outcome<()> = (|| unsafe { $body; Ok(()) })();
            outcome.err().unwrap_or(0)
        }
    )+};
}

mod cuda;
mod devices;
mod samples;
mod script;

/// As the process exits. `sys Unload hang` shows who waits for that.
extern "C" fn unload() {
    let _ = std::env::var_os("STANDIN_SCRIPT").map(|_| script::SYSTEM.text("Unload"));
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = unload;
