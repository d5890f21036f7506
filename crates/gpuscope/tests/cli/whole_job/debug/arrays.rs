//! `stats`, `plot` and `dump` on C++.

use std::fs;

use super::{ARRAYS, Shell, bench_with};

#[test]
fn arrays_are_summed_drawn_and_written_with_their_types() {
    let Some(bench) = bench_with(ARRAYS) else { return };
    let mut shell = Shell::of(&bench, "-n 2 --launcher \"$plain\" -- ./arrays");
    shell.runs_to("ready").ask("up");
    shell.gives("stats grid", "0-1: count 6; min 1.0; max 6.0; mean 3.5; first NaN or Inf none");
    shell.says("stats small", "min 1.0; max 60000.0; mean 20001.0").says("stats waves", "min 5.0; max 10.0");
    shell.gives(
        "stats large",
        "0-1: count 10; min -1.0; max 2.0; mean 1.625; first NaN or Inf NaN at 7, 2 in all",
    );
    shell
        .says("stats pointer[0]@argc+2", "count 3; min 2.0")
        .says("stats pointer", "Give a length, as in pointer[0]@1000.");
    shell.says("stats alias", "count 1; min 2.0").says("stats row", "count 3; min 4.0");
    shell.says("stats none", "none is empty.").says("1 stats grid[$RANK$]", "min 4.0");
    shell.says("plot large", "• ranks 0-1 Not drawn, on ranks 0-1: NaN at 7");

    shell.gives("dump pointer[2]@2", "0-1: Wrote 16 B to pointer[2]@2.dmp.RANK");
    assert_eq!(
        fs::read(bench.path("pointer[2]@2.dmp.1")).unwrap(),
        [2f64, -1.0].map(f64::to_ne_bytes).concat()
    );
    shell.says("dump --npy grid", "grid.RANK.npy").says("0 dump grid[2/2]", "grid[2_2].dmp.RANK");
    let file = fs::read(bench.path("grid.0.npy")).unwrap();
    assert!(
        String::from_utf8_lossy(&file).contains("{'descr': '<f4', 'fortran_order': False, 'shape': (2,3,)}")
    );
    assert_eq!(file[128..], [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_ne_bytes).concat());
    shell.gives(
        "dump nosuchvar",
        "0-1: No symbol \"nosuchvar\" in current context.\nnothing was written for ranks 0-1.",
    );
    shell.says("dump ((int *) 8)[0]@4", "Cannot access memory");
    assert_eq!(gpuscope_test_support::files_matching(&bench.path(""), "*.dmp.*").len(), 3);

    shell
        .says("1 set var ((float *) grid)[0] = 9", "")
        .says("plot --svg a.svg grid[0 < 1 ? 0 : 1]", "Wrote a.svg");
    let text = fs::read_to_string(bench.path("a.svg")).unwrap();
    let svg = roxmltree::Document::parse(&text).unwrap();
    assert_eq!(svg.descendants().filter(|node| node.has_tag_name("path")).count(), 2);
    assert!(svg.descendants().any(|node| node.text() == Some("grid[0 < 1 ? 0 : 1]")));
}

#[test]
fn an_array_of_100_mb_works() {
    let Some(bench) = bench_with(ARRAYS) else { return };
    let mut shell = Shell::start(&bench, "LARGE=1 exec $debug --format json -- ./arrays");
    shell.runs_to("ready").ask("up");
    shell.says("stats pointer[0]@13107200", "count 13107200; min -1.0; max 2.0; mean 1.99999977");
    shell.gives("dump large", "0: Wrote 100 MiB to large.dmp.RANK");
    assert_eq!(fs::metadata(bench.path("large.dmp.0")).unwrap().len(), 100 << 20);
}

#[test]
fn a_length_that_is_garbage_does_not_end_the_rank() {
    let Some(bench) = bench_with(ARRAYS) else { return };
    let mut shell = Shell::start(&bench, "exec $debug --format json -- ./arrays");
    shell.runs_to("ready").ask("up");
    let garbage = "(*(double (*)[1000000]) pointer)@2000000000";
    shell.says(&format!("stats {garbage}"), "would take more memory than its host has free");
    shell.says(&format!("print {garbage}"), "more than max-value-size");
    shell.says("stats pointer[0]@2", "count 2;");
}
