//! Measures this host's energy while the command runs.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use gpuscope_model::launcher;
use gpuscope_spool::host::HostEvent;
use gpuscope_spool::process::ProcessStart;
use gpuscope_spool::settings::Settings;
use gpuscope_sys::clock;

use crate::own_spool::OwnSpool;

/// The longest that the report waits for the last reading. A lost GPU can keep NVML for ever.
const PATIENCE: Duration = Duration::from_millis(400);

pub struct Meter {
    spool: Arc<OwnSpool>,
    stop: Sender<()>,
    ended: Receiver<()>,
}

impl Meter {
    /// Of the recorders of one host, only the first does.
    pub fn start(settings: &Settings) -> Option<Self> {
        (settings.host.energy && launcher::may_be_first_on_host(|name| std::env::var(name).ok()))
            .then_some(())?;
        let start = ProcessStart { rank_count: None, ..ProcessStart::of_self() };
        let spool = Arc::new(OwnSpool::create(Path::new(&settings.folder), start)?);
        let ((stop, stopped), (running, ended)) = (mpsc::channel(), mpsc::channel());
        let (gate, own) = (settings.window.first_gate(), spool.clone());
        let measure = move || {
            gpuscope_energy::measure(gate.earliest_ns..gate.deadline_ns, clock::now_ns, &stopped, |news| {
                own.log(HostEvent::Energy(news))
            });
            drop::<Sender<()>>(running);
        };
        let _ = thread::Builder::new().spawn(measure);
        Some(Self { spool, stop, ended })
    }

    pub fn finish(self) {
        drop(self.stop);
        let _ = self.ended.recv_timeout(PATIENCE);
        self.spool.close();
    }
}
