//! Hosts whose clocks differ.

use gpuscope_model::energy::EnergyKind;
use gpuscope_model::mpi::{MpiCall, MpiKind};
use serde_json::json;

use super::model::{MS, Model, US, allreduce, assert_has};
use crate::bench::{Bench, columns};

const CLOCK: [&str; 4] = ["host", "offset_ns", "error_ns", "basis"];

fn on_hosts(skews_ns: &[i64]) -> Vec<Model> {
    let mut ranks = Model::ranks(skews_ns.len() as u32);
    for (rank, &skew_ns) in ranks.iter_mut().zip(skews_ns) {
        (rank.process.host, rank.skew_ns) = (Some(format!("n{}", rank.process.rank).into()), skew_ns);
    }
    ranks
}

#[test]
fn collectives_put_every_table_on_one_clock() {
    let mut ranks = on_hosts(&[0, 3000 * MS, -70 * MS]);
    for late in 0..3 {
        ranks[late].now_ns += 10 * MS;
        ranks[late].launch(MS);
        allreduce(&mut ranks, 20 * US);
    }
    let meter =
        Model { skew_ns: 3000 * MS, ..Model::meter("n1") }.read_energy(EnergyKind::Node, "node", &[5.0]);
    let bench = Bench::with_job(ranks.into_iter().chain([meter]));
    assert_eq!(
        columns(&bench.table("clocks"), &CLOCK),
        json!([
            ["n0", 0, 0, "reference"],
            ["n1", 3000 * MS, 20 * US, "collectives"],
            ["n2", -70 * MS, 20 * US, "collectives"]
        ])
    );
    assert_eq!(
        columns(&bench.rows("order"), &["rank", "launch_ns", "start_ns"]),
        json!([[0, 10_000 * US, 10_005 * US], [1, 20_025 * US, 20_030 * US], [2, 30_050 * US, 30_055 * US]])
    );
    assert_eq!(bench.table("mpi")[0]["transfer_ns"], 9 * 20 * US);
    assert_eq!(bench.table("power")[0]["start_ns"], 0);
    assert_eq!(bench.problems(), ["clocks_aligned"]);
    assert_has(
        &bench.printed("report"),
        "2 hosts were set by that of n0: moved by up to 3.00 s, and right to within 20.0 us",
    );
}

#[test]
fn drift_is_the_error() {
    let mut ranks = on_hosts(&[0, 0]);
    (0..2).for_each(|_| allreduce(&mut ranks, 10 * US));
    ranks[1].mpi_calls[1].start_ns += 220 * US;
    let clocks = Bench::with_job(ranks).table("clocks");
    assert_eq!(columns(&clocks, &["offset_ns", "error_ns", "drifted"])[1], json!([110 * US, 100 * US, true]));
}

#[test]
fn without_collectives_the_start_of_mpi_serves() {
    let mut ranks = on_hosts(&[0, 500 * MS, 5 * MS, 0]);
    for rank in &mut ranks[..3] {
        rank.mpi("MPI_Init", MpiKind::Management, 50 * MS, MpiCall::default());
    }
    let bench = Bench::with_job(ranks);
    // Bounds this loose do not overrule a clock that fits them.
    assert_eq!(
        columns(&bench.table("clocks"), &CLOCK),
        json!([
            ["n0", 0, 0, "reference"],
            ["n1", 500 * MS, 50 * MS, "init_finalize"],
            ["n2", 0, 55 * MS, "init_finalize"],
            ["n3", null, null, "none"]
        ])
    );
    assert_has(&bench.printed("report"), "warning: The clock of n3 could not be set by that of n0");
}
