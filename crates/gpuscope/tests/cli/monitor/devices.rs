//! `devices`, and `--pick`.

use serde_json::json;

use super::machine::{GIB, MATMUL, Machine, uuid};
use crate::bench::{Ran, columns, run};
use crate::expect::assert_has;

fn with_visible(machine: &Machine, value: &str, arguments: &str) -> Ran {
    run(machine.gpuscope(arguments).env("CUDA_VISIBLE_DEVICES", value))
}

fn uuids(indexes: &[u32]) -> String {
    indexes.iter().map(|&index| uuid(index)).collect::<Vec<_>>().join(",") + "\n"
}

#[test]
fn each_entry_of_the_variable_is_explained() {
    let machine = Machine::with_gpus(3);
    machine.set("sys", "FastestFirst 2 0 1").split(1);
    for (value, phrases) in [
        (
            "0,7,1",
            [
                "sees 1 device.",
                "0 is NVML's GPU 2, and becomes CUDA 0",
                "7 is invalid: it names no GPU",
                "1 is ignored",
            ],
        ),
        (
            "GPU-01,MIG-12",
            [
                "sees 2 devices.",
                "GPU-01 is NVML's GPU 0, and",
                "MIG-12 is NVML's GPU 1:2, and becomes CUDA 1",
                "no: MIG is on",
            ],
        ),
        ("", ["sees 0 devices.", "set but empty", "- 2 NVIDIA H200", "no: it is not visible"]),
    ] {
        assert_has(&with_visible(&machine, value, "devices").exits(0).stdout, &phrases);
    }
    let old_name = with_visible(&machine, &format!("MIG-{}/9/0", uuid(1)), "devices").stdout;
    assert_has(&old_name, &["/9/0 is NVML's GPU 1:2"]);
    let repeated = with_visible(&machine, "0,0", "devices").exits(1).says("CUDA does not start here");
    assert_has(&repeated.stdout, &["0 is invalid: it names a GPU again"]);
}

#[test]
fn devices_that_are_alike_share_their_properties() {
    let machine = Machine::with_gpus(2);
    let phrases = [
        "CUDA 0, 1: NVIDIA H200",
        "Compute capability 9.0",
        "SMs 132",
        "Peak bandwidth 4.81 TB/s",
        "CUDA 1 reaches 0",
    ];
    assert_has(&machine.output("devices"), &phrases);
    let wanted = ["uuid", "bus_id", "sm_count", "max_block", "l2_bytes"];
    assert_eq!(
        columns(&machine.rows("devices"), &wanted)[1],
        json!([uuid(1), "00000000:01:06.0", 132, "1024 x 1024 x 64", 60 << 20])
    );
}

#[test]
fn a_context_is_judged_unless_one_is_asked_for() {
    let machine = Machine::with_gpus(5);
    machine
        .set(1, "ComputeMode 2")
        .set(2, "ComputeMode 3")
        .set(3, "ComputeMode 3; Compute 77 1")
        .use_memory(4, 140);
    let expected = json!([
        [true, null],
        [false, "its compute mode is Prohibited"],
        [true, null],
        [false, "it is exclusive, and process 77 has it"],
        [false, "only 0 B of its memory is free"],
    ]);
    assert_eq!(columns(&machine.rows("devices"), &["can_create_context", "context_refusal"]), expected);
    let contexts = |verb: &str| machine.calls().iter().filter(|call| call.contains(verb)).count();
    assert_eq!(contexts("Ctx"), 0);

    let rows =
        machine.set("sys", "Count 2").set(1, "ComputeMode 0; Context !46").rows("devices --time-context");
    assert!(rows[0]["context_ns"].as_i64() > Some(0) && rows[1]["context_ns"].is_null());
    assert_has(rows[1]["context_refusal"].as_str().unwrap(), &["busy or unavailable"]);
    assert_eq!([contexts("CtxRetain"), contexts("CtxRelease")], [2, 1]);
}

