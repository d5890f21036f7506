//! The stand-in's buffers. GPU records enter them untimed, get their times at a flush and in launch
//! order, and hold their buffer back until then.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::CString;
use std::sync::{LazyLock, Mutex, MutexGuard};

use gpuscope_nvidia::activity;
use gpuscope_nvidia::cupti::{BufferDone, BufferWanted, Callback, Clock, callback_id, domain};
use gpuscope_nvidia::layout::{self, Plain, kind};

use crate::tape::{self, Entry};
use crate::{device, graph};

struct Buffer {
    address: usize,
    size: usize,
    used: usize,
    /// The offset and final bytes of each untimed record, with the time at which its work ends.
    untimed: VecDeque<(usize, Vec<u8>, i64)>,
}

impl Buffer {
    fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.size);
        // SAFETY: the tool lent us this many bytes at this address.
        unsafe { (self.address as *mut u8).add(offset).copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

#[derive(Default)]
pub struct State {
    /// With the value that it wants passed.
    pub subscriber: Option<(Callback, usize)>,
    pub buffer_callbacks: Option<(BufferWanted, BufferDone)>,
    pub clock: Option<Clock>,
    pub callbacks: BTreeSet<(u32, u32)>,
    pub kinds: BTreeSet<u32>,
    /// Single calls that are switched on or off, whatever their kind is.
    pub calls: BTreeMap<(u32, u32), bool>,
    pub thread_id_type: u32,
    pub call_names: BTreeMap<(u32, u32), CString>,
    pub record_sizes: BTreeMap<u32, usize>,
    pub dropped: usize,
    pub is_driver_ready: bool,
    names: BTreeSet<CString>,
    buffers: Vec<Buffer>,
    hoard: Vec<Buffer>,
    /// The real library hangs when a forked child flushes.
    pid: Option<u32>,
}

pub fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::as_on_tapes()));
    STATE.lock().unwrap()
}

impl State {
    fn as_on_tapes() -> Self {
        let mut state = Self::default();
        for (id, name) in [graph::QUERY_CALL, graph::UPDATE_CALL].into_iter().chain(device::CALLS) {
            state.call_names.insert((domain::DRIVER, id), name.into());
        }
        for entry in tape::all_entries() {
            match entry {
                Entry::Callback { domain, id, name, .. } if domain != domain::RESOURCE => {
                    state.call_names.insert((domain, id), name);
                }
                Entry::Record { bytes, .. } => {
                    state.record_sizes.insert(u32::from_bytes(&bytes).unwrap(), bytes.len());
                }
                _ => {}
            }
        }
        state
    }

    pub fn callback_for(&mut self, domain: u32, id: u32) -> Option<(Callback, usize)> {
        self.is_driver_ready |= (domain, id) == (domain::RESOURCE, callback_id::DRIVER_READY);
        self.subscriber.filter(|_| self.callbacks.contains(&(domain, id)))
    }

    /// Once there have been records, a single call is switched on only within its kind.
    pub fn switch_call(&mut self, kind: u32, id: u32, on: bool) -> u32 {
        if crate::refused_if_old() == 0 && (!on || self.pid.is_none() || self.kinds.contains(&kind)) {
            self.calls.insert((kind, id), on);
        }
        crate::refused_if_old()
    }

    fn buffer_with_room(&mut self, bytes: usize) -> Option<&mut Buffer> {
        if self.buffers.last().is_none_or(|buffer| buffer.used + bytes > buffer.size) {
            let (mut address, mut size, mut max_records) = (std::ptr::null_mut(), 0, 0);
            // SAFETY: the pointers are to live locals.
            unsafe { self.buffer_callbacks?.0(&mut address, &mut size, &mut max_records) };
            if address.is_null() {
                assert_eq!(crate::refused_if_old(), 0, "before 12.9, CUPTI crashes without a buffer");
                self.dropped += 1;
                return None;
            }
            self.buffers.push(Buffer { address: address as usize, size, used: 0, untimed: VecDeque::new() });
        }
        self.buffers.last_mut()
    }

    /// Keeps so many buffers, as many threads would, and hands back all others.
    pub fn hoard(&mut self, count: usize) {
        self.buffers.append(&mut self.hoard);
        self.flush(true);
        for _ in 0..count {
            self.buffer_with_room(0);
            self.hoard.append(&mut self.buffers);
        }
    }

    pub fn record(&mut self, mut record: Vec<u8>, name: CString) {
        self.pid.get_or_insert(std::process::id());
        let record_kind = u32::from_bytes(&record).unwrap();
        let call = self.calls.get(&(record_kind, layout::call::ID.read(&record).unwrap()));
        if !call.copied().unwrap_or(self.kinds.contains(&record_kind)) {
            return;
        }
        if let Some(offset) = activity::name_offset(record_kind) {
            self.names.insert(name.clone());
            let address = self.names.get(&name).unwrap().as_ptr() as u64;
            record[offset..][..8].copy_from_slice(&address.to_ne_bytes());
        }
        if matches!(record_kind, kind::RUNTIME_CALL | kind::DRIVER_CALL) {
            self.clock.map(|clock| clock());
        }
        let Some(buffer) = self.buffer_with_room(record.len()) else { return };
        let offset = buffer.used;
        buffer.used += record.len();
        // These three kinds keep their times at the same place.
        if matches!(record_kind, kind::KERNEL | kind::COPY | kind::MEMSET) {
            buffer.untimed.push_back((offset, record.clone(), layout::kernel::END.read(&record).unwrap()));
            record[..4].copy_from_slice(&(record_kind | kind::INCOMPLETE).to_ne_bytes());
            record[layout::kernel::START.offset..][..16].fill(0);
        }
        buffer.write(offset, &record);
    }

    pub fn flush(&mut self, forced: bool) {
        assert!(self.pid.is_none_or(|pid| pid == std::process::id()), "a forked child called CUPTI");
        let now_ns = self.clock.map_or(0, |clock| clock() as i64);
        for buffer in &mut self.buffers {
            while let Some((offset, record, _)) =
                buffer.untimed.pop_front_if(|(_, _, end_ns)| *end_ns <= now_ns)
            {
                // The kind goes last, so that a kill never leaves a complete record without its times.
                buffer.write(offset + 4, &record[4..]);
                buffer.write(offset, &record[..4]);
            }
            if !buffer.untimed.is_empty() {
                break;
            }
        }
        let Some((_, done)) = self.buffer_callbacks else { return };
        for buffer in self.buffers.extract_if(.., |buffer| forced || buffer.untimed.is_empty()) {
            // SAFETY: this hands back the tool's own buffer, with this much written.
            unsafe { done(std::ptr::null_mut(), 0, buffer.address as *mut u8, buffer.size, buffer.used) };
        }
    }
}
