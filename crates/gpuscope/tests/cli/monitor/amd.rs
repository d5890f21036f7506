//! AMD's GPUs, from captures of real cards' files and from made-up ones.

use std::fs;

use serde_json::{Value, json};

use super::machine::{GIB, Machine, lacks_real_driver};
use super::server::{Server, values};
use crate::bench::{by, columns};
use crate::expect::assert_has;

fn with_card(machine: Machine) -> Machine {
    let uevent = "DRIVER=amdgpu\nPCI_ID=1002:74A1\nPCI_SUBSYS_ID=1002:74A1\nPCI_SLOT_NAME=0000:0c:00.0\n";
    for (file, text) in [
        ("uevent", uevent),
        ("product_name", "AMD Instinct MI300X"),
        ("unique_id", "5e1f00d"),
        ("gpu_busy_percent", "96"),
        ("mem_info_vram_total", &(192 * GIB).to_string()),
        ("mem_info_vram_used", &(9 * GIB).to_string()),
        ("hwmon/hwmon2/temp2_label", "junction"),
        ("hwmon/hwmon2/temp2_input", "61000"),
        ("hwmon/hwmon2/power1_input", "512000000"),
        ("ras/umc_err_count", "ue: 0\nce: 4"),
    ] {
        machine.write(&format!("sys/class/drm/card1/device/{file}"), format!("{text}\n"));
    }
    // Neither a connector nor another vendor's card is a GPU of ours.
    machine.write("sys/class/drm/card1-DP-1/device/uevent", uevent);
    machine.write("sys/class/drm/card0/device/uevent", uevent.replace("amdgpu", "i915"));
    machine
}

#[test]
fn real_cards_read_as_their_manifest_says() {
    let Some(samples) = gpuscope_test_support::samples().map(|all| all.join("public")) else { return };
    let manifest: Vec<Value> =
        serde_json::from_slice(&fs::read(samples.join("manifest.json")).unwrap()).unwrap();
    let mut cards: Vec<&Value> = manifest.iter().filter(|entry| entry["format"] == "amdgpu_sysfs").collect();
    cards.sort_by_key(|card| card["file"].as_str());
    let machine = Machine::without_driver();
    for (place, card) in cards.iter().enumerate() {
        machine
            .link(&format!("sys/class/drm/card{place}/device"), samples.join(card["file"].as_str().unwrap()));
    }
    let fields = [
        ("utilization.gpu", "gpu_busy_percent", 1.0),
        ("utilization.memory", "mem_busy_percent", 1.0),
        ("memory.total", "mem_info_vram_total", 1048576.0),
        ("memory.used", "mem_info_vram_used", 1048576.0),
        ("temperature.gpu", "temp1_input", 1e3),
        ("power.draw", "power1_average", 1e6),
        ("power.draw.instant", "power1_input", 1e6),
        ("clocks.sm", "freq1_input", 1e6),
    ];
    let rows =
        machine.rows(&format!("query --vendor amd --query-gpu={}", fields.map(|field| field.0).join(",")));
    assert_eq!((rows.len(), cards.len()), (3, 3));
    for (row, card) in rows.iter().zip(&cards) {
        for (field, file, per_unit) in fields {
            let (ours, theirs) =
                (row[field].as_f64(), card["expected"][file].as_f64().map(|value| value / per_unit));
            assert!(
                ours.zip(theirs).map_or(ours == theirs, |(ours, theirs)| (ours - theirs).abs() < 1.0),
                "{field}: {row}"
            );
        }
    }
    let more = "pci.bus_id,pcie.link.gen.current,clocks.mem,clocks.max.sm,temperature.memory,fan.rpm,clocks_event_reasons.sw_power_cap";
    let expected = json!([
        ["00000000:0C:00.0", 4, 1000, 2660, 54, 0, false],
        ["00000000:0F:00.0", 5, 1258, 1000, 68, 896, null],
        ["00000000:C1:00.0", 4, null, 2900, null, null, null],
    ]);
    assert_eq!(
        columns(
            &machine.rows(&format!("query --vendor amd --query-gpu={more}")),
            &more.split(',').collect::<Vec<_>>()
        ),
        expected
    );
    assert_has(
        &machine.output("top --vendor amd"),
        &["GPU 0 AMD GPU 1002:73BF", "36/289 W", "0.6/16 GiB", "Fan 896 rpm"],
    );
    let page = Server::start(&machine, "--vendor amd").page();
    assert_eq!(values(&page, "DCGM_FI_DEV_GPU_TEMP", ""), [56.0, 42.0, 38.0]);
    assert_eq!(values(&page, "DCGM_FI_DEV_FB_USED", ""), [637.0, 490.0]);
}

