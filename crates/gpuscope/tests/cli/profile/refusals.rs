//! Without counters, a profile names the cause and the remedy, and still has times and launch statistics.

use std::fs;

use serde_json::json;

use super::*;

#[track_caller]
fn assert_has_the_rest(bench: &Bench, ran: Ran) {
    ran.shows("device=4 runs=4");
    assert_eq!(bench.kernel_counts(), json!({"first": 3, "second": 1}));
    assert_eq!((bench.values(DURATION), bench.values("launch__grid_size")), (vec![1000.0; 3], vec![1.0; 3]));
    assert_eq!(bench.problems(), ["counters_refused"]);
}

#[test]
fn each_refusal_has_its_cause_and_remedy() {
    for (fault, cause, remedy) in [
        ("cuptiProfilerInitialize:1+:35", "only to administrators", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("cuptiProfilerGetCounterAvailability:1+:35", "only to administrators", "--cap-add SYS_ADMIN"),
        ("cuptiRangeProfilerEnable:1+:43", "this MIG instance", "Profile on a whole GPU"),
        ("cuptiRangeProfilerEnable:1+:41", "confidential computing", "devtools mode"),
        ("cuptiRangeProfilerEnable:1+:40", "this virtual GPU", "enable_profiling=1"),
    ] {
        let bench = Bench::new();
        let ran = bench.profile_failing(fault, "", "run:3:first run:1:second").says(cause).says(remedy);
        assert_has_the_rest(&bench, ran);
    }
}

/// The words depend on whether a known holder, such as DCGM, is running on this machine.
#[test]
fn counters_that_another_process_holds_are_said_to_be_held() {
    for function in ["cuptiRangeProfilerEnable", "cuptiRangeProfilerSetConfig", "cuptiRangeProfilerStart"] {
        let bench = Bench::new();
        let ran = bench
            .profile_failing(&format!("{function}:1+:26"), "", "run:3:first run:1:second")
            .says("holds them");
        let advice = bench.table("diagnostics")[0]["advice"].to_string();
        assert!(advice.contains("dcgmi profile --pause") || advice.contains("has ended"), "{advice}");
        assert_has_the_rest(&bench, ran);
    }
}

#[test]
fn a_cupti_without_the_functions_is_too_old() {
    let (bench, function) = (Bench::new(), b"cuptiProfilerHostInitialize");
    let (mut library, path) = (fs::read(&STANDIN.library).unwrap(), bench.path("libcupti.so.12"));
    // The names that the loader looks up come first in the file.
    let place = library.windows(function.len()).position(|bytes| bytes == function).unwrap();
    library[place] = b'_';
    fs::write(&path, library).unwrap();
    let ran = run(bench.profiler("", "run:3:first run:1:second show").env("STANDIN", path)).exits(0);
    assert_has_the_rest(
        &bench,
        ran.says("this CUPTI is too old").says("Install a CUPTI as new as the driver"),
    );
}
