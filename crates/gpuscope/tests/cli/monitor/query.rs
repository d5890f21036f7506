//! `query`, against what nvidia-smi 580 printed on an H200.

use std::fs;
use std::io::Read;

use serde_json::json;

use super::machine::{GIB, MATMUL, Machine, SPIN, uuid};
use super::server::Background;
use crate::bench::{repository, run};

#[test]
fn every_field_is_written_as_nvidia_smi_writes_it_or_is_documented_as_ours() {
    let captured = fs::read_to_string(repository().join("tests/standin-nvml/h200.nvidia-smi.txt")).unwrap();
    let every_third = |first| captured.lines().skip(first).step_by(3).collect::<Vec<_>>();
    let (fields, machine) = (every_third(0).join(","), Machine::with_gpus(1));
    let printed = machine.output(&format!("query --query-gpu={fields} --format=csv"));
    assert_eq!(printed, format!("{}\n{}\n", every_third(1).join(", "), every_third(2).join(", ")));

    let docs = fs::read_to_string(repository().join("docs/monitor.md")).unwrap();
    let listed = machine.output("query --help-query-gpu");
    let names = listed.lines().filter_map(|line| line.split([' ', ',']).next());
    let unexplained: Vec<&str> = names
        .filter(|name| !fields.split(',').any(|known| known == *name) && !docs.contains(&format!("`{name}`")))
        .collect();
    assert_eq!(unexplained, ["timestamp"]);
}

/// NVML's answers and nvidia-smi's rows, at the same moments.
#[test]
fn memory_and_power_are_rounded_alike() {
    for (free_and_used, milliwatts, expected) in [
        ("150109880320 0", 133_517, "143771 MiB, 616 MiB, 0 MiB, 143156 MiB, 133.52 W\n"),
        ("149557477376 552402944", 131_770, "143771 MiB, 616 MiB, 527 MiB, 142630 MiB, 131.77 W\n"),
        ("149184184320 925696000", 694_585, "143771 MiB, 616 MiB, 883 MiB, 142274 MiB, 694.59 W\n"),
    ] {
        let machine = Machine::with_gpus(1);
        machine.set(0, &format!("Memory 150754820096 644939776 {free_and_used}; PowerUsage {milliwatts}"));
        assert_eq!(machine.csv("memory.total,memory.reserved,memory.used,memory.free,power.draw"), expected);
    }
}

#[test]
fn forms_ids_and_statuses() {
    let machine = Machine::with_gpus(3);
    let fields = "query --query-gpu=index,,memory.used,fan.speed";
    let header = "index, memory.used [MiB], fan.speed [%]\n";
    assert_eq!(machine.output(&format!("{fields} -i 1")), format!("{header}1, 0 MiB, [N/A]\n"));
    assert_eq!(
        machine.output(&format!("{fields} --format csv,nounits --id=1")),
        format!("{header}1, 0, [N/A]\n")
    );
    for id in
        ["2", "02", "2,2", "2,7", &uuid(2), "00000000:02:06.0", "0000:02:06.0", "2:6.0", "1650124000002"]
    {
        assert_eq!(machine.csv(&format!("name --query-gpu=index,count -i={id}")), "2, 3\n", "{id}");
    }
    assert_eq!(machine.output(&format!("{fields} -i 1 -f rows")), "");
    assert!(fs::read_to_string(machine.0.path("rows")).unwrap().starts_with(header));
    for (flags, status, words) in [
        ("-i 7", 6, "gpuscope query -L"),
        ("-i GPU-2111", 6, "no GPU has"),
        (
            "--query-gpu=memory.usd",
            2,
            "Field \"memory.usd\" is not a valid field to query. Did you mean memory.used?",
        ),
        ("--format=csv,nounit", 2, "expected csv"),
        ("-lms 0", 2, "--loop-ms"),
        ("--query-compute-apps=pid", 2, "cannot be used with"),
        ("-f nowhere/rows", 2, "cannot write"),
    ] {
        assert_eq!(machine.run(&format!("{fields} {flags}")).exits(status).says(words).stdout, "");
    }
}

