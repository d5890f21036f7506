//! The metric evaluator, with NVIDIA's real libraries and counter data captured on an H200.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuscope_nvidia::locate;
use gpuscope_nvidia::metrics::sets::{self, Set};
use gpuscope_nvidia::metrics::{self, Error, Evaluator, Kind};
use gpuscope_test_support::{cuda_releases, skip, tool};

const CHIPS: [&str; 6] = ["GA100", "GA102", "AD102", "GH100", "GB100", "GB202"];
/// A process can hold only one libnvperf_host, so other releases are tried in a child with this variable.
const RELEASE: &str = "GPUSCOPE_TEST_CUPTI";

fn library_of(version: &str) -> Option<PathBuf> {
    let release = cuda_releases()?.into_iter().find(|release| release.folder.ends_with(version));
    locate::resolve(&release.or_else(|| skip(&format!("there is no wheel of CUPTI {version}")))?.folder)
}

fn library() -> Option<PathBuf> {
    library_of(&std::env::var(RELEASE).unwrap_or("13.0".to_owned()))
}

fn evaluator(chip: &str) -> Option<Evaluator> {
    Some(Evaluator::new(&library()?, chip, None).unwrap())
}

fn captured(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/counters").join(file)
}

fn counter_data() -> Option<Vec<u8>> {
    Some(
        Command::new(tool("xz")?)
            .arg("-dc")
            .arg(captured("kernels.range.counterdata.xz"))
            .output()
            .unwrap()
            .stdout,
    )
}

fn passes(evaluator: &Evaluator, names: &[String]) -> usize {
    evaluator.passes(&evaluator.config_image(names).unwrap()).unwrap()
}

#[test]
fn captured_data_evaluates_to_what_the_gpus_machine_saw() {
    let (Some(evaluator), Some(data)) = (evaluator("GH100"), counter_data()) else { return };
    assert_eq!(evaluator.ranges(&data).unwrap(), ["0", "1", "2", "3", "4", "5"]);
    let values = std::fs::read_to_string(captured("kernels.range.values.csv")).unwrap();
    assert_eq!(values.lines().count(), 181);
    for line in values.lines().skip(1) {
        let [launch, name, expected] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let value = evaluator.evaluate(&data, launch.parse().unwrap(), &[name]).unwrap()[0].unwrap();
        assert!((value - expected.parse::<f64>().unwrap()).abs() <= value.abs() * 1e-9, "{line}: {value}");
    }
    let names = ["lts__t_sectors_op_red.sum", "gpu__time_duration.sum"];
    assert_eq!(evaluator.evaluate(&data, 0, &names).unwrap(), [None, Some(126_400.0)]);
    assert!(matches!(evaluator.evaluate(&data, 6, &names), Err(Error::NoSuchRange { range: 6, count: 6 })));
    assert!(matches!(evaluator.evaluate(&data, 0, &["nothing.sum"]), Err(Error::UnknownMetric { .. })));
}

#[test]
fn every_set_resolves_on_every_generation_in_few_passes() {
    for chip in CHIPS {
        let Some(evaluator) = evaluator(chip) else { return };
        for section in Set::Full.sections() {
            let least = match section.name {
                "timing" | "speed_of_light" => 5,
                "dram" => 3,
                "occupancy" => 1,
                "roofline" => 15,
                "memory" => 26,
                "instructions" => 14,
                "pipes" => 9,
                "stalls" => 18,
                "tensor" => 12,
                other => panic!("{other}"),
            };
            let names = section.names(&evaluator);
            assert!(names.len() >= least, "{chip} has only {names:?}");
        }
        let [basic, full] = [Set::Basic, Set::Full].map(|set| sets::names(set, &evaluator));
        assert_eq!(full.iter().collect::<BTreeSet<_>>().len(), full.len());
        let counts = (passes(&evaluator, &basic), passes(&evaluator, &full));
        println!("{chip}: {} and {} metrics in {counts:?} passes", basic.len(), full.len());
        assert!(counts.0 <= 9 && counts.1 <= 27, "{chip}: {counts:?}");
    }
}

#[test]
fn groups_take_one_pass_each_and_cover_the_sets() {
    for chip in CHIPS {
        let Some(evaluator) = evaluator(chip) else { return };
        for (set, most) in [(Set::Basic, 14), (Set::Full, 38)] {
            let mut names = sets::names(set, &evaluator);
            let plan = evaluator.single_pass_groups(&names).unwrap();
            // On this one chip, this one ratio takes two passes.
            names.retain(|name| !(chip == "GB202" && name.contains("long_scoreboard")));
            println!(
                "{chip} {set:?}: {} groups, without {:?} {:?}",
                plan.groups.len(),
                plan.left_out,
                plan.incomplete
            );
            assert!(
                plan.groups.len() <= most && plan.groups.iter().all(|group| passes(&evaluator, group) == 1)
            );
            assert_eq!(plan.groups[0][0], "gpu__time_duration.sum");
            let collected = plan.groups.concat();
            let values = plan.combine(|name| collected.iter().any(|known| known == name).then_some(1.0));
            assert_eq!(
                values.iter().map(|(name, _)| name).collect::<Vec<_>>(),
                names.iter().collect::<Vec<_>>()
            );
        }
    }
}