#[test]
fn a_cuda_driver_that_fails_or_hangs_is_named() {
    let machine = Machine::with_gpus(1);
    let ran = machine.set("sys", "cuInit !802").run("devices").exits(1).says("nvidia-fabricmanager");
    assert_has(&ran.stdout, &[&uuid(0), "no: CUDA does not start"]);
    machine.set("sys", "cuInit hang").run("devices --timeout 250ms").exits(1).says("gave no answer in 2.5s");
}

#[test]
fn pick_takes_the_best_free_gpus_and_never_one_that_would_refuse() {
    let machine = Machine::with_gpus(9);
    machine.set(0, "ComputeMode 2").set(1, "ComputeMode 3; Compute 77 1").set(2, "* !15");
    machine.set(3, MATMUL).set(3, "Compute 78 1").set(4, &format!("Graphics 79 {GIB}")).use_memory(4, 2);
    machine
        .set(5, "ComputeMode 3")
        .set(6, "ComputeMode 3")
        .use_memory(6, 1)
        .use_memory(7, 50)
        .set(8, "TotalEccErrors/1/0 2");
    assert_eq!(machine.output("devices --pick"), uuids(&[5]));
    assert_eq!(machine.output("devices --pick 2"), uuids(&[5, 4]));
    let short = machine
        .run("devices --pick 3")
        .exits(1)
        .says("2 GPUs are free, of the 3")
        .says("GPU 3: it runs 1 process");
    assert_eq!(short.says("Add --share").stdout, "");
    assert_eq!(machine.output("devices --pick 4 --share"), uuids(&[5, 4, 7, 3]));
    machine
        .run("devices --pick 5 --share")
        .exits(1)
        .says("GPU 6: it is exclusive, and a process that cannot be seen");
    machine.run("devices --pick 0").exits(2);
}

#[test]
fn pick_passes_over_a_gpu_that_is_broken_or_cannot_be_read() {
    let machine = Machine::with_gpus(3);
    machine.set(0, "RemappedRows 0 9 1 1").set(1, "UtilizationRates !999").use_memory(2, 2);
    assert_eq!(machine.output("devices --pick"), uuids(&[2]));
    machine.run("devices --pick 2").exits(1).says("could not be remapped").says("its use is not known");
}

#[test]
fn pick_stays_inside_the_visible_gpus_and_offers_one_mig_instance() {
    let machine = Machine::with_gpus(3);
    machine.set("sys", "FastestFirst 2 0 1");
    assert_eq!(with_visible(&machine, "0", "devices --pick").exits(0).stdout, uuids(&[2]));
    with_visible(&machine, "", "devices --pick").exits(1).says("CUDA_VISIBLE_DEVICES hides it");
    machine.set("sys", "Count 1").split(0);
    assert!(machine.output("devices --pick").starts_with("MIG-02"));
    machine.run("devices --pick 2 --share").exits(1).says("only one MIG instance");
}

#[test]
fn a_gpu_that_awaits_recovery_is_faulty_and_never_picked() {
    let machine = Machine::with_gpus(6);
    machine.set(0, "Field/230/0 6").set(1, "Field/226/0 1").set(2, "RemappedRows 0 1 1 0");
    machine.set(3, "Field/29/0 0; Field/30/0 3; Field/31/0 1").set(4, "UtilizationRates !16");
    machine.run("devices --pick 2 --share").exits(1).says("GPU 0: the driver asks for: Bus Reset");
    assert_eq!(machine.output("devices --pick"), uuids(&[5]));
    let verdicts = machine.csv("verdict");
    assert_eq!(
        verdicts.lines().filter(|line| line.to_lowercase().contains("reset")).count(),
        5,
        "{verdicts}"
    );
    machine.run("doctor").exits(1);
}

#[test]
fn an_exclusive_gpu_takes_further_clients_of_mps_and_is_not_picked() {
    let machine = Machine::with_gpus(1);
    machine.set(0, "ComputeMode 3; Compute 77 1; Mps 78 1");
    assert_eq!(machine.rows("devices")[0]["can_create_context"], true);
    machine.run("devices --pick --share").exits(1).says("clients of MPS");
}
