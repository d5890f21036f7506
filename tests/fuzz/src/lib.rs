//! Feeds any bytes to the parsers, and what they accept to the analyses. An error is fine, and a panic is a fault.

use std::fs;

use gpuscope_analysis::{
    Filter, View, copies, counters, cpu, energy, kernels, mpi, ranges, ranks, timeline_analysis,
};
use gpuscope_debugger::arrays::Layout;
use gpuscope_debugger::link::{Frames, frame};
use gpuscope_debugger::mi;
use gpuscope_debugger::protocol::{FromRank, FromShell, Hello, ToRank, ToShell};
use gpuscope_formats::import::{self, Wanted};
use gpuscope_nvidia::{cubin, sass};
use gpuscope_store::manifest::Command;
use gpuscope_store::{Recording, folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Parser = fn(&[u8]);

/// Stands between the files of a spool.
const SEPARATOR: &[u8] = b"--next file--";

fn analyse(recording: &Recording) -> gpuscope_store::Result<()> {
    let view = &View::new(recording, Filter::default())?;
    timeline_analysis::analyse(view, 4)?.add_cpu_findings(view)?;
    drop((kernels::shapes(view)?, copies::copies(view)?, ranges::ranges(view)?, counters::profiles(view)?));
    drop((cpu::lines(view)?, mpi::by_site(view)?, ranks::ranks(view)?, energy::energy(view)?));
    Ok(())
}

fn spool(mut bytes: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    let spool = root.path().join("spool/0/1");
    fs::create_dir_all(&spool).unwrap();
    folder::complete(root.path(), 0, &[Command::default()]).unwrap();
    for name in ["log", "buffers", "host", "totals"] {
        let end =
            bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(bytes.len());
        if end > 0 {
            fs::write(spool.join(name), &bytes[..end]).unwrap();
        }
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    analyse(&gpuscope_convert::open(root.path()).expect("any spool opens")).expect("its tables are sound");
}

fn importers(bytes: &[u8]) {
    let (input, root) = (tempfile::NamedTempFile::new().unwrap(), tempfile::tempdir().unwrap());
    fs::write(&input, bytes).unwrap();
    if import::convert(&[input.path().to_owned()], root.path(), Wanted::Everything, &|_, _| {}).is_ok() {
        analyse(&Recording::open(root.path(), None).expect("an import opens")).expect("its tables are sound");
    }
}

fn gdb_mi(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop((mi::parse(bytes), Layout::parse(&text).map(|layout| layout.npy_header())));
    let quoted = format!("~{}", mi::quote(&text));
    assert_eq!(mi::parse(quoted.as_bytes()), Some(mi::Record::Console(text.into_owned())));
}

fn cubins(bytes: &[u8]) {
    drop((cubin::launches(bytes), sass::fp16_arithmetic(bytes), sass::waiting_kernels(bytes)));
}

fn messages<Message: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let mut frames = Frames::default();
    frames.push(bytes);
    while let Ok(Some(message)) = frames.take::<Message>() {
        let mut again = Frames::default();
        again.push(&frame(&message));
        assert_eq!(frame(&again.take::<Message>().unwrap().unwrap()), frame(&message));
    }
}

fn wire(bytes: &[u8]) {
    let framed = [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for read in [
        messages::<Hello>,
        messages::<FromRank>,
        messages::<FromShell>,
        messages::<ToRank>,
        messages::<ToShell>,
    ] {
        read(bytes);
        read(&framed);
    }
}

pub fn parser(name: &str) -> Parser {
    match name {
        "spool" => spool,
        "importers" => importers,
        "gdb-mi" => gdb_mi,
        "cubins" => cubins,
        "wire" => wire,
        _ => panic!("{name:?} is no parser"),
    }
}