#[test]
fn they_follow_nvidias_and_outlast_its_driver() {
    let machine = with_card(Machine::with_gpus(1));
    let fields = "index,vendor,name,power.draw,temperature.gpu,sm.active";
    assert_eq!(
        machine.csv(fields),
        "0, NVIDIA, NVIDIA H200, 85.36 W, 43, 0.00 %\n1, AMD, AMD Instinct MI300X, 512.00 W, 61, [N/A]\n"
    );
    assert_eq!(machine.csv("index --vendor nvidia"), "0\n");
    assert_eq!(machine.csv("ecc.errors.corrected.volatile.total -i GPU-5e1f00d"), "4\n");
    let ran = machine.set("sys", "Init !18").run("query -L").exits(18).says("kernel module is version");
    assert_eq!(ran.stdout, "GPU 0: AMD Instinct MI300X (UUID: GPU-5e1f00d)\n");
    let Some(()) = lacks_real_driver() else { return };
    assert_eq!(with_card(Machine::without_driver()).run("query -L").exits(0).stderr, "");
}

#[test]
fn one_moment_does_not_show_that_a_gpu_waits_for_work() {
    let machine = with_card(Machine::without_driver());
    for (busy_pct, verdict) in [
        ("3", "nearly idle: 3% busy at this moment\n"),
        ("40", "40% busy at this moment; how many compute units work is not known\n"),
    ] {
        machine.write("sys/class/drm/card1/device/gpu_busy_percent", busy_pct);
        assert_eq!(machine.csv("verdict --vendor amd"), verdict);
    }
}

#[test]
fn doctor_misses_nothing_of_nvidias_where_there_are_only_amds() {
    let Some(()) = lacks_real_driver() else { return };
    let statuses = by(&with_card(Machine::without_driver()).rows("doctor"), "check", "status");
    let checks = ["driver", "gpus", "cuda", "gpm", "cupti", "counters", "dcgm"];
    assert_eq!(checks.map(|check| &statuses[check]), ["ok", "ok", "n/a", "n/a", "n/a", "n/a", "n/a"]);
}

#[test]
fn a_file_that_fails_or_a_gpu_that_sleeps_gives_no_number() {
    let machine = with_card(Machine::without_driver());
    machine.write("sys/class/drm/card1/device/gpu_busy_percent", "65535\n");
    machine.write("sys/class/drm/card1/device/hwmon/hwmon2/power1_cap/unreadable", "");
    let query = "query --vendor amd --query-gpu=utilization.gpu,power.limit,temperature.gpu";
    let reasons = json!({"utilization.gpu": "the driver gave an impossible value", "power.limit": "the driver gave an unknown error"});
    assert_eq!(machine.rows(query)[0]["missing"], reasons);
    machine.write("sys/class/drm/card1/device/power/runtime_status", "suspended\n");
    assert_eq!(machine.rows(query)[0]["missing"]["temperature.gpu"], "the GPU is asleep");
}

#[test]
fn rocm_processes_come_from_kfd_and_the_rest_from_their_files() {
    let machine = with_card(Machine::without_driver());
    machine.write("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "4242\n");
    machine.write(
        "sys/class/kfd/kfd/topology/nodes/1/properties",
        "simd_count 1216\nlocation_id 3072\ndomain 0\n",
    );
    machine.write("sys/class/kfd/kfd/proc/70/vram_4242", (8 * GIB).to_string());
    machine.write("sys/class/kfd/kfd/proc/71/vram_9999", GIB.to_string());
    machine.add_process(70, "./hip_app", "PMI_RANK=3");
    machine.add_process(80, "Xorg :0", "");
    for descriptor in [4, 5] {
        machine.link(&format!("proc/80/fd/{descriptor}"), "/dev/dri/card1");
        let client = "drm-driver:\tamdgpu\ndrm-client-id:\t2\ndrm-pdev:\t0000:0c:00.0\ndrm-memory-vram:\t1048576 KiB\n";
        machine.write(&format!("proc/80/fdinfo/{descriptor}"), client);
    }
    let screen = machine.output("top --vendor amd");
    assert_has(&screen, &["0 70 root 3 C 8.00 GiB n/a", "./hip_app", "0 80 root - G 1.00 GiB", "Xorg :0"]);
    assert!(!screen.contains("unattributed") && !screen.contains(" 71 "), "{screen}");
}

#[test]
fn the_link_is_that_of_a_cards_own_switch_to_the_host() {
    let machine = Machine::without_driver();
    let mut folder = "sys/devices".to_owned();
    for (vendor, class, speed, lanes) in [
        ("0x1022", "0x060400", "8.0", "4"),
        ("0x1002", "0x060400", "8.0", "4"),
        ("0x1002", "0x060400", "16.0", "16"),
        ("0x1002", "0x030000", "16.0", "16"),
    ] {
        folder += "/below";
        let files = ["vendor", "class", "current_link_speed", "current_link_width"];
        for (file, text) in files.into_iter().zip([vendor, class, speed, lanes]) {
            machine.write(&format!("{folder}/{file}"), text);
        }
    }
    machine.link("sys/class/drm/card1/device", machine.0.path(&folder));
    let rows = with_card(machine)
        .rows("query --vendor amd --query-gpu=pcie.link.gen.current,pcie.link.width.current");
    assert_eq!(columns(&rows, &["pcie.link.gen.current", "pcie.link.width.current"]), json!([[3, 4]]));
}

#[test]
fn devices_does_not_advise_a_driver_of_nvidias() {
    let Some(()) = lacks_real_driver() else { return };
    with_card(Machine::without_driver()).run("devices").exits(1).says("GPUs are AMD's");
}
