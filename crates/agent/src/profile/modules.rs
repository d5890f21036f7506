//! The cubins that the program has loaded, by the kernels in them.

use std::sync::Arc;

use gpuscope_nvidia::graph::Handle;
use gpuscope_nvidia::replay::{Cuda, Region, Symbols};
use gpuscope_spool::profile::Obstacle;
use rustc_hash::FxHashMap;

/// Later cubins are not kept, and their kernels not sampled.
const MAX_KEPT_BYTES: usize = 1 << 30;

pub struct Module {
    pub symbols: Symbols,
    pub cubin: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Modules {
    by_kernel: FxHashMap<String, Vec<Arc<Module>>>,
    kept_bytes: usize,
}

impl Modules {
    pub fn add(&mut self, cubin: &[u8], keeps_cubin: bool) {
        let Ok(mut symbols) = Symbols::of(cubin) else { return };
        let kernels = std::mem::take(&mut symbols.kernels);
        let namesakes = kernels.first().map_or(Vec::new(), |first| self.with_kernel(first));
        // Each context loads it again.
        if namesakes.iter().any(|known| known.cubin.as_deref() == Some(cubin)) {
            return;
        }
        let cubin = (keeps_cubin && self.kept_bytes + cubin.len() <= MAX_KEPT_BYTES).then(|| cubin.to_vec());
        self.kept_bytes += cubin.as_ref().map_or(0, Vec::len);
        let module = Arc::new(Module { symbols, cubin });
        kernels.into_iter().for_each(|kernel| self.by_kernel.entry(kernel).or_default().push(module.clone()));
    }

    /// Several can have a kernel of one name.
    pub fn with_kernel(&self, symbol: &str) -> Vec<Arc<Module>> {
        self.by_kernel.get(symbol).cloned().unwrap_or_default()
    }
}

/// The variables of a loaded module, which is one of these.
///
/// # Safety
/// The module must be live.
pub unsafe fn variables_of(
    cuda: &Cuda,
    loaded: Handle,
    candidates: &[Arc<Module>],
) -> Result<Vec<Region>, Obstacle> {
    if candidates.iter().any(|module| module.symbols.uses_heap) {
        return Err(Obstacle::Heap);
    }
    let (mut regions, mut outcome) = (Vec::new(), Err("its cubin was not seen".to_owned()));
    for module in candidates {
        let find = |name: &std::ffi::CString| {
            // SAFETY: the caller vouches for the module.
            unsafe { cuda.variable_in(loaded, name) }
                .map_err(|_| format!("the driver does not show its variable {name:?}"))
        };
        match module.symbols.variables.iter().map(find).collect::<Result<Vec<_>, _>>() {
            Ok(found) => (regions, outcome) = ([regions, found].concat(), Ok(())),
            Err(reason) => outcome = outcome.or(Err(reason)),
        }
    }
    outcome.map(|()| regions).map_err(Obstacle::Unsaved)
}
