//! The searches of machine code, against NVIDIA's disassembler.

use std::path::Path;
use std::process::Command;

use gpuscope_nvidia::sass::{Fp16Arithmetic, fp16_arithmetic, waiting_kernels};
use proptest::prelude::*;

const HALVES: &[u8] = include_bytes!("../../../tests/cubins/halves.sm_90.cubin");

fn computing(cubin: &[u8]) -> Vec<String> {
    let kernels = fp16_arithmetic(cubin).unwrap();
    assert_eq!(kernels.len(), 4);
    let computing = kernels.into_iter().filter(|(_, found)| *found != Fp16Arithmetic::default());
    let mut names: Vec<_> = computing.map(|(name, _)| name).collect();
    names.sort();
    names
}

const COMPUTING: [&str; 2] = ["_Z10half_chainP7__half2S_S_", "_Z9half_axpyP7__half2PKS_S_"];

#[test]
fn constants_and_conversions_are_no_arithmetic() {
    assert_eq!(computing(HALVES), COMPUTING);
    assert_eq!(fp16_arithmetic(HALVES).unwrap()[COMPUTING[1]], Fp16Arithmetic { adds: 0, fmas: 1 });
}

#[test]
fn each_gpu_has_the_same_encoding() {
    let [Some(nvcc), Some(nvdisasm)] = ["nvcc", "nvdisasm"].map(gpuscope_test_support::tool) else { return };
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../workloads/halves.cu");
    let built = tempfile::NamedTempFile::new().unwrap();
    for gpu in [75, 80, 86, 89, 90, 100, 120] {
        let flags = [&format!("-arch=sm_{gpu}"), "-O2", "-cubin", "-o"];
        assert!(Command::new(&nvcc).arg(&source).args(flags).arg(built.path()).status().unwrap().success());
        let cubin = std::fs::read(built.path()).unwrap();
        assert_eq!(computing(&cubin), COMPUTING, "sm_{gpu}");
        let listing = String::from_utf8(Command::new(&nvdisasm).arg(built.path()).output().unwrap().stdout);
        let listing = listing.unwrap();
        let listed = |name: &str, of_move: &str| {
            listing.lines().filter(|line| line.contains(name) && !line.contains(of_move)).count() as u64
        };
        let found = fp16_arithmetic(&cubin).unwrap().into_values().reduce(|sum, more| sum + more);
        let expected = Fp16Arithmetic { adds: listed(" HADD2", "RZ"), fmas: listed(" HFMA2", "-RZ, RZ") };
        assert_eq!(found, Some(expected), "sm_{gpu}");
    }
}

#[track_caller]
fn assert_finds_waits(cubin: &[u8], gpu: u32) {
    let mut all: Vec<_> = fp16_arithmetic(cubin).unwrap().into_keys().collect();
    all.retain(|name| name.starts_with("waits_"));
    assert_eq!((all.len(), waiting_kernels(cubin).unwrap()), (8, all.into_iter().collect()), "sm_{gpu}");
}

#[test]
fn loops_that_wait_are_told_from_others() {
    assert_finds_waits(include_bytes!("../../../tests/cubins/waits.sm_75.cubin"), 75);
    assert_finds_waits(include_bytes!("../../../tests/cubins/waits.sm_90.cubin"), 90);
}

#[test]
fn loops_that_wait_are_found_for_each_gpu() {
    let Some(nvcc) = gpuscope_test_support::tool("nvcc") else { return };
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../workloads/waits.cu");
    let built = tempfile::NamedTempFile::new().unwrap();
    for gpu in [75, 80, 86, 89, 90, 100, 120] {
        for form in ["-O2", "-rdc=true", "-G"] {
            let flags = [&format!("-arch=sm_{gpu}"), form, "-cubin", "-o"];
            assert!(
                Command::new(&nvcc).arg(&source).args(flags).arg(built.path()).status().unwrap().success()
            );
            let cubin = std::fs::read(built.path()).unwrap();
            if form == "-G" {
                // Without optimisation every atomic operation is a call, so more kernels seem to wait.
                assert_eq!(
                    waiting_kernels(&cubin).unwrap().iter().filter(|name| name.starts_with("waits_")).count(),
                    8
                );
            } else {
                assert_finds_waits(&cubin, gpu);
            }
        }
    }
}

proptest! {
    #![proptest_config(gpuscope_test_support::seeded(1000))]

    #[test]
    fn damage_gives_an_error_or_counts_that_fit(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..40),
    ) {
        let mut bytes = HALVES.to_vec();
        changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        prop_assert!(waiting_kernels(&bytes).unwrap_or_default().len() <= bytes.len() / 24);
        for found in fp16_arithmetic(&bytes).unwrap_or_default().into_values() {
            prop_assert!(found.adds + found.fmas <= bytes.len() as u64 / 16);
        }
    }
}
