//! What to fix on the hosts.

use gpuscope_model::host::Thread;
use serde_json::{Value, json};

use super::model::{MS, Model, US, allreduce, assert_has, jacobi, send, steps};
use crate::bench::{Bench, columns};

/// The rule, the saving in ms and the ranks of each finding, and all their evidence and advice.
fn findings(models: impl IntoIterator<Item = Model>) -> (Value, String) {
    let rows = Bench::with_job(models).table("findings");
    let brief =
        |row: &Value| json!([row["rule"], (row["saving_ns"].as_i64().unwrap() + MS / 2) / MS, row["ranks"]]);
    (rows.iter().map(brief).collect(), columns(&rows, &["evidence", "advice"]).to_string())
}

#[test]
fn load_imbalance_names_the_rank_and_its_functions() {
    let (found, words) = findings(jacobi());
    assert_eq!(found, json!([["load_imbalance", 375, "0"]]));
    assert_has(
        &words,
        "Rank 0 spent 1.00 s outside MPI, and the others 500 ms on average. It has more to do in relax and compute_diff of jacobi.f90.",
    );
    assert_has(&words, "MPI_Allreduce in main at app.c:13");
    let bench = Bench::with_job(jacobi());
    assert_eq!(columns(&bench.table("findings"), &["name", "device"]), json!([["relax", null]]));
    assert!(bench.table("findings --rank 1-3").iter().all(|row| row["ranks"] != "0"));
    assert!(bench.table("findings --to 0.5s").is_empty());
}

#[test]
fn imbalance_that_moves_between_ranks_is_found() {
    let (found, words) = findings(steps(2, 10, |ranks, step| {
        ranks[step % 2].now_ns += 100 * MS;
        ranks[1 - step % 2].now_ns += 50 * MS;
        allreduce(ranks, 0);
    }));
    assert_eq!(found, json!([["load_imbalance", 250, "0-1"]]));
    assert_has(&words, "not at the same times");
}

#[test]
fn a_late_sender_is_not_also_imbalance() {
    let (found, words) = findings(steps(2, 10, |ranks, _| {
        ranks[0].work("use@a.c:9", 20 * MS);
        ranks[1].work("make@a.c:5", 100 * MS);
        send(ranks, 1, 0, 1 << 20, 0);
    }));
    assert_eq!(found, json!([["late_sender", 400, "1"]]));
    assert_has(
        &words,
        "Rank 0 waited 800 ms for messages whose sends had not begun. Most such waiting is in MPI_Recv in main at app.c:8.",
    );
    assert_has(&words, "more to do in make");
}

#[test]
fn ranks_that_take_turns_are_late_senders() {
    let (found, _) = findings(steps(2, 10, |ranks, step| {
        ranks[step % 2].now_ns += 100 * MS;
        send(ranks, step % 2, 1 - step % 2, 1 << 20, 0);
    }));
    assert_eq!(found, json!([["late_sender", 500, "0-1"]]));
}

#[test]
fn small_messages_and_small_writes() {
    let (found, words) = findings(steps(2, 100_000, |ranks, _| send(ranks, 0, 1, 8, 3 * US)));
    assert_eq!(found, json!([["small_messages", 270, "0"]]));
    assert_has(
        &words,
        "Rank 0 sent 100,000 messages of 1.00 KiB or less, 8 B on average, all with MPI_Send in main at app.c:8.",
    );

    // That the others wait for the writer is the same fault.
    let (found, words) = findings(steps(4, 1, |ranks, _| {
        ranks.iter_mut().for_each(|rank| rank.now_ns += 500 * MS);
        ranks[2].write_file("log.txt", 50_000, 20, 301 * MS);
        allreduce(ranks, 0);
    }));
    assert_eq!(found, json!([["small_writes", 300, "2"]]));
    assert_has(
        &words,
        "Rank 2 made 50,000 writes of under 4.00 KiB, 20 B on average, which took 301 ms, all to log.txt.",
    );
}

#[test]
fn thread_imbalance_counts_only_on_the_rank_that_sets_the_pace() {
    let with_other_rank = |other_ns| {
        findings(steps(2, 1, |ranks, _| {
            ranks[0].region("relax@a.c:48", &[200 * MS, 200 * MS, 200 * MS, 1000 * MS]);
            ranks[1].now_ns += other_ns;
            allreduce(ranks, 0);
        }))
    };
    let (found, words) = with_other_rank(400 * MS);
    assert_eq!(found, json!([["thread_imbalance", 600, "0"]]));
    assert_has(&words, "region in relax at a.c:48 1 time, for 1.00 s. Thread 3 worked for 1.00 s of that");
    assert_eq!(with_other_rank(1000 * MS).0, json!([]));
}

#[test]
fn oversubscription_says_whether_the_job_has_too_many_threads() {
    let on_cores = |cores: &str| {
        findings(steps(2, 1, |ranks, _| {
            let (cpu_ns, queued_ns) = (Some(250 * MS), Some(750 * MS));
            let thread = |thread| Thread { thread, name: None, cpu_ns, queued_ns, cores: Some(cores.into()) };
            ranks
                .iter_mut()
                .for_each(|rank| (rank.threads, rank.now_ns) = ((100..104).map(thread).collect(), 1000 * MS));
            allreduce(ranks, 0);
        }))
    };
    let (found, words) = on_cores("0-1");
    assert_eq!(found, json!([["oversubscribed_cores", 750, "0-1"]]));
    assert_has(&words, "8 busy threads for 2 cores there (0-1).");
    assert_has(&on_cores("0-15").1, "8 busy threads for 16 cores there (0-15), which is enough.");
}

#[test]
fn ranks_that_wait_for_each_other_on_one_core_are_only_oversubscribed() {
    let mut ranks = steps(2, 10, |ranks, step| {
        ranks[step % 2].now_ns += 100 * MS;
        ranks[1 - step % 2].now_ns += 50 * MS;
        allreduce(ranks, 0);
    });
    for rank in &mut ranks {
        (rank.threads[0].cpu_ns, rank.threads[0].queued_ns) = (Some(500 * MS), Some(500 * MS));
    }
    assert_eq!(findings(ranks).0, json!([["oversubscribed_cores", 500, "0-1"]]));
}

#[test]
fn host_work_gives_way_to_its_cause() {
    let mut model = Model::lone();
    for _ in 0..20 {
        model.launch(10 * MS).cuda("cudaDeviceSynchronize", 10 * MS).write_file("log", 1000, 10, 40 * MS);
    }
    let rows = Bench::with_job([model]).table("findings");
    assert_eq!(rows[0]["rule"], "small_writes");
    assert!(rows.iter().map(|row| row["saving_ns"].as_i64().unwrap()).sum::<i64>() <= 801 * MS, "{rows:?}");
}

#[test]
fn healthy_and_tiny_jobs_have_none() {
    let job = |step_ns: i64, spread_ns: i64| {
        steps(4, 20, |ranks, _| {
            for rank in ranks.iter_mut() {
                let work_ns = step_ns + spread_ns * i64::from(rank.process.rank);
                rank.region("solve@a.c:1", &[work_ns, work_ns - work_ns / 50]).write_file(
                    "log",
                    20,
                    80,
                    20 * US,
                );
            }
            (0..4).for_each(|from| send(ranks, from, (from + 1) % 4, 64, 2 * US));
            allreduce(ranks, 10 * US);
        })
    };
    assert_has(&Bench::with_job(job(50 * MS, 200 * US)).printed("report"), "There is nothing large to fix");
    assert_eq!(findings(job(MS, 2 * MS)).0, json!([]));
}
