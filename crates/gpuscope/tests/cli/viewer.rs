//! The viewer's server and its page in one file. `tests/viewer` has the tests that need a browser.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::bench::{Bench, repository, run};
use crate::compatibility::ZOO_V1;
use crate::expect::eventually;
use crate::monitor::server::{Background, exchange};

pub struct Viewer {
    process: Background,
    address: String,
    token: String,
}

impl Viewer {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Background::start(command.stderr(Stdio::null()));
        let url = process.line();
        let (address, token) =
            url.strip_prefix("http://").unwrap().strip_suffix("/\n").unwrap().split_once('/').unwrap();
        Self { address: address.to_owned(), token: token.to_owned(), process }
    }

    fn ask(&self, path: &str, headers: &str) -> String {
        exchange(&self.address, &format!("GET {path} HTTP/1.1\r\n{headers}\r\n")).unwrap()
    }

    fn get(&self, route: &str) -> String {
        self.ask(&format!("/{}/{route}", self.token), "Host: localhost:1\r\n")
    }

    #[track_caller]
    pub fn data(&self, route: &str) -> Value {
        let response = self.get(&format!("data/{route}"));
        assert_eq!(status(&response), 200, "{response}");
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub fn tracks(&self) -> Vec<Value> {
        eventually(|| self.data("layout")["tracks"].as_array().cloned().ok_or("no index yet".to_owned()))
    }
}

