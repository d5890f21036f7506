//! The program's results never change.

use serde_json::json;

use super::*;
use crate::bench::NO_PROBLEMS;

#[test]
fn a_replayed_kernel_has_the_effect_of_one_run_wherever_it_writes() {
    for (target, memory) in [
        ("target:device", "device"),
        ("hidden:device", "device"),
        ("target:variable", "variable"),
        ("target:managed", "managed"),
    ] {
        let bench = Bench::new();
        bench.profile("", &format!("{target} run:3:add")).shows(&format!("{memory}=3 runs=7"));
        assert_eq!(
            bench.metric(BYTES_WRITTEN, &["value", "merged_launches"]),
            json!([[32, null], [32, null]])
        );
        assert_eq!(bench.problems(), NO_PROBLEMS);
    }
}

#[test]
fn each_form_of_launch_is_replayed() {
    let bench = Bench::new();
    let steps =
        "run:1:plain form:cuLaunchKernelEx run:1:extended form:cuLaunchCooperativeKernel run:1:together";
    bench.profile("", steps).shows("device=3 runs=9");
    assert_eq!(bench.measured(), "plain extended together");
}

#[test]
fn what_another_thread_writes_to_pinned_memory_is_never_undone() {
    Bench::new().profile("", "busy:pinned run:2:add").shows("busy_pinned=6 device=2 runs=6");
}

#[test]
fn a_kernel_that_cannot_be_undone_gives_one_pass_for_each_launch() {
    for (steps, memory, reason) in [
        ("hidden:pinned run:3:add", "pinned=3", "using the memory of the host"),
        ("hidden:managed run:3:add", "managed=3", "managed memory that is no argument changed"),
        ("busy:managed run:3:add", "busy_managed=3 device=3", "managed memory that is no argument changed"),
        ("run:3:allocating", "device=3", "malloc and free on the device"),
        ("call:cuIpcGetMemHandle run:3:add", "device=3", "the program called cuIpcGetMemHandle"),
    ] {
        let bench = Bench::new();
        bench.profile("", steps).shows(&format!("{memory} runs=3")).says("without replay").says(reason);
        assert_eq!(bench.metric(BYTES_WRITTEN, &["value", "merged_launches"]), json!([[32, 2]]), "{steps}");
        assert_eq!(bench.problems(), ["not_replayed"]);
    }
}

#[test]
fn nothing_is_replayed_without_room_for_a_copy() {
    let bench = Bench::new();
    bench
        .profile_failing("cuMemAlloc_v2:1+:2", "", "run:3:add")
        .shows("device=3 runs=3")
        .says("no room for a copy");
    assert_eq!(bench.measured(), "add");
    assert_eq!(bench.problems(), ["not_flushed", "not_replayed"]);
}

#[test]
fn a_kernel_that_may_wait_for_the_host_or_for_peers_is_left_alone() {
    for (steps, memory, reason) in [
        (
            "target:pinned run:3:poll",
            "pinned=3",
            "No counters for poll: a kernel that is handed pinned memory",
        ),
        (
            "run:3:ncclDevKernel_AllReduce",
            "device=3",
            "No counters for ncclDevKernel_AllReduce: a kernel that waits for its peers",
        ),
    ] {
        let bench = Bench::new();
        bench.profile("", &format!("blocks:5 {steps}")).shows(&format!("{memory} runs=3")).says(reason);
        assert_eq!((bench.values("launch__grid_size"), bench.values(DURATION)), (vec![5.0], vec![]));
        assert_eq!(bench.problems(), ["not_profiled"]);
    }
}

/// `first` takes three passes. Each is started, stopped and, beside its flush, has one launch, which is the program's
/// own in the first.
#[test]
fn a_failure_among_the_passes_leaves_the_effect_of_one_run() {
    let faults = [
        ("cuptiRangeProfilerStart", 4..=6),
        ("cuptiRangeProfilerStop", 4..=6),
        ("cuptiRangeProfilerDecodeData", 3..=4),
        ("cuLaunchKernelEx", 6..=10),
    ];
    for (function, call) in
        faults.into_iter().flat_map(|(function, calls)| calls.map(move |call| (function, call)))
    {
        let (bench, fault) = (Bench::new(), format!("{function}:{call}:999"));
        let ran = bench.profile_failing(&fault, "", "run:1:first run:1:second run:1:third");
        assert!(ran.stdout.starts_with("device=3 "), "{fault}: {}", ran.stdout);
        ran.says(&format!("No counters for second: {function} gave"));
        assert_eq!(bench.measured(), "first third", "{fault}");
    }
}

#[test]
fn a_crash_keeps_the_kernels_that_were_done() {
    for (flags, expected) in [("", "first first second second"), ("--replay none", "first second")] {
        let bench = Bench::new();
        let ran = run(&mut bench.profiler(flags, "run:2:first run:2:second raise:9"));
        assert!(!ran.says("SIGKILL").status.success());
        assert_eq!(bench.measured(), expected);
    }
}

#[test]
fn the_launches_of_other_threads_are_never_undone() {
    let bench = Bench::new();
    bench
        .profile("--kernel ^(one|two)$ --launches-each 50", "race:5000:one,two,other")
        .shows("device=15000 runs=15200");
    assert_eq!(bench.values(BYTES_WRITTEN).len(), 100);
}

#[test]
fn a_gpu_that_never_becomes_idle_does_not_hold_the_program() {
    let bench = Bench::new();
    bench
        .profile("--patience 20ms", "stall run:3:add")
        .shows("device=3 runs=3")
        .says("the GPU did not become idle");
    assert_eq!(bench.measured(), "");
}

#[test]
fn memory_that_cannot_be_copied_either_way_is_not_replayed() {
    // The allocation and the module's variable are saved, and then written back as a trial.
    for call in 1..=4 {
        let bench = Bench::new();
        bench.profile_failing(&format!("cuMemcpyAsync:{call}+:1"), "", "run:2:add").shows("device=2 runs=2");
        assert_eq!((bench.measured(), bench.problems()), ("add".to_owned(), vec!["not_replayed".to_owned()]));
    }
}
