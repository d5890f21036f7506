//! CUPTI's units in the spelling of imported profiles, so that one analysis reads both.

/// CUPTI says whose cycles or sectors it counts, as in `l2_sector`. The metric's name says so already.
fn plain(word: &str) -> &str {
    match word {
        "nanosecond" => "ns",
        "second" => "s",
        "percent" => "%",
        "instruction" => "inst",
        "cta" => "block",
        _ if word.ends_with("_cycle") => "cycle",
        _ if word.ends_with("_sector") => "sector",
        _ if word.ends_with("_request") => "request",
        _ if word.ends_with("_wavefront") => "wavefront",
        _ if word.ends_with("_conflict") => "conflict",
        _ => word,
    }
}

pub fn normalise(unit: &str) -> Option<String> {
    let unit = unit.split('/').map(plain).collect::<Vec<_>>().join("/");
    match unit.as_str() {
        "" => None,
        "cycle/s" => Some("hz".to_owned()),
        _ => Some(unit),
    }
}
