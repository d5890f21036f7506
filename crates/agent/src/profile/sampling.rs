//! One more run of a replayed kernel, under PC sampling.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use gpuscope_nvidia::profiler::sampling::{Place, Sampling};
use gpuscope_spool::event::Event;
use gpuscope_spool::profile::Obstacle;

use super::caches::Caches;
use super::measure::{Bench, Failure, Outcome, Subject};
use super::memory::Snapshot;
use super::modules::Module;
use super::{Profiler, locked};

const MAX_SOURCE_BYTES: u64 = 32 << 20;
const MAX_LINE_CHARACTERS: usize = 400;
/// Looking up a line takes a while in a large cubin. The rest have few samples.
const MAX_PLACES_WITH_LINES: usize = 4096;

/// The lines as they are now, since the recording may be read elsewhere.
fn read_lines(places: &[Place]) -> Vec<(String, u32, String)> {
    let mut by_file: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    places
        .iter()
        .filter_map(|place| place.source.as_ref())
        .for_each(|(file, line)| by_file.entry(file).or_default().push(*line));
    let mut found = Vec::new();
    for (path, numbers) in by_file {
        let (file, mut bytes) =
            (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path), Vec::new());
        if let Some(file) = file.ok().filter(|file| file.metadata().is_ok_and(|facts| facts.is_file())) {
            let _ = file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes);
        }
        for (line, number) in
            String::from_utf8_lossy(&bytes).lines().zip(1..).filter(|(_, number)| numbers.contains(number))
        {
            found.push((path.to_owned(), number, line.chars().take(MAX_LINE_CHARACTERS).collect()));
        }
    }
    found
}

impl Bench {
    /// CUPTI finds only the code that is loaded while it samples, so a copy of the module is run.
    fn sample_copy(
        &mut self,
        profiler: &Profiler,
        subject: &Subject,
        (module, cubin): (&Module, &[u8]),
        caches: Option<&Caches>,
        duration_ns: f64,
    ) -> Outcome<Vec<Place>> {
        let (cuda, cupti) = (profiler.cuda, self.counters.profiler()?);
        // SAFETY: the context is current. The cubin is one that the driver has loaded before, so its copy takes the
        // same arguments, and has the same variables to copy to.
        let mut places = unsafe {
            let mut sampling = Sampling::open(cupti, subject.place.context, duration_ns)?;
            let copy = cuda.load_module(cubin)?;
            let run = || {
                for name in module.symbols.variables.iter().chain(&module.symbols.constants) {
                    if let (Ok(from), Ok(to)) =
                        (cuda.variable_in(subject.module, name), cuda.variable_in(copy, name))
                        && from.bytes == to.bytes
                    {
                        cuda.copy(from, to.address)?;
                    }
                }
                let name = CString::new(subject.row.symbol.as_str()).unwrap_or_default();
                let launch = cuda.with_function(&subject.launch, cuda.function_in(copy, &name)?);
                caches.map_or_else(|| cuda.synchronize(), |caches| caches.prepare(cuda))?;
                sampling.start()?;
                cuda.launch(&launch).and_then(|()| cuda.synchronize())?;
                Outcome::Ok(sampling.finish()?)
            };
            let places = run();
            cuda.unload_module(copy);
            places?
        };
        places.retain(|place| !place.stalls.is_empty());
        places.sort_by_key(|place| {
            std::cmp::Reverse(place.stalls.iter().map(|stall| u64::from(stall.1)).sum::<u64>())
        });
        for place in places.iter_mut().take(MAX_PLACES_WITH_LINES) {
            place.source = cupti.source_of(cubin, place);
        }
        Ok(places)
    }

    /// Memory ends as after exactly one run.
    pub fn sample(
        &mut self,
        profiler: &Profiler,
        subject: &Subject,
        snapshot: &Snapshot,
        caches: Option<&Caches>,
        duration_ns: f64,
    ) -> Outcome<()> {
        let (cuda, symbol) = (profiler.cuda, &subject.row.symbol);
        let modules = locked(&profiler.modules).with_kernel(symbol);
        let Some((module, cubin)) = modules
            .first()
            .filter(|_| modules.len() == 1)
            .and_then(|only| Some((only, only.cubin.as_ref()?)))
        else {
            let reason = if modules.len() > 1 {
                "several modules have a kernel of that name"
            } else {
                "its cubin was not kept"
            };
            profiler.note(symbol, Obstacle::Unsampled(reason.to_owned()));
            return Ok(());
        };
        self.counters.end_session();
        snapshot.restore()?;
        let places = self.sample_copy(profiler, subject, (module, cubin), caches, duration_ns);
        snapshot.restore()?;
        subject.run_again(cuda)?;
        match places {
            Ok(places) => {
                let (symbol, device, lines) = (symbol.clone(), subject.place.device, read_lines(&places));
                profiler.process.log.append(&Event::Sampled { symbol, device, places, lines });
            }
            Err(Failure::Counters(error)) => profiler.note(symbol, Obstacle::Unsampled(error.to_string())),
            Err(Failure::Driver(error)) => profiler.note(symbol, Obstacle::Unsampled(error.to_string())),
        }
        Ok(())
    }
}
