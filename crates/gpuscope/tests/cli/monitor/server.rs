//! A running `serve`, and a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use super::machine::Machine;
use crate::expect::eventually;

/// A process that ends with the test.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The whole response.
pub fn exchange(address: &str, request: &str) -> std::io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}

pub fn get(address: &str, path: &str) -> std::io::Result<String> {
    let response = exchange(address, &format!("GET {path} HTTP/1.0\r\n\r\n"))?;
    Ok(response.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
}

/// The values of the samples of a metric that have this among their labels.
pub fn values(page: &str, metric: &str, label: &str) -> Vec<f64> {
    let samples =
        page.lines().filter(|line| line.starts_with(&format!("{metric}{{")) && line.contains(label));
    samples.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

pub struct Server {
    _process: Background,
    pub address: String,
}

impl Server {
    pub fn start(machine: &Machine, flags: &str) -> Self {
        let mut process =
            Background::start(machine.gpuscope(&format!("serve --port 0 {flags}")).stderr(Stdio::null()));
        let address =
            process.line().strip_prefix("http://").unwrap().strip_suffix("/metrics\n").unwrap().to_owned();
        Self { _process: process, address }
    }

    pub fn page(&self) -> String {
        get(&self.address, "/metrics").unwrap()
    }

    /// The first page on which a metric has these values.
    #[track_caller]
    pub fn page_with(&self, metric: &str, expected: &[f64]) -> String {
        eventually(|| {
            let page = self.page();
            if values(&page, metric, "") == expected { Ok(page) } else { Err(page) }
        })
    }
}
