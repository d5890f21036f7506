//! Which launches are profiled.

use super::*;

/// The word that each profiled launch found, which is the number of launches before it.
#[track_caller]
fn chosen(flags: &str, steps: &str) -> Vec<f64> {
    let bench = Bench::new();
    bench.profile(&format!("--metrics probe__input_a.sum {flags}"), steps);
    bench.values("probe__input")
}

#[test]
fn two_launches_of_each_kernel_and_shape_are_the_default() {
    let steps = "run:3:one run:3:other blocks:2 run:3:one blocks:1 run:1:one";
    assert_eq!(chosen("", steps), [0.0, 1.0, 3.0, 4.0, 6.0, 7.0]);
    assert_eq!(chosen("--launches-each 1", steps), [0.0, 3.0, 6.0]);
}

#[test]
fn a_kernel_is_chosen_by_its_symbol_or_its_name() {
    let steps = "run:1:_Z4gemmPf run:1:_Z9gemm_tailPf run:1:_Z4copyPi";
    for (pattern, expected) in
        [("gemm", &[0.0, 1.0][..]), ("^gemm$", &[0.0]), (r"\(int\*\)", &[2.0]), ("_Z9", &[1.0])]
    {
        assert_eq!(chosen(&format!("--kernel {pattern}"), steps), expected, "{pattern}");
    }
}

#[test]
fn launches_are_skipped_and_counted_among_those_that_match() {
    let steps = "run:2:other run:3:one run:2:other run:4:one";
    assert_eq!(chosen("--launch-count 3", steps), [0.0, 1.0, 2.0]);
    assert_eq!(chosen("--launch-skip 4", steps), [4.0, 5.0, 6.0, 7.0]);
    assert_eq!(chosen("--kernel one --launch-skip 2 --launch-count 4", steps), [4.0, 7.0, 8.0, 9.0]);
}

#[test]
fn a_range_chooses_the_launches_inside_it() {
    let steps = "run:2:add push:other run:1:add pop push:step run:1:add pop run:1:add push:step push:inner run:2:add pop pop";
    assert_eq!(chosen("--range step", steps), [3.0, 5.0]);
    assert_eq!(chosen("--range step --launch-skip 2", steps), [6.0]);
}

#[test]
fn shapes_that_never_repeat_are_cut_off_and_that_is_said() {
    let (bench, steps) = (Bench::new(), (1..=20).map(|blocks| format!("blocks:{blocks} run:1:add ")));
    bench.profile("", &steps.collect::<String>()).says("No counters for the later shapes of add");
    assert_eq!(bench.values("launch__grid_size"), Vec::from_iter((1..=16).map(f64::from)));
}

#[test]
fn it_is_said_when_nothing_was_chosen() {
    for flags in ["--kernel absent", "--launch-skip 3", "--range absent"] {
        Bench::new().profile(flags, "run:3:add").shows("device=3 runs=3").says("No kernel was profiled");
    }
}
