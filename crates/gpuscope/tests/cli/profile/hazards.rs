//! Rare programs that replay could hang or change.

use super::*;

#[test]
fn a_kernel_that_cannot_be_launched_again_keeps_its_effect() {
    // The first call is the flush before the program's own launch.
    let ran = Bench::new().profile_failing("cuLaunchKernelEx:2+:1", "", "run:1:add");
    assert!(ran.stdout.starts_with("device=1 "), "{}", ran.stdout);
}

#[test]
fn a_kernel_that_is_handed_memory_of_another_context_has_the_effect_of_one_run() {
    let ran = Bench::new().profile("", "target:foreign run:2:add");
    assert!(ran.stdout.starts_with("foreign=2 "), "{}", ran.stdout);
}

#[test]
fn a_launch_from_the_constructor_of_a_library_returns() {
    let bench = Bench::new();
    let source = "#include <csignal>\nint raised = std::raise(SIGUSR1);";
    let Some(()) = gpuscope_test_support::compile(source, &["-shared", "-fPIC"], &bench.path("early.so"))
    else {
        return;
    };
    let ran = bench.profile("--patience 1s", "run:1:add loading:./early.so");
    assert!(ran.stdout.starts_with("device=2 "), "{}", ran.stdout);
}

#[test]
fn a_kernel_that_waits_for_a_later_one_is_left_to_run() {
    let bench = Bench::new();
    let ran = bench.profile("--patience 1s", "run:1:first run:1:waiting_for_ever run:1:later");
    ran.shows("device=3 runs=5").says("No counters for waiting_for_ever: it had not ended after --patience");
    assert_eq!(bench.measured(), "first");
}

#[test]
fn a_kernel_that_could_wait_and_does_not_is_measured_by_replay_only() {
    let bench = Bench::new();
    bench.profile("", "run:1:waiting").shows("device=1 runs=4");
    assert_eq!((bench.measured(), bench.problems()), ("waiting".to_owned(), vec![]));
    for (flags, steps) in [("--replay none", "run:3:waiting"), ("", "hidden:pinned run:3:waiting")] {
        let bench = Bench::new();
        let ran = bench
            .profile(flags, steps)
            .says("No counters for waiting: it has a loop that may wait for later work");
        assert!(ran.stdout.ends_with("=3 runs=3\n"), "{}", ran.stdout);
    }
}

#[test]
fn what_a_kernel_that_is_not_measured_leaves_in_data_is_safe_too() {
    Bench::new()
        .profile("--kernel ^add", "run:1:owner borrow:owner run:1:add")
        .shows("device=1 borrowed=1 runs=4");
    let ran = Bench::new().profile("--kernel ^add", "run:1:allocating run:2:add");
    ran.shows("device=3 runs=3").says("malloc on the device");
}

#[test]
fn ordinary_kernels_are_replayed_where_kernels_can_use_any_memory() {
    use gpuscope_nvidia::replay::{INTEGRATED_ATTRIBUTE, PAGEABLE_ACCESS_ATTRIBUTE};
    let with = |attribute: u32| {
        run(Bench::new().profiler("", "run:2:add show").env("STANDIN_ATTRIBUTE", attribute.to_string()))
            .exits(0)
    };
    with(PAGEABLE_ACCESS_ATTRIBUTE).shows("device=2 runs=6");
    with(INTEGRATED_ATTRIBUTE).shows("device=2 runs=2").says("this GPU shares its memory with the CPU");
}
