//! NVML's lists, GPM samples and events.

use std::thread;
use std::time::{Duration, Instant};

use crate::devices::allowed;
use crate::script::{NOT_SUPPORTED, Outcome, POLL, SYSTEM, Who};

const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const TIMEOUT: u32 = 10;
const XID_EVENT: u64 = 8;

/// Pairs of a pid and a number.
fn pairs(who: Who, key: &str) -> Outcome<Vec<[u64; 2]>> {
    let numbers = who
        .numbers::<u64>(key)
        .or_else(|status| if status == NOT_SUPPORTED { Ok(Vec::new()) } else { Err(status) });
    Ok(numbers?.as_chunks().0.to_vec())
}

unsafe fn list(rows: &[Vec<u64>], count: *mut u32, first: *mut u64) -> Outcome<()> {
    // SAFETY: the caller vouches for the count, and for room for so many rows.
    unsafe {
        if count.replace(rows.len() as u32) < rows.len() as u32 {
            return Err(INSUFFICIENT_SIZE);
        }
        rows.concat().into_iter().enumerate().for_each(|(place, word)| first.add(place).write(word));
    }
    Ok(())
}

/// `ProcessWords` is the size of an entry in the third version.
macro_rules! listers {
    ($($name:ident $key:literal $words:expr;)+) => {
        exports! {$(
            fn $name(who: Who, count: *mut u32, first: *mut u64) {
                let entry = |&[pid, bytes]: &[u64; 2]| [pid, bytes, u64::MAX, 0][..$words].to_vec();
                list(&pairs(who, $key)?.iter().map(entry).collect::<Vec<_>>(), count, first)?
            }
        )+}
    };
}

listers! {
    nvmlDeviceGetComputeRunningProcesses_v3 "Compute" SYSTEM.number("ProcessWords").unwrap_or(3);
    nvmlDeviceGetComputeRunningProcesses_v2 "Compute" 3;
    nvmlDeviceGetComputeRunningProcesses "Compute" 2;
    nvmlDeviceGetGraphicsRunningProcesses_v3 "Graphics" SYSTEM.number("ProcessWords").unwrap_or(3);
    nvmlDeviceGetMPSComputeRunningProcesses_v3 "Mps" SYSTEM.number("ProcessWords").unwrap_or(3);
}

pub struct Sample(Who, String, Instant);

/// Its GPU, and how many of that GPU's `Xids` are not news.
pub struct EventSet(Who, usize);

fn xids(who: Who) -> Vec<u64> {
    who.numbers("Xids").unwrap_or_default()
}

exports! {
    // Only that these two exist matters.
    fn nvmlDeviceGetConfComputeMemSizeInfo() {
        Err(NOT_SUPPORTED)?
    }
    fn nvmlDeviceGetRunningProcessDetailList() {
        Err(NOT_SUPPORTED)?
    }
    fn nvmlDeviceGetProcessUtilization(who: Who, first: *mut u64, count: *mut u32, since_us: u64) {
        who.text("ProcessBusy")?;
        let rows: Vec<_> = pairs(who, "ProcessBusy")?.iter().map(|&[pid, pct]| vec![pid, since_us + 1, pct, 0]).collect();
        if rows.is_empty() { Err(NOT_FOUND)? } else { list(&rows, count, first)? }
    }

    fn nvmlGpmQueryDeviceSupport(who: Who, support: *mut u32) {
        who.fill("HasGpm", support.add(1))?
    }
    fn nvmlGpmSampleAlloc(sample: *mut *mut Sample) {
        *sample = Box::into_raw(Box::new(Sample(SYSTEM, String::new(), Instant::now())));
    }
    fn nvmlGpmSampleFree(sample: *mut Sample) {
        drop(Box::from_raw(sample))
    }
    fn nvmlGpmSampleGet(who: Who, sample: *mut Sample) {
        allowed(who, "Gpm")?;
        *sample = Sample(who, "Gpm".to_owned(), Instant::now());
    }
    fn nvmlGpmMigSampleGet(who: Who, gpu_instance: u32, sample: *mut Sample) {
        *sample = Sample(who, format!("Gpm/{gpu_instance}"), Instant::now());
    }
    // `Gpm` is pairs of a metric's id and its value. As on an H200, samples that are too close give NaN.
    fn nvmlGpmMetricsGet(request: *mut u32) {
        let [old, new] = request.add(2).cast::<[&Sample; 2]>().read();
        let (numbers, is_close) = (new.0.numbers::<f64>(&new.1)?, new.2 - old.2 <= Duration::from_millis(100));
        for metric in (0..*request.add(1) as usize).map(|place| request.add(6 + 10 * place)) {
            let found = numbers.chunks(2).find(|pair| pair[0] == f64::from(*metric));
            *metric.add(1) = if found.is_some() { 0 } else { NOT_SUPPORTED };
            *metric.add(2).cast() = found.filter(|_| !is_close).map_or(f64::NAN, |pair| pair[1]);
        }
    }

    fn nvmlEventSetCreate(set: *mut *mut EventSet) {
        *set = Box::into_raw(Box::new(EventSet(SYSTEM, 0)));
    }
    fn nvmlEventSetFree(set: *mut EventSet) {
        drop(Box::from_raw(set))
    }
    fn nvmlDeviceRegisterEvents(who: Who, kinds: u64, set: *mut EventSet) {
        assert_eq!(kinds, XID_EVENT);
        *set = EventSet(who, who.numbers::<u64>("Xids")?.len());
    }
    fn nvmlEventSetWait_v2(set: &mut EventSet, event: *mut u64, timeout_ms: u32) {
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
        let code = loop {
            match xids(set.0).get(set.1) {
                Some(&code) => break code,
                None if Instant::now() < deadline => thread::sleep(10 * POLL),
                None => return Err(TIMEOUT),
            }
        };
        set.1 += 1;
        event.cast::<Who>().write(set.0);
        event.add(1).cast::<[u64; 2]>().write([XID_EVENT, code]);
    }
}