#[test]
fn a_throughput_is_the_highest_of_its_parts() {
    let (Some(evaluator), Some(data)) = (evaluator("GH100"), counter_data()) else { return };
    let mut names = sets::names(Set::Basic, &evaluator);
    names.retain(|name| name.contains("throughput"));
    let plan = evaluator.single_pass_groups(&names).unwrap();
    let parts = plan.groups.concat();
    assert!(parts.len() > 40 && !parts.iter().any(|part| part.starts_with("sm__throughput")));
    for launch in 0..6 {
        let values: HashMap<_, _> = parts
            .iter()
            .map(String::as_str)
            .zip(evaluator.evaluate(&data, launch, &parts).unwrap())
            .collect();
        let combined: Vec<_> =
            plan.combine(|name| values[name]).into_iter().map(|(_, value)| Some(value)).collect();
        assert_eq!(combined, evaluator.evaluate(&data, launch, &names).unwrap(), "launch {launch}");
    }
    assert_eq!(
        plan.combine(|name| (name != "sm__issue_active.avg.pct_of_peak_sustained_elapsed").then_some(1.0))
            .len(),
        4
    );
}

#[test]
fn sums_and_hit_rates_come_from_their_parts_or_are_left_out() {
    let Some(evaluator) = evaluator("GH100") else { return };
    let names = ["lts__t_sector_hit_rate.pct", "sm__ops_path_tensor_src_fp16.sum", "sm__mio_inst_issued.sum"];
    let plan = evaluator.single_pass_groups(&names).unwrap();
    let value_of = |name: &str| match name {
        "lts__t_sectors_lookup_hit.sum" => Some(30.0),
        "lts__t_sectors_lookup_miss.sum" => Some(10.0),
        "sm__ops_path_tensor_op_hgmma_src_fp16.sum" => Some(100.0),
        "sm__ops_path_tensor_op_hmma_src_fp16_dst_fp16.sum" => Some(20.0),
        "sm__ops_path_tensor_op_hmma_src_fp16_dst_fp32.sum" => Some(3.0),
        _ => None,
    };
    assert_eq!(plan.combine(value_of), [(names[0], 75.0), (names[1], 123.0)]);
    assert_eq!(plan.left_out, [names[2]]);
}

#[test]
fn metrics_are_listed_and_described_in_the_units_of_imports() {
    let Some(evaluator) = evaluator("GH100") else { return };
    for (name, unit) in [
        ("gpu__time_duration.sum", Some("ns")),
        ("dram__bytes_read", Some("byte")),
        ("dram__bytes.sum.per_second", Some("byte/s")),
        ("dram__bytes.sum.peak_sustained", Some("byte/cycle")),
        ("sm__cycles_elapsed.avg.per_second", Some("hz")),
        ("lts__t_sectors.sum", Some("sector")),
        ("smsp__inst_executed.sum", Some("inst")),
        ("sm__throughput", Some("%")),
        ("smsp__thread_inst_executed_per_inst_executed.ratio", None),
    ] {
        assert_eq!(evaluator.describe(name).unwrap().unit.as_deref(), unit, "{name}");
    }
    let all = evaluator.list().unwrap();
    assert!(all.len() > 1500 && all.is_sorted_by(|one, next| one.name < next.name));
    let rate = all.iter().find(|metric| metric.name == "lts__t_sector_hit_rate").unwrap();
    assert!(rate.kind == Kind::Ratio && rate.suffixes.contains(&".pct".to_owned()));
}

#[test]
fn an_unknown_name_gets_near_ones() {
    let Some(evaluator) = evaluator("GH100") else { return };
    for (typed, meant) in [
        ("dram__byte_read.sum", "dram__bytes_read.sum"),
        ("dram__bytes_read", "dram__bytes_read.sum"),
        ("DRAM__BYTES_READ.summ", "dram__bytes_read.sum"),
        ("sm_throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed"),
        ("bank_conflicts_pipe_lsu_mem_shared", "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"),
    ] {
        assert!(!evaluator.knows(typed));
        assert_eq!(evaluator.near_names(typed)[0], meant);
    }
    let message = |name| evaluator.config_image(&[name]).unwrap_err().to_string();
    assert!(
        message("dram__byte_read.sum")
            .starts_with(r#"GH100 has no metric "dram__byte_read.sum"; did you mean dram__bytes_read.sum, "#)
    );
    assert_eq!(message("zz\0z"), r#"GH100 has no metric "zz\0z""#);
}

#[test]
fn an_unknown_chip_and_an_old_library_are_named() {
    let (Some(library), Some(old)) = (library(), library_of("12.0")) else { return };
    let known = metrics::supported_chips(&library).unwrap();
    assert!(CHIPS.iter().all(|chip| known.contains(&chip.to_string())), "{known:?}");
    assert!(matches!(Evaluator::new(&library, "XY999", None), Err(Error::UnknownChip { .. })));
    assert!(matches!(Evaluator::new(&old, "GH100", None), Err(Error::TooOld(_))));
    assert!(matches!(Evaluator::new(Path::new("/nowhere/libcupti.so"), "GH100", None), Err(Error::Load(_))));
}

#[test]
fn cuda_12_resolves_the_sets_too() {
    if library_of("12.8").is_none() {
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let ran = child.env(RELEASE, "12.8").args(["every_set_resolves", "sums_and_hit_rates"]).output().unwrap();
    let printed = String::from_utf8_lossy(&ran.stdout);
    assert!(printed.contains("2 passed; 0 failed"), "{printed}");
}

#[test]
fn every_generation_has_guards_that_take_one_pass() {
    for chip in CHIPS {
        let Some(evaluator) = evaluator(chip) else { return };
        let guards = sets::guards(&evaluator);
        let has_unit = |unit| evaluator.knows(&format!("{unit}__t_sectors_srcunit_tex_aperture_sysmem.sum"));
        let unit_count = ["lts", "syslts"].into_iter().filter(|unit| has_unit(*unit)).count();
        assert_eq!(guards.len(), 1 + 2 * unit_count.max(1), "{chip}: {guards:?}");
        assert_eq!(passes(&evaluator, &guards), 1, "{chip}: {guards:?}");
    }
}
