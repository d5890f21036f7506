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
