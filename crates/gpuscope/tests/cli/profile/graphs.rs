//! The kernels of CUDA graphs.

use super::*;
use crate::bench::NO_PROBLEMS;

#[test]
fn each_node_finds_what_those_before_it_left_and_the_graph_has_the_effect_of_one_run() {
    let bench = Bench::new();
    bench.profile("--metrics probe__input_a.sum", "rungraph:3:first,second").shows("device=6 runs=14");
    assert_eq!(bench.values("probe__input"), [0.0, 1.0, 2.0, 3.0]);
    assert_eq!(bench.problems(), NO_PROBLEMS);
}

#[test]
fn one_node_can_be_chosen() {
    let bench = Bench::new();
    let flags = "--metrics probe__input_a.sum --kernel second --launch-skip 1 --launch-count 1";
    bench.profile(flags, "rungraph:3:first,second,third").shows("device=9 runs=12");
    assert_eq!(bench.values("probe__input"), [4.0]);
}

#[test]
fn a_graph_that_cannot_be_run_again_is_left_alone_and_that_is_said() {
    for (flags, steps, memory, reason) in [
        ("", "hidden:pinned rungraph:2:first,second", "pinned=4", "using the memory of the host"),
        ("", "hidden:managed rungraph:2:first,second", "managed=4", "managed memory that is no argument"),
        ("", "rungraph:2:first,ncclDevKernel_AllReduce", "device=4", "waits for its peers"),
        ("--replay none", "rungraph:2:first,second", "device=4", "only by replay"),
    ] {
        Bench::new().profile(flags, steps).shows(&format!("{memory} runs=4")).says("CUDA graph").says(reason);
    }
}

#[test]
fn a_failure_among_the_nodes_leaves_the_effect_of_one_run() {
    for fault in ["cuLaunchKernelEx:8+:999", "cuptiRangeProfilerStop:6:999"] {
        let bench = Bench::new();
        let ran = bench.profile_failing(fault, "", "rungraph:1:first,second,third").says("No counters for");
        assert!(ran.stdout.starts_with("device=3 "), "{fault}: {}", ran.stdout);
        assert_eq!(bench.measured(), "first", "{fault}");
    }
}
