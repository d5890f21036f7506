//! Readable names for the host's functions: C++, Fortran, Rust, and what compilers make of OpenMP regions.

use super::demangle;

/// What follows the name of a function in that of a region. Clang's old ones have nothing before it.
const REGION_MARKS: [&str; 4] = ["._omp_fn.", ".omp_outlined", "..omp_par", ".extracted"];

/// LLVM Flang's `_QMmoduleFhostPname`: capitals mark the parts.
fn flang(symbol: &str) -> Option<String> {
    let parts = symbol.strip_prefix("_Q").filter(|parts| parts.starts_with(['M', 'F', 'P', 'Q']))?;
    Some(
        parts
            .split(|letter: char| letter.is_ascii_uppercase())
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("::"),
    )
}

fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let is_lower =
        |name: &&str| name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.ends_with('_');
    let external = symbol.strip_suffix('_').filter(is_lower);
    // Intel's, for a module's procedure and for an internal one.
    let intel = || external?.split_once("_mp_").or_else(|| external?.split_once("_IP_"));
    let joined = gnu().or_else(intel).map(|(outer, name)| format!("{outer}::{name}"));
    let external = external.filter(|name| !name.contains(|letter: char| letter.is_ascii_uppercase()));
    joined
        .or_else(|| flang(symbol))
        .or_else(|| external.or((symbol == "MAIN__").then_some("MAIN")).map(str::to_owned))
}

/// Its older symbols are valid C++ ones too, that end with a hash.
fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    let without_hash = format!("{name:#}");
    (symbol.starts_with("_R") || without_hash != name.to_string()).then_some(without_hash)
}

/// `None` for an OpenMP region whose symbol does not say what function it is in.
pub fn host_function(symbol: &str) -> Option<String> {
    let region = REGION_MARKS.iter().find_map(|mark| symbol.split_once(mark));
    // After a dot come a compiler's marks for its copies and parts. Go's and Rust's names have dots of their own.
    let is_mark = |part: &str| {
        part.bytes().all(|byte| byte.is_ascii_digit())
            || ["cold", "part", "isra", "constprop", "lto_priv", "llvm", "localalias", "specialized"]
                .contains(&part)
    };
    let mut plain = region.map_or(symbol, |(function, _)| function);
    while let Some((function, _)) =
        plain.rsplit_once('.').filter(|(function, part)| !function.is_empty() && is_mark(part))
    {
        plain = function;
    }
    let name = rust(plain)
        .or_else(|| demangle(plain))
        .or_else(|| fortran(plain))
        .unwrap_or_else(|| plain.to_owned());
    match region.map(|(_, rest)| rest.split('.').find(|part| part.parse::<u32>().is_ok())) {
        None => Some(name),
        Some(_) if plain.is_empty() => None,
        Some(number) => Some(format!("{name} (OpenMP region {})", number.unwrap_or("0"))),
    }
}

/// Whether it is named as the calls of an API are, such as `cudaMalloc` for `cuda`.
pub fn is_call_of(api: &str, symbol: &str) -> bool {
    let rest = symbol.trim_start_matches('_').strip_prefix(api);
    rest.is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_uppercase()))
}

/// The C name of an MPI function, from that of any binding.
pub fn mpi_function(symbol: &str) -> Option<String> {
    let lower = symbol.to_ascii_lowercase();
    let name = ["mpi_", "pmpi_", "ompi_"]
        .iter()
        .find_map(|prefix| lower.strip_prefix(prefix))?
        .trim_end_matches('_');
    let binding = ["_f08ts", "_f08", "_f"].iter().find_map(|suffix| name.strip_suffix(suffix));
    // Open MPI's other functions are its own.
    let name = binding.or((!lower.starts_with("ompi_")).then_some(name))?;
    let (first, rest) = name.strip_suffix("_c").unwrap_or(name).split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}
