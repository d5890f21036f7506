//! Builds the agent, for embedding. Stable cargo cannot depend on another crate's shared library.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use flate2::Compression;
use flate2::write::DeflateEncoder;

const INPUTS: [&str; 9] = [
    "crates/agent",
    "crates/energy",
    "crates/model",
    "crates/nvidia",
    "crates/spool",
    "crates/sys",
    "crates/unwind",
    "Cargo.toml",
    "Cargo.lock",
];

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}")).into()
}

fn build_agent(target_folder: &Path) -> io::Result<Vec<u8>> {
    let workspace = variable("CARGO_MANIFEST_DIR").join("../..");
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed={}", workspace.join(input).display()));
    let profile = if variable("PROFILE") == Path::new("debug") { "agent-dev" } else { "agent" };
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "gpuscope-agent", "--profile", profile, "--target"])
        .arg(variable("TARGET"))
        .arg("--target-dir")
        .arg(target_folder)
        .current_dir(&workspace)
        // A build folder shared with the outer cargo would wait for its lock.
        .env("CARGO_BUILD_BUILD_DIR", target_folder)
        .status()?;
    assert!(status.success(), "the agent did not build");
    fs::read(target_folder.join(variable("TARGET")).join(profile).join("libgpuscope_agent.so"))
}

fn main() -> io::Result<()> {
    let out = variable("OUT_DIR");
    // Clippy links no binary, and the agent's build takes minutes.
    let is_linting =
        env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.ends_with("clippy-driver"));
    let agent = if is_linting { Vec::new() } else { build_agent(&out.join("agent"))? };
    let mut deflated = DeflateEncoder::new(Vec::new(), Compression::default());
    deflated.write_all(&agent)?;
    fs::write(out.join("agent.deflated"), deflated.finish()?)?;
    let minors = agent
        .split(|&byte| byte == 0)
        .filter_map(|text| str::from_utf8(text.strip_prefix(b"GLIBC_2.")?).ok()?.parse::<u32>().ok());
    fs::write(out.join("least_glibc"), minors.max().unwrap_or(0).to_string())?;
    println!("cargo::rustc-env=GPUSCOPE_AGENT_FINGERPRINT={:08x}{:x}", crc32fast::hash(&agent), agent.len());
    Ok(())
}
