//! Ranks, OpenMP and files.

use gpuscope_model::events::Call;
use gpuscope_model::files::{IoCall, IoOperation};
use gpuscope_model::host::Thread;
use serde_json::json;

use super::model::{MAIN_THREAD, MS, Model, US, allreduce, assert_has};
use crate::bench::{Bench, columns, run};

#[test]
fn a_rank_is_its_main_thread_and_nothing_counts_twice() {
    let (mut ranks, mut script) = (Model::ranks(2), Model::lone());
    let mut child = ranks[0].clone();
    child.work("gzip", 5000 * MS);
    script.work("sh", 9000 * MS);
    ranks[0].threads.push(Thread { thread: 101, cores: Some("8".into()), ..Thread::default() });
    ranks[0].region("solve@a.c:4", &[100 * MS, 200 * MS]).write_file("out", 1, 1 << 20, 50 * MS);
    ranks[0].launch(MS).cuda("cudaDeviceSynchronize", 250 * MS - 5 * US);
    // One inside MPI, and one on another thread.
    for (thread, start_ns) in [(MAIN_THREAD, 600 * MS), (101, 0)] {
        ranks[0].calls.push(Call {
            start_ns,
            duration_ns: 70 * MS,
            thread,
            name: "cuMemcpy".into(),
            ..Call::default()
        });
    }
    allreduce(&mut ranks, 500 * MS);
    let bench = Bench::with_job(ranks.into_iter().chain([child, script]));
    let rows = bench.table("ranks");
    assert_eq!(
        columns(
            &rows,
            &["rank", "host", "cores", "threads", "gpu", "gpu_name", "peak_memory_bytes", "time_ns"]
        ),
        json!([
            [0, "n0", "0-3,8", 2, "0", "Modelled GPU", 100 << 20, 1000 * MS],
            [1, "n0", "0-3", 1, null, null, 100 << 20, 1000 * MS]
        ])
    );
    assert_eq!(
        columns(&rows, &["user_pct", "openmp_pct", "mpi_pct", "cuda_pct", "io_pct"]),
        json!([[10.0, 10.0, 50.0, 25.0, 5.0], [0.0, 0.0, 100.0, 0.0, 0.0]])
    );
    assert_has(&bench.printed("report --table ranks"), "██▓▓░░░░░░░░░░▒▒▒▒▒▄");
    run(&mut bench.gpuscope("report run --table ranks --to 1s")).exits(0).says("of the whole run");
}

#[test]
fn a_lone_program_is_the_rank_and_not_its_shell() {
    let (mut shell, mut program) = (Model::lone(), Model::lone());
    shell.now_ns = 1010 * MS;
    program.work("main@a.c:1", 1000 * MS).usage().mpi_ns = None;
    let rows = Bench::with_job([shell, program]).table("ranks");
    assert_eq!(
        columns(&rows, &["rank", "time_ns", "user_pct", "mpi_pct"]),
        json!([[0, 1000 * MS, 100.0, null]])
    );
}

#[test]
fn many_ranks_fold_into_groups_and_outliers() {
    let mut ranks = Model::ranks(40);
    for rank in &mut ranks {
        rank.now_ns = match rank.process.rank {
            17 => 1000 * MS,
            number @ ..20 => 500 * MS + i64::from(number) * MS,
            _ => 200 * MS,
        };
    }
    allreduce(&mut ranks, 0);
    let bench = Bench::with_job(ranks);
    let text = bench.printed("report --table ranks");
    let groups: Vec<_> = text.lines().skip(2).map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(groups, ["0-16,18-19", "17", "20-39"], "{text}");
    assert_eq!(bench.printed("report --table ranks --top 1").lines().count(), 3);
    assert_eq!(bench.table("ranks").len(), 40);
}

#[test]
fn regions_have_work_barriers_and_imbalance() {
    let mut model = Model::lone();
    model.region("relax@a.c:48", &[100 * MS, 100 * MS, 200 * MS, 400 * MS]).work("main@a.c:1", 500 * MS);
    model.region("even@a.c:60", &[100 * MS; 4]);
    let bench = Bench::with_job([model]);
    assert_eq!(
        columns(
            &bench.table("openmp"),
            &["function", "line", "threads", "total_ns", "work_ns", "barrier_ns", "imbalance_pct"]
        ),
        json!([
            ["relax", 48, 4, 400 * MS, 200 * MS, 200 * MS, 50.0],
            ["even", 60, 4, 100 * MS, 100 * MS, 0, 0.0]
        ])
    );
    assert_eq!(
        columns(&bench.table("openmp_split"), &["parallel_ns", "barrier_ns", "serial_ns"]),
        json!([[300 * MS, 200 * MS, 500 * MS]])
    );
}

#[test]
fn files_go_by_totals_and_in_a_period_by_calls() {
    let mut ranks = Model::ranks(3);
    for rank in &mut ranks[1..] {
        rank.write_file("=shared\x1b.bin", 10, 100_000, MS);
        let (path, operation) = (rank.files[0].path.clone(), IoOperation::Write);
        let call = |start_ns| IoCall {
            start_ns,
            duration_ns: 100 * US,
            thread: MAIN_THREAD,
            path: path.clone(),
            operation,
            bytes: 100_000,
        };
        rank.io_calls = vec![call(0), call(500 * US)];
    }
    let bench = Bench::with_job(ranks);
    let names = [
        "read_bytes",
        "written_bytes",
        "write_ns",
        "writes",
        "written_bytes_per_s",
        "read_bytes_per_s",
        "ranks",
    ];
    assert_eq!(
        columns(&bench.table("files"), &names),
        json!([[0, 2_000_000, 2 * MS, 20, 1_000_000_000, null, "1-2"]])
    );
    assert_eq!(
        columns(&bench.table("files --from 1us"), &["written_bytes", "writes"]),
        json!([[200_000, 2]])
    );
    assert_has(&bench.printed("report --table files --format csv"), "'=shared\\u{1b}.bin");
    assert!(!bench.printed("report").contains('\x1b'));
    let trace: serde_json::Value = serde_json::from_str(&bench.printed("export --to chrome -o -")).unwrap();
    let writes: Vec<_> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "io").collect();
    assert_eq!((writes.len(), &writes[0]["args"]["bytes"]), (4, &json!(100_000)));
}
