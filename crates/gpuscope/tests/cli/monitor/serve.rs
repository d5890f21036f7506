//! `serve`, with a real Prometheus and promtool as its readers.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};

use gpuscope_test_support::tool;
use serde_json::{Value, json};

use super::machine::{MATMUL, Machine, uuid};
use super::server::{Background, Server, exchange, get, values};
use crate::bench::{repository, run};
use crate::expect::eventually;

const AWKWARD_NAME: &str = "GPU \"x\"} 1 \\ \u{1b}[2J é";

/// With every metric that there is.
fn busy_server() -> (Machine, Server) {
    let machine = Machine::with_gpus(3);
    machine
        .set(0, MATMUL)
        .use_memory(0, 7)
        .split(1)
        .set(2, &format!("Name {AWKWARD_NAME}; FanSpeed 30; Memory !3"));
    let server = Server::start(&machine, "--hostname node1");
    machine.set(2, "Xids 79");
    server.page_with("gpuscope_xid_errors_total", &[1.0]);
    (machine, server)
}

#[test]
fn promtool_faults_only_the_names_that_are_dcgms() {
    let Some(promtool) = tool("promtool") else { return };
    let (machine, server) = busy_server();
    machine.write("page", server.page());
    // 1 would be a page that does not parse.
    let ran = run(machine
        .command(promtool)
        .args(["check", "metrics"])
        .stdin(File::open(machine.0.path("page")).unwrap()))
    .exits(3);
    let is_of_dcgm = |line: &str| {
        line.starts_with("DCGM_FI_")
            && ["camelCase", "_total", "should not"].iter().any(|lint| line.contains(lint))
    };
    assert_eq!(ran.stderr.lines().find(|line| !is_of_dcgm(line)), None);
}

#[test]
fn prometheus_answers_the_queries_of_dcgms_dashboard() {
    let Some(prometheus) = tool("prometheus") else { return };
    let (machine, server) = busy_server();
    let job = format!(
        "{{job_name: gpus, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}",
        server.address
    );
    machine.write("prometheus.yml", format!("scrape_configs: [{job}]\n"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = machine.command(prometheus);
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Background::start(command.stderr(File::create(machine.0.path("log")).unwrap()));
    let ask = |query: &str| -> Value {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        eventually(|| {
            let body = get(&address, &format!("/api/v1/query?query={encoded}")).unwrap_or_default();
            let answer: Value = serde_json::from_str(&body).unwrap_or_default();
            let log = fs::read_to_string(machine.0.path("log")).unwrap();
            answer["data"]["result"].get(0).cloned().ok_or(format!("{query}: {body}\n{log}"))
        })
    };
    for (query, expected) in [
        ("DCGM_FI_DEV_GPU_TEMP{gpu='0'}", "58"),
        ("DCGM_FI_DEV_POWER_USAGE{gpu='0'}", "693"),
        ("DCGM_FI_DEV_SM_CLOCK{gpu='0'} * 1000000", "1455000000"),
        ("DCGM_FI_DEV_GPU_UTIL{gpu='0'}", "100"),
        ("sum(DCGM_FI_DEV_FB_USED{Hostname='node1'})", "15360"),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu='0'}", "0.93"),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{GPU_I_ID='9'}", "0"),
        ("DCGM_FI_PROF_PCIE_RX_BYTES{gpu='0'}", "16777216"),
        ("up", "1"),
    ] {
        assert_eq!(ask(query)["value"][1], expected, "{query}");
    }
    let labels = json!({
        "__name__": "DCGM_FI_DEV_GPU_TEMP", "job": "gpus", "instance": server.address, "gpu": "2", "UUID": uuid(2),
        "pci_bus_id": "00000000:02:06.0", "device": "nvidia2", "modelName": AWKWARD_NAME.replace('\u{1b}', "\\u{1b}"),
        "Hostname": "node1", "hostname": "node1", "DCGM_FI_DRIVER_VERSION": "580.178.04",
    });
    assert_eq!(ask("DCGM_FI_DEV_GPU_TEMP{gpu='2'}")["metric"], labels);
}

#[test]
fn each_mig_instance_has_its_gpus_state_and_amounts_add_up_unless_repeated() {
    let machine = Machine::with_gpus(1);
    let page = Server::start(machine.split(0), "").page();
    assert_eq!(values(&page, "DCGM_FI_DEV_GPU_TEMP", ""), [43.0, 43.0]);
    assert_eq!(values(&page, "DCGM_FI_DEV_SM_CLOCK", r#"GPU_I_ID="9""#), [345.0]);
    assert_eq!(values(&page, "DCGM_FI_DEV_XID_ERRORS", r#"GPU_I_ID="9""#), [0.0]);
    assert_eq!(values(&page, "DCGM_FI_DEV_POWER_USAGE", ""), [85.36]);
    assert_eq!(values(&page, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", ""), [123456789.0]);
    let page = Server::start(&machine, "--repeat-for-mig").page();
    assert_eq!(values(&page, "DCGM_FI_DEV_POWER_USAGE", "GPU_I_ID"), [85.36, 85.36]);
}

#[test]
fn every_metric_is_documented() {
    let docs = fs::read_to_string(repository().join("docs/monitor.md")).unwrap();
    let page = busy_server().1.page();
    let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let short = names.map(|name| name.trim_start_matches("DCGM_FI_DEV_").trim_start_matches("DCGM_FI_PROF_"));
    let (known, unknown): (Vec<_>, Vec<_>) = short.partition(|name| docs.contains(&format!("`{name}`")));
    assert!(known.len() > 40 && unknown.is_empty(), "{unknown:?}");
}

#[test]
fn without_gpm_traffic_comes_from_the_counters() {
    let machine = Machine::with_gpus(1);
    machine.set(0, "HasGpm 0; Field/138/-1 5 1000000; Field/139/-1 7");
    let page = Server::start(&machine, "").page();
    assert_eq!(values(&page, "DCGM_FI_PROF_PCIE_TX_BYTES", ""), [7459.0 * 1024.0]);
    assert_eq!(values(&page, "DCGM_FI_PROF_NVLINK_RX_BYTES", ""), [0.0]);
    assert!(values(&page, "DCGM_FI_PROF_NVLINK_TX_BYTES", "")[0] > 0.0);
}

#[test]
fn it_listens_on_loopback_and_outlasts_odd_clients() {
    let machine = Machine::with_gpus(1);
    let server = Server::start(&machine, "");
    let port = server.address.strip_prefix("127.0.0.1:").unwrap();
    let _silent = TcpStream::connect(&server.address).unwrap();
    for (request, status) in [
        ("GET /metrics?x=1 HTTP/1.1\r\nContent-Length: 99999999999999\r\n\r\n", "200"),
        ("GET /other HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("\u{1}\u{2}\r\n\r\n", "400"),
        (&format!("GET /{}", "x".repeat((16 << 10) - 5)), "400"),
    ] {
        assert!(
            exchange(&server.address, request).unwrap().starts_with(&format!("HTTP/1.1 {status}")),
            "{request}"
        );
    }
    assert!(exchange(&server.address, "HEAD /metrics HTTP/1.1\r\n\r\n").unwrap().ends_with("\r\n\r\n"));
    machine.run(&format!("serve --port {port}")).exits(1).says("Choose another port with --port");
}