fn status(response: &str) -> u32 {
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn every_route_needs_the_token_and_a_local_host_name() {
    let bench = Bench::with_recording(ZOO_V1);
    let viewer = Viewer::start(&mut bench.gpuscope("view run"));
    assert!(viewer.address.starts_with("127.0.0.1:") && viewer.token.len() == 32);
    assert_ne!(viewer.token, Viewer::start(&mut bench.gpuscope("view run")).token);
    for route in ["", "main.js", "style.css", "data/run", "data/layout", "data/table/api"] {
        let (own, response) = (format!("/{}/{route}", viewer.token), viewer.get(route));
        assert_eq!(status(&response), 200, "{route}");
        assert!(response.contains("Content-Security-Policy: default-src 'none'; script-src 'self';"));
        assert!(response.contains("Referrer-Policy: no-referrer") && response.contains("nosniff"));
        for path in [format!("/{route}"), format!("/{}/{route}", "0".repeat(32))] {
            let refusal = viewer.ask(&path, "Host: localhost\r\n");
            assert!(status(&refusal) == 403 && !refusal.contains(&viewer.token), "{path}");
        }
        for headers in ["", "Host: example.test\r\n", "Host: localhost\r\nHost: example.test\r\n"] {
            assert_eq!(status(&viewer.ask(&own, headers)), 403, "{headers}");
        }
    }
}

#[test]
fn no_route_leads_to_a_file_and_bad_parameters_are_named() {
    let bench = Bench::with_recording(ZOO_V1);
    fs::write(bench.path("beside.txt"), "private").unwrap();
    let viewer = Viewer::start(&mut bench.gpuscope("view run"));
    viewer.tracks();
    let whole_path = bench.path("beside.txt").display().to_string();
    for route in
        ["beside.txt", "../beside.txt", "data/..%2Fbeside.txt", &whole_path, "manifest.json", "data/base/run"]
    {
        assert_eq!(status(&viewer.get(route)), 404, "{route}");
    }
    for (route, name) in [
        ("marks?rows=a&from=0&to=1&pixels=1", "rows"),
        ("marks?rows=0&to=1&pixels=1", "from"),
        ("event?row=0&at=0&seek=up", "seek"),
        ("search?row=0&at=0", "text"),
        ("kernels?from=1e99", "from"),
    ] {
        let response = viewer.get(&format!("data/{route}"));
        assert!(status(&response) == 400 && response.contains(&format!("`{name}`")), "{response}");
    }
    assert_eq!(viewer.data(&format!("event?row=99999&at={}", i64::MIN)), Value::Null);
    assert_eq!(viewer.data(&format!("search?text=%28%5B&row=0&at={}&seek=before", i64::MIN))["count"], 0);
    viewer.data(&format!("marks?rows=0&from={}&to={}&pixels=0", i64::MAX, i64::MIN));
}

#[test]
fn the_timeline_has_the_events_of_the_tables_within_the_filters() {
    let bench = Bench::with_recording(ZOO_V1);
    let late = format!("--from {}ns", bench.rows("order")[20]["start_ns"]);
    for filter in ["", &late, "--name step|Launch|launch"] {
        let tracks = Viewer::start(&mut bench.gpuscope(&format!("view run {filter}"))).tracks();
        let sum = |rows: &mut dyn Iterator<Item = &Value>, key| {
            rows.map(|row| row[key].as_i64().unwrap()).sum::<i64>()
        };
        for (layer, table, time) in [
            ("stream", "order", "duration_ns"),
            ("idle", "report --table gaps", "duration_ns"),
            ("calls", "report --table api", "total_ns"),
        ] {
            let rows = bench.rows(&format!("{table} {filter}"));
            let drawn_ns = sum(&mut tracks.iter().filter(|track| track["layer"] == layer), "busy_ns");
            assert_eq!(drawn_ns, sum(&mut rows.iter(), time), "{layer} {filter}");
            assert!(drawn_ns > 0, "{layer} {filter}");
        }
    }
}

#[test]
fn the_browser_gets_a_private_file_and_an_interrupt_leaves_nothing_behind() {
    let bench = Bench::new();
    fs::create_dir(bench.path("tmp")).unwrap();
    let mut command = bench.gpuscope("view");
    command.arg(repository().join("tests/traces/linear.torch.json.gz"));
    let mut viewer = Viewer::start(command.env("TMPDIR", bench.path("tmp")).env("BROWSER", "true"));
    let doorway = eventually(|| {
        let files = gpuscope_test_support::files_matching(&bench.path("tmp"), "*.html");
        let leads_there = |path: &_| fs::read_to_string(path).is_ok_and(|text| text.contains(&viewer.token));
        files.into_iter().find(leads_there).ok_or("no file yet".to_owned())
    });
    assert_eq!(doorway.metadata().unwrap().permissions().mode() & 0o077, 0);
    viewer.tracks();
    run(bench.command("sh").arg("-c").arg(format!("kill -TERM {}", viewer.process.0.id()))).exits(0);
    assert!(viewer.process.0.wait().unwrap().success());
    assert_eq!(fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_page_in_one_file_refers_to_nothing_and_replaces_nothing() {
    let bench = Bench::with_recording(ZOO_V1);
    assert_eq!(run(&mut bench.gpuscope("view run --html run.html")).exits(0).stdout, "");
    let page = fs::read_to_string(bench.path("run.html")).unwrap();
    assert!(page.contains("content=\"default-src 'none'; script-src 'nonce-"));
    assert!(!regex::Regex::new(r#"(src|href)="[^d]"#).unwrap().is_match(&page));
    run(&mut bench.gpuscope("view run --html run.html"))
        .exits(1)
        .says("with --html, or replace it with --force");
    run(&mut bench.gpuscope("view run.html --html run.html --force")).exits(1).says("is an input");
    assert_eq!(fs::read_to_string(bench.path("run.html")).unwrap(), page);
    run(&mut bench.gpuscope("view run --html other.html --port 1")).exits(2);
}

#[test]
fn what_cannot_be_shown_is_said() {
    let bench = Bench::with_recording(ZOO_V1);
    assert_eq!(run(&mut bench.gpuscope("view run --baseline absent")).exits(1).says("absent").stdout, "");
    for file in gpuscope_test_support::files_matching(&bench.path("run"), "ranges/*") {
        fs::write(file, "cut").unwrap();
    }
    let viewer = Viewer::start(&mut bench.gpuscope("view run"));
    let port = viewer.address.rsplit(':').next().unwrap();
    run(&mut bench.gpuscope(&format!("view run --port {port}"))).exits(1).says("Choose another --port");
    let response =
        eventually(|| Some(viewer.get("data/layout")).filter(|one| status(one) == 500).ok_or(String::new()));
    assert!(response.contains("it has 3 bytes"), "{response}");
    run(&mut bench.gpuscope("view run --html run.html")).exits(1).says("it has 3 bytes");
    assert!(!bench.path("run.html").exists());
}