#[test]
fn the_list_has_gpus_and_instances() {
    let machine = Machine::with_gpus(1);
    let expected = "GPU 0: NVIDIA H200 (UUID: GPU-01111111-2222-3333-4444-555555555555)
  MIG 3g.71gb     Device  0: (UUID: MIG-00aaaaaa-2222-3333-4444-555555555555)
  MIG 1g.18gb     Device  2: (UUID: MIG-02aaaaaa-2222-3333-4444-555555555555)
";
    assert_eq!(machine.split(0).output("query -L"), expected);
    assert_eq!(machine.rows("query -L")[2]["mig_index"], 2);
}

#[test]
fn processes_are_those_that_compute_and_their_names_stay_text() {
    let machine = Machine::with_gpus(1);
    let query = "query --query-compute-apps=pid,name,used_memory --format=csv";
    let header = "pid, process_name, used_gpu_memory [MiB]\n";
    assert_eq!(machine.output(query), header);
    let awkward = "=a,\"b\"\n\u{1b}[2J";
    machine.add_process(11, "/opt/venv/bin/python3 train.py", "");
    machine.add_process(12, awkward, "");
    machine.set(0, &format!("Compute 11 916455424 12 {} 13 {GIB}; Graphics 11 1 14 {GIB}", u64::MAX));
    let rows = r"11, /opt/venv/bin/python3, 874 MiB
12, '=a\x2c\x22b\x22\n\u{1b}[2J, [N/A]
13, [Not Found], 1024 MiB
";
    assert_eq!(machine.output(query), format!("{header}{rows}"));
    assert_eq!(machine.processes("name")[1], json!([awkward]));
    machine
        .set(0, "Compute !4")
        .run(query)
        .exits(4)
        .says("the processes of GPU 0 are not known: no permission");
}

#[test]
fn the_secrets_of_a_command_are_masked() {
    let machine = Machine::with_gpus(1);
    machine.add_process(11, "vllm serve --api-key FAKE --max-num-batched-tokens 512", "");
    machine.set(0, "Compute 11 1");
    assert_eq!(
        machine.processes("command"),
        json!([["vllm serve --api-key *** --max-num-batched-tokens 512"]])
    );
}

#[test]
fn only_what_is_asked_for_is_read() {
    let machine = Machine::with_gpus(2);
    machine.csv("index,memory.used -i 1");
    let calls: Vec<String> =
        machine.calls().into_iter().filter(|call| call.starts_with("nvmlDevice")).collect();
    assert_eq!(
        calls,
        ["nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetMemoryInfo_v2"]
    );
}

#[test]
fn a_usual_query_makes_one_call_for_each_value_and_does_not_wait_for_the_library_to_end() {
    let calls_of = |question: &str| {
        let machine = Machine::with_gpus(1);
        machine.set(0, SPIN).set(0, "Compute 101 1").set("sys", "Unload hang");
        machine.output(&format!("query {question}"));
        machine.calls().join(" ").replace("nvmlDeviceGet", "")
    };
    let start = "nvmlInit_v2 nvmlSystemGetDriverVersion Count_v2 HandleByIndex_v2";
    assert_eq!(
        calls_of("--query-gpu=index,name,memory.used,utilization.gpu,temperature.gpu,power.draw"),
        format!("{start} Name MemoryInfo_v2 UtilizationRates PowerUsage Temperature")
    );
    assert_eq!(
        calls_of("--query-compute-apps=pid,process_name,used_memory"),
        format!("{start} MigMode ComputeRunningProcesses_v3 MPSComputeRunningProcesses_v3")
    );
    assert_eq!(
        calls_of(&format!("--query-gpu=index -i {}", uuid(0))),
        format!("{start} UUID HandleByIndex_v2")
    );
}

