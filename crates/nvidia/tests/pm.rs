//! PM sampling, against NVIDIA's headers, its real evaluator and samples captured on an H200.

#[macro_use]
#[expect(unused_macros)]
mod claims;

use std::path::{Path, PathBuf};
use std::process::Command;

use gpuscope_model::Keyword;
use gpuscope_model::gpu_metrics::{GpuSample, Mean, Series, Shares};
use gpuscope_nvidia::locate;
use gpuscope_nvidia::metrics::{self, Evaluator};
use gpuscope_nvidia::pm::{Selection, params};
use gpuscope_test_support::{cuda_releases, skip, tool};

use crate::claims::{check, parameters, signature};

fn library() -> Option<PathBuf> {
    let release = cuda_releases()?.into_iter().find(|release| release.version == (13, 0));
    locate::resolve(&release.or_else(|| skip("there is no wheel of CUPTI 13.0"))?.folder)
}

#[test]
fn parameters_are_the_headers() {
    for release in cuda_releases().unwrap_or_default().iter().filter(|release| release.version >= (12, 6)) {
        let claims = [
            parameters(release, params::LAYOUTS),
            numbers!("CUPTI_": metrics::params::PM_SAMPLER => PROFILER_TYPE_PM_SAMPLING,
                params::OUT_OF_MEMORY => ERROR_OUT_OF_MEMORY),
            numbers!("CUPTI_PM_SAMPLING_": params::EVERY_SO_MANY_CYCLES => TRIGGER_MODE_GPU_SYSCLK_INTERVAL,
                params::EVERY_SO_MANY_NS => TRIGGER_MODE_GPU_TIME_INTERVAL,
                params::KEEP_OLDEST => HARDWARE_BUFFER_APPEND_MODE_KEEP_OLDEST,
                params::IMAGE_IS_FULL => DECODE_STOP_REASON_COUNTER_DATA_FULL),
            vec![signature("cuDriverGetVersion", "CUresult", "int *")],
        ];
        check(release, "cupti_pmsampling.h cupti_profiler_host.h", claims.concat());
    }
}

#[test]
fn every_generation_gets_what_fits_one_pass() {
    let Some(library) = library() else { return };
    for (chip, lacking) in [
        ("TU104", &[Series::Tensor, Series::DramRead, Series::DramWrite][..]),
        ("GA100", &[]),
        ("GA102", &[]),
        ("AD102", &[]),
        ("GH100", &[]),
        ("GB100", &[]),
        ("GB202", &[]),
    ] {
        let evaluator = Evaluator::for_sampling(&library, chip, None).unwrap();
        let chosen = Selection::new(&evaluator).unwrap();
        let left_out: Vec<_> =
            Series::ALL.iter().copied().filter(|one| !chosen.series.contains(one)).collect();
        assert_eq!(left_out, lacking, "{chip}");
        assert_eq!(evaluator.passes(&chosen.config).unwrap(), 1, "{chip}");
    }
}

/// Without the first sample, which spans the set-up.
fn captured_mean(load: &str) -> Option<Shares> {
    let evaluator = Evaluator::for_sampling(&library()?, "GH100", None).unwrap();
    let file =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/counters/{load}.pm.counterdata.xz"));
    let data = Command::new(tool("xz")?).arg("-dc").arg(file).output().unwrap().stdout;
    let (selection, mut mean) = (Selection::new(&evaluator).unwrap(), Mean::default());
    for sample in 1..20 {
        let shares = selection.evaluate(&evaluator, &data, sample).unwrap();
        mean.add(&GpuSample { duration_ns: 1, shares, ..GpuSample::default() });
    }
    Some(mean.shares())
}

#[test]
fn one_spinning_thread_keeps_one_of_132_sms_active() {
    let Some(shares) = captured_mean("one-sm") else { return };
    let [least, mean, most] = Series::SM_ACTIVE.map(|series| shares.pct(series).unwrap());
    assert!(least == 0.0 && (mean - 100.0 / 132.0).abs() < 0.01 && most > 99.9, "{shares:?}");
    assert_eq!(shares.pct(Series::Tensor), Some(0.0));
    // What was not collected is not 0.
    assert_eq!((shares.pct(Series::WarpsMean), shares.dram_pct()), (None, None));
}

#[test]
fn matrix_products_keep_all_sms_and_their_tensor_units_active() {
    let Some(shares) = captured_mean("matmul") else { return };
    let wanted = [Series::SM_ACTIVE.as_slice(), &[Series::Issue, Series::Tensor]].concat();
    // GPM gave 96 for the mean SM and 93 for the tensor units under this load.
    for (series, expected) in wanted.into_iter().zip([92.0, 96.0, 99.5, 16.0, 93.0]) {
        assert!((shares.pct(series).unwrap() - expected).abs() < 1.0, "{series:?}: {shares:?}");
    }
}
