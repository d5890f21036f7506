//! MPI by call, site, size and pair, and the waiting in it.

use gpuscope_model::mpi::{MessageTotal, MpiCall, MpiKind};
use serde_json::json;

use super::model::{MS, Model, US, allreduce, assert_has, jacobi, send};
use crate::bench::{Bench, columns, run};

const SPLIT: [&str; 5] = ["count", "total_ns", "wait_ns", "transfer_ns", "wait_estimated"];

#[test]
fn collectives_are_split_into_waiting_and_transfer() {
    let bench = Bench::with_job(jacobi());
    assert_eq!(
        columns(&bench.table("mpi --name Allreduce"), &SPLIT),
        json!([[40, 1500 * MS + 400 * US, 1500 * MS, 400 * US, false]])
    );
    assert_eq!(
        columns(&bench.table("mpi --name Send"), &["count", "bytes", "wait_ns"]),
        json!([[60, 60 * 8192, null]])
    );
    // A rank that is left out is still waited for.
    assert_eq!(bench.table("mpi --rank 2 --to 0.15s")[0]["wait_ns"], 50 * MS);
    assert_eq!(
        columns(
            &bench.table("mpi_sites --top 1"),
            &["name", "function", "file", "line", "wait_ns", "max_rank"]
        ),
        json!([["MPI_Allreduce", "main", "/src/app.c", 13, 1500 * MS, 1]])
    );
    assert_eq!(
        columns(&bench.table("message_sizes"), &["name", "size_bytes", "count"]),
        json!([["MPI_Allreduce", 8, 40], ["MPI_Send", 8192, 60]])
    );
    assert_eq!(bench.table("message_sizes --from 0"), bench.table("message_sizes"));
}

#[test]
fn capped_rows_give_exact_totals_and_an_estimated_wait() {
    let mut ranks = jacobi();
    ranks[3].mpi_calls.retain(|call| call.start_ns < 500 * MS);
    ranks[3].usage().untraced_mpi_calls = 15;
    let bench = Bench::with_job(ranks);
    assert_eq!(
        columns(&bench.table("mpi --name Allreduce"), &SPLIT),
        json!([[40, 1500 * MS + 400 * US, 1500 * MS, 400 * US, true]])
    );
    assert_has(&bench.printed("report --table mpi"), "~1.50 s");
    run(&mut bench.gpuscope("report run --table mpi --from 0.2s"))
        .exits(0)
        .says("15 MPI or I/O calls came too fast");
}

#[test]
fn launches_and_communicators_are_matched_apart() {
    let (mut first, mut second) = (Model::ranks(4), Model::ranks(4));
    (first[0].now_ns, first[2].now_ns) = (10 * MS, 30 * MS);
    first.chunks_mut(2).for_each(|half| allreduce(half, MS));
    second.iter_mut().for_each(|rank| (rank.process.start_ns, rank.now_ns) = (100 * MS, 100 * MS));
    second[1].now_ns += 5 * MS;
    second.chunks_mut(2).for_each(|half| allreduce(half, MS));
    let bench = Bench::with_job(first.into_iter().chain(second));
    assert_eq!(columns(&bench.table("mpi"), &SPLIT), json!([[8, 53 * MS, 45 * MS, 8 * MS, false]]));
    assert_eq!(bench.table("ranks").len(), 4);
}

#[test]
fn calls_that_do_not_match_have_no_wait() {
    let mut ranks = Model::ranks(2);
    allreduce(&mut ranks, MS);
    ranks[1].mpi_calls[0].name = "MPI_Barrier".into();
    ranks[1].mpi_totals[0].name = "MPI_Barrier".into();
    let hung =
        MpiCall { start_ns: MS, name: "MPI_Recv".into(), kind: Some(MpiKind::Receive), ..MpiCall::default() };
    ranks[0].mpi_calls.push(hung);
    assert_eq!(
        columns(&Bench::with_job(ranks).table("mpi"), &["name", "count", "total_ns", "wait_ns", "untimed"]),
        json!([
            ["MPI_Allreduce", 1, MS, null, 0],
            ["MPI_Barrier", 1, MS, null, 0],
            ["MPI_Recv", 1, null, null, 1]
        ])
    );
}

#[test]
fn messages_are_listed_and_drawn() {
    let mut ranks = jacobi();
    send(&mut ranks, 0, 3, 100, 0);
    let bench = Bench::with_job(ranks);
    assert_eq!(
        columns(&bench.table("messages --rank 0-1"), &["source", "destination", "count", "bytes"]),
        json!([[0, 1, 10, 81_920], [0, 3, 1, 100], [1, 0, 10, 81_920], [1, 2, 10, 81_920]])
    );
    assert_eq!(bench.table("messages --from 0"), bench.table("messages"));
    let text = bench.printed("report --table messages");
    assert!(text.contains("    0 1 2 3\n  0 · ██· ░░\n  1 ██· ██·\n  2 · ██· ██\n  3 · · ██·\n"), "{text}");
}

#[test]
fn the_mosaic_of_many_ranks_folds() {
    let mut ranks = Model::ranks(3);
    allreduce(&mut ranks, MS);
    for (model, rank) in ranks.iter_mut().zip([0, 2000, 4095]) {
        (model.process.rank, model.process.rank_count) = (rank, Some(4096));
        model.messages =
            (0..4096).map(|to| MessageTotal { destination: Some(to), count: 1, bytes: to.into() }).collect();
    }
    let bench = Bench::with_job(ranks);
    let text = bench.printed("report --table messages");
    assert_has(&text, "128 ranks to a cell");
    assert_has(&text, "The 32 of 12,288 pairs that sent most");
    assert!(text.lines().count() < 75 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert_eq!(columns(&bench.table("messages --top 1"), &["source", "destination"]), json!([[0, 4095]]));
}
