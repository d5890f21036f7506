//! libFuzzer's entry. `GPUSCOPE_PARSER` names the parser.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<gpuscope_fuzz::Parser> =
    LazyLock::new(|| gpuscope_fuzz::parser(&std::env::var("GPUSCOPE_PARSER").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));
