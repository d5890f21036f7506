//! The counters that the kernel shows as files.

use std::path::Path;
use std::{fs, io};

use gpuscope_sys::host::sys_path;

use crate::{Count, Counter};

/// Cray's files go on with a unit and a time.
fn first_number(path: &Path) -> Result<u64, String> {
    let text = fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => format!("only root may read {}", path.display()),
        _ => format!("{}: {error}", path.display()),
    })?;
    let number = text.split_whitespace().next().and_then(|word| word.parse().ok());
    number.ok_or_else(|| format!("{} holds no number", path.display()))
}

/// AMD's packages have Intel's name here too. `intel-rapl-mmio` shows the same ones again.
pub fn packages() -> Result<Vec<Counter>, String> {
    let package = |zone: fs::DirEntry| {
        zone.file_name().to_str()?.strip_prefix("intel-rapl:")?.parse::<u32>().ok()?;
        let id =
            fs::read_to_string(zone.path().join("name")).ok().filter(|name| name.starts_with("package"))?;
        let (wrap, energy) = (zone.path().join("max_energy_range_uj"), zone.path().join("energy_uj"));
        let read = move || Ok(Count { microjoules: Some(first_number(&energy)?), watts: None });
        Some(Counter {
            id: id.trim().to_owned(),
            name: None,
            wrap_microjoules: first_number(&wrap).ok(),
            read: Box::new(read),
        })
    };
    let zones = fs::read_dir(sys_path("class/powercap")).into_iter().flatten().flatten();
    let mut found: Vec<_> = zones.filter_map(package).collect();
    found.sort_by_key(|package| package.id.clone());
    if found.is_empty() { Err("the kernel shows no RAPL counters".to_owned()) } else { Ok(found) }
}

pub fn node() -> Result<Vec<Counter>, String> {
    let folder = sys_path("cray/pm_counters");
    if !folder.is_dir() {
        return Err("there are no Cray pm_counters".to_owned());
    }
    let read = move || {
        let microjoules = Some(first_number(&folder.join("energy"))?.saturating_mul(1_000_000));
        Ok(Count { microjoules, watts: first_number(&folder.join("power")).ok().map(|watts| watts as f64) })
    };
    Ok(vec![Counter { id: "node".to_owned(), name: None, wrap_microjoules: None, read: Box::new(read) }])
}
