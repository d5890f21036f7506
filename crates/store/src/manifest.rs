//! The recording's JSON files: the manifest, a file for each command, and an index for each process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use gpuscope_model::resources::{Ending, ProcessId};
use gpuscope_model::secrets;
use gpuscope_scratch::{Access, Draft};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::error::{AtPath, Error, Result};

pub const FORMAT_VERSION: u64 = 1;
const FORMAT_NAME: &str = "gpuscope";
const MAX_JSON_BYTES: u64 = 16 << 20;

pub(crate) const MANIFEST_FILE: &str = "manifest.json";
pub(crate) const COMMANDS_FOLDER: &str = "commands";
pub(crate) const INDEX_FOLDER: &str = "index";
pub(crate) const SUMMARIES_FOLDER: &str = "summaries";
/// Holds `COMMAND/PROCESS` for each process that is not converted yet.
pub const SPOOL_FOLDER: &str = "spool";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    pub written_by: String,
    /// Reports count time from here.
    pub start_ns: i64,
    /// Set when several recorders under one launcher share the folder.
    pub job: Option<String>,
}

impl Manifest {
    pub fn new(start_ns: i64, job: Option<String>) -> Self {
        let (format, written_by) = (FORMAT_NAME.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        Self { format, version: FORMAT_VERSION, written_by, start_ns, job }
    }

    pub(crate) fn write(&self, root: &Path, access: Option<&Access>) -> Result<()> {
        let path = root.join(MANIFEST_FILE);
        Draft::new(&path, access).and_then(|draft| fill(draft, &to_json(self))).at(&path)
    }

    /// Whether a path is meant as a recording, sound or not.
    pub fn is_at(root: &Path) -> bool {
        match Self::read(root) {
            Err(Error::NotARecording(_) | Error::NotFound(_)) => false,
            Err(Error::Damaged { .. }) => root.join(COMMANDS_FOLDER).is_dir(),
            _ => true,
        }
    }

    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(MANIFEST_FILE);
        match fs::metadata(&path) {
            Ok(found) if found.is_file() => {}
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(cause).at(root),
            _ if root.join(COMMANDS_FOLDER).is_dir() && root.join(INDEX_FOLDER).is_dir() => {
                return Err(Error::damaged(&path, "it is missing"));
            }
            _ if root.exists() => return Err(Error::NotARecording(root.to_owned())),
            _ => return Err(Error::NotFound(root.to_owned())),
        }
        // The version comes first, because a newer manifest may differ in everything else.
        let value: serde_json::Value = read_json(&path)?;
        if value["format"] != FORMAT_NAME {
            return Err(Error::NotARecording(root.to_owned()));
        }
        match value["version"].as_u64() {
            Some(version) if version > FORMAT_VERSION => {
                let written_by = value["written_by"].as_str().unwrap_or("of its time").to_owned();
                Err(Error::TooNew { path: root.to_owned(), version, written_by })
            }
            _ => serde_json::from_value(value).map_err(|cause| Error::damaged(&path, cause)),
        }
    }
}

/// One run of `gpuscope record`, of which a launcher has one for each rank, or one imported trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The recorder's rank, or 0.
    pub id: u32,
    pub rank_count: Option<u32>,
    /// Masked in the file, and in a [`crate::Recording`].
    #[serde(serialize_with = "serialize_masked")]
    pub arguments: Vec<String>,
    pub host: String,
    /// Tells whether the pids below can be looked up from here.
    pub machine: String,
    pub recorder_pid: u32,
    pub pid: Option<u32>,
    pub start_ns: i64,
    /// `None`, like the ending, until the recorder has seen the command end.
    pub end_ns: Option<i64>,
    pub ending: Option<Ending>,
    /// The tool that the environment would have injected in our place.
    pub replaced_tool: Option<String>,
    /// Whether it was to be recorded only in a range, or ended within the delay.
    #[serde(default)]
    pub awaited_window: bool,
    /// What kind of trace this was imported from. The arguments are then its files.
    pub imported_from: Option<String>,
    /// Whether its recorder was still at work when the recording was opened; `None` if unknown.
    #[serde(skip)]
    pub is_running: Option<bool>,
}

fn serialize_masked<S: Serializer>(
    arguments: &[String],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    secrets::mask_arguments(arguments).serialize(serializer)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSummary {
    pub rows: u64,
    pub bytes: u64,
    pub crc32: u32,
}

/// Written after a process's tables, which count only once it is there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub command: u32,
    /// Empty tables have no file.
    pub tables: BTreeMap<String, FileSummary>,
}

pub(crate) fn command_path(root: &Path, id: u32) -> PathBuf {
    root.join(COMMANDS_FOLDER).join(format!("{id}.json"))
}

pub fn index_path(root: &Path, process: ProcessId) -> PathBuf {
    root.join(INDEX_FOLDER).join(format!("{process}.json"))
}

pub(crate) fn summary_path(root: &Path, process: ProcessId) -> PathBuf {
    root.join(SUMMARIES_FOLDER).join(format!("{process}.bin"))
}

pub(crate) fn table_path(root: &Path, table: &str, process: ProcessId) -> PathBuf {
    root.join(table).join(format!("{process}.parquet"))
}

/// The entries of a folder that are named by a number and this suffix, in order.
pub fn numbered_entries(folder: &Path, suffix: &str) -> Result<Vec<(u64, PathBuf)>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.at(folder)?,
    };
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_suffix(suffix)?.parse().ok()?, entry.path()))
    };
    let mut found: Vec<_> = entries.flatten().filter_map(numbered).collect();
    found.sort();
    Ok(found)
}

/// Refuses a pipe or device, on which reading could wait or go on for ever.
pub(crate) fn open_regular(path: &Path) -> Result<File> {
    match fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::damaged(path, "it is missing")),
        Ok(found) if !found.is_file() => Err(Error::damaged(path, "it is not a regular file")),
        _ => File::open(path).at(path),
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(MAX_JSON_BYTES).read_to_end(&mut bytes).at(path)?;
    serde_json::from_slice(&bytes).map_err(|cause| Error::damaged(path, cause))
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("these types have only string keys");
    bytes.push(b'\n');
    bytes
}

/// It may be there already.
pub(crate) fn make_folder(folder: &Path, access: Option<&Access>) -> Result<()> {
    match fs::create_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made
            .and_then(|()| access.map_or(Ok(()), |access| File::open(folder).map(|new| access.give_to(&new))))
            .at(folder),
    }
}

/// For a file in one of a recording's folders. Whoever may read the manifest may read it too, and nobody else.
pub(crate) fn draft_of(path: &Path) -> Result<Draft> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let access = Access::of(&folder.with_file_name(MANIFEST_FILE));
    make_folder(folder, access.as_ref())?;
    Draft::new(path, access.as_ref()).at(folder)
}

fn fill(mut draft: Draft, bytes: &[u8]) -> io::Result<()> {
    draft.write_all(bytes)?;
    draft.commit().map(drop)
}

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    fill(draft_of(path)?, bytes).at(path)
}