#[test]
fn indexes_can_be_ranges() {
    let machine = Machine::with_gpus(5);
    assert_eq!(machine.csv("index -i 0,2-3"), "0\n2\n3\n");
    for range in ["5-6", "3-1", "0-4000000000"] {
        machine.run(&format!("query --query-gpu=index --format=csv -i {range}")).exits(6);
    }
}

#[test]
fn a_lost_gpu_has_its_status_however_it_is_named() {
    let machine = Machine::with_gpus(2);
    machine.set(1, "* !15");
    let query = |ids: &str| machine.run(&format!("query --query-gpu=index --format=csv,noheader -i {ids}"));
    for id in [&uuid(1), "0000:01:06.0", "1650124000001"] {
        assert_eq!(query(id).exits(15).says("It may be GPU 1: the GPU has fallen off the bus").stdout, "");
        assert_eq!(query(&format!("{},{id}", uuid(0))).exits(15).stdout, "0\n");
    }
    assert_eq!(query(&uuid(0)).exits(0).stdout, "0\n");
    query("7").exits(6);
    machine.run(&format!("top -i {}", uuid(1))).exits(1).says("fallen off the bus");
}

#[test]
fn what_a_gpu_needs_to_recover_and_the_link_of_its_slot() {
    let machine = Machine::with_gpus(3);
    machine
        .set(0, "Field/230/0 0; Field/226/0 0; Field/227/0 0")
        .set(1, "Field/230/0 2; Field/226/0 1; Field/227/0 !26");
    // One is behind a faster switch, and one has no bridge above it.
    for (folder, speed) in [
        ("0000:00:01.0", "16.0"),
        ("0000:00:01.0/0000:05:00.0", "32.0"),
        ("0000:00:01.0/0000:05:00.0/0000:01:06.0", "32.0"),
        ("0000:00:06.0", "32.0"),
    ] {
        machine.write(
            &format!("sys/devices/pci0000:00/{folder}/max_link_speed"),
            format!("{speed} GT/s PCIe\n"),
        );
        let name = folder.rsplit('/').next().unwrap();
        machine.link(&format!("sys/bus/pci/devices/{name}"), format!("../../../devices/pci0000:00/{folder}"));
    }
    assert_eq!(
        machine.csv("gpu_recovery_action,reset_status.reset_required,reset_status.drain_and_reset_recommended,pcie.link.gen.hostmax"),
        "None, No, No, [N/A]\nReboot, Yes, [Requested functionality has been deprecated], 4\n[N/A], [N/A], [N/A], [N/A]\n"
    );
}

#[test]
fn a_loop_has_one_header_follows_changes_and_ends_well_on_a_signal() {
    let machine = Machine::with_gpus(1);
    machine.set(0, SPIN);
    let row = regex::Regex::new(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, (0\.76|96\.00) %\n$").unwrap();
    let mut rows = Background::start(
        &mut machine.gpuscope("query --query-gpu=timestamp,sm.active --format=csv -lms 10"),
    );
    assert_eq!(rows.line(), "timestamp, sm.active [%]\n");
    // It is quicker than GPM allows, and still has a value each time.
    assert!((0..20).all(|_| row.is_match(&rows.line())));
    machine.set(0, MATMUL);
    assert!(
        (0..5000)
            .map(|_| rows.line())
            .inspect(|line| assert!(row.is_match(line), "{line}"))
            .any(|line| line.contains("96.00"))
    );
    // SAFETY: this call takes no pointers, and the process is our child.
    unsafe { libc::kill(rows.0.id() as i32, libc::SIGINT) };
    let mut rest = String::new();
    rows.0.stdout.take().unwrap().read_to_string(&mut rest).unwrap();
    assert!(rest.split_inclusive('\n').all(|line| row.is_match(line)), "{rest}");
    assert_eq!(rows.0.wait().unwrap().code(), Some(0));

    let piped =
        format!("'{}' query --query-gpu=index --format=json -lms | head -n 2", crate::bench::GPUSCOPE);
    let ran = run(machine.command("sh").args(["-c", &piped])).exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("[{\"index\":0}]\n[{\"index\":0}]\n", ""));
}
