//! Has a C++ compiler check what we take NVIDIA's headers to say.

use std::fmt::Write;

use gpuscope_nvidia::metrics::params::Layout;
use gpuscope_test_support::{CudaRelease, compile_and_run};

/// C++ expressions, with the values that we take them to have.
pub type Claims = Vec<(String, usize)>;

macro_rules! numbers {
    ($prefix:literal: $($ours:expr => $theirs:ident),+ $(,)?) => {
        vec![$((format!("{}{}", $prefix, stringify!($theirs)), $ours as usize)),+]
    };
}

macro_rules! offsets {
    ($ours:ty => $theirs:literal: $($field:ident => $their_field:ident),+ $(,)?) => {
        vec![$((format!("offsetof({}, {})", $theirs, stringify!($their_field)), std::mem::offset_of!($ours, $field))),+]
    };
}

/// The size of each argument of a function, as the digits of one number.
const ARGUMENT_SIZES: &str = "template <class F> struct Sizes;
template <class R, class... A> struct Sizes<R(A...)> {
  static size_t digits() { size_t all = 0, each[] = {0, sizeof(A)...}; for (size_t one : each) all = all * 10 + one; return all; }
};";

pub fn check(release: &CudaRelease, headers: &str, claims: Claims) {
    let includes: String = headers.split(' ').map(|header| format!("#include <{header}>\n")).collect();
    let mut source =
        format!("{includes}#include <cstddef>\n#include <cstdio>\n{ARGUMENT_SIZES}\nint main() {{\n");
    for (expression, _) in &claims {
        writeln!(source, r#"printf("%zu\n", (size_t)({expression}));"#).unwrap();
    }
    let Some(printed) = compile_and_run(&(source + "}"), &release.include_flags()) else { return };
    assert_eq!(printed.lines().count(), claims.len());
    let wrong: Vec<_> = claims
        .iter()
        .zip(printed.lines())
        .filter(|((_, ours), theirs)| ours.to_string() != *theirs)
        .collect();
    assert!(wrong.is_empty(), "in CUDA {:?}: {wrong:#?}", release.version);
}

/// Claims that a function has this type.
pub fn signature(function: &str, status: &str, arguments: &str) -> (String, usize) {
    (format!("__is_same(decltype(&{function}), {status} (*)({arguments}))"), 1)
}

pub fn parameters(release: &CudaRelease, layouts: &[Layout]) -> Claims {
    let mut claims = Vec::new();
    for Layout { function, name, bytes, fields } in layouts {
        let status = if function.starts_with("cupti") { "CUptiResult" } else { "NVPA_Status" };
        claims.push(signature(function, status, &format!("{name} *")));
        for &(field, offset, size) in *fields {
            claims.push((format!("offsetof({name}, {field})"), offset));
            claims.push((format!("sizeof({name}::{field})"), size));
        }
        // Later releases add fields, and go by the size that they are told.
        let relation = if release.version <= (13, 0) { "==" } else { ">=" };
        let size = if name.ends_with("_Params") { "_STRUCT_SIZE" } else { "Size" };
        claims.push((format!("{name}{size} {relation} {bytes}"), 1));
    }
    claims
}
