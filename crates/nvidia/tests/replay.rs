//! What profiling and replay declare by hand, against NVIDIA's headers and cubins that nvcc built.

#[macro_use]
mod claims;

use std::mem::offset_of;

use gpuscope_nvidia::cubin;
use gpuscope_nvidia::cupti::CallData;
use gpuscope_nvidia::graph::KernelNodeParams;
use gpuscope_nvidia::profiler::params::{self, PlaceSamples, SampleData, SourceOf, StallSamples, attribute};
use gpuscope_nvidia::replay::{self, *};
use gpuscope_test_support::{CudaRelease, cuda_releases};

use crate::claims::{Claims, check, parameters, signature};

const PROFILER_HEADERS: &str =
    "cupti.h cupti_target.h cupti_profiler_target.h cupti_range_profiler.h cupti_pcsampling.h";

/// Those that have the range profiler.
fn releases() -> impl Iterator<Item = CudaRelease> {
    cuda_releases().into_iter().flatten().filter(|release| release.version >= (12, 6))
}

fn size<T>(theirs: &str) -> (String, usize) {
    (format!("sizeof({theirs})"), size_of::<T>())
}

/// Claims that these fields follow each other as the words of an array do.
fn in_a_row(theirs: &str, fields: &str, first: usize, step: usize) -> Claims {
    let claim = |(index, field)| (format!("offsetof({theirs}, {field})"), first + index * step);
    fields.split(' ').enumerate().map(claim).collect()
}

fn named(prefix: &str, names: &str, numbers: &[u32]) -> Claims {
    assert_eq!(names.split(' ').count(), numbers.len());
    names
        .split(' ')
        .zip(numbers)
        .map(|(name, &number)| (format!("{prefix}{name}"), number as usize))
        .collect()
}

#[test]
fn parameters_of_the_range_profiler() {
    for release in releases() {
        let claims = [
            parameters(&release, params::LAYOUTS),
            numbers!("CUPTI_": params::AUTO_RANGE => AutoRange, params::USER_RANGE => UserRange,
                params::USER_REPLAY => UserReplay),
        ];
        check(&release, PROFILER_HEADERS, claims.concat());
    }
}

#[test]
fn pc_sampling() {
    const INFO: &str = "CUpti_PCSamplingConfigurationInfo";
    let value = offset_of!(params::Attribute, value);
    for release in releases() {
        let claims = [
            numbers!("CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_": attribute::PERIOD => SAMPLING_PERIOD,
                attribute::STALLS => STALL_REASON, attribute::HARDWARE_BUFFER_BYTES => HARDWARE_BUFFER_SIZE,
                attribute::MODE => COLLECTION_MODE, attribute::START_AND_STOP => ENABLE_START_STOP_CONTROL,
                attribute::BUFFER => SAMPLING_DATA_BUFFER),
            numbers!("CUPTI_": params::CONTINUOUS => PC_SAMPLING_COLLECTION_MODE_CONTINUOUS,
                params::STALL_NAME_BYTES => STALL_REASON_STRING_SIZE),
            offsets!(params::Attribute => "CUpti_PCSamplingConfigurationInfo": kind => attributeType,
                status => attributeStatus, value => attributeData),
            in_a_row(
                INFO,
                "attributeData.stallReasonData.stallReasonCount attributeData.stallReasonData.pStallReasonIndex",
                value,
                8,
            ),
            offsets!(StallSamples => "CUpti_PCSamplingStallReason": stall => pcSamplingStallReasonIndex, samples => samples),
            offsets!(PlaceSamples => "CUpti_PCSamplingPCData": cubin_crc => cubinCrc, offset => pcOffset,
                function_index => functionIndex, function => functionName, stall_count => stallReasonCount,
                stalls => stallReason, correlation => correlationId),
            offsets!(SampleData => "CUpti_PCSamplingData": room => collectNumPcs, samples => totalSamples,
                dropped => droppedSamples, count => totalNumPcs, remaining => remainingNumPcs, range => rangeId,
                places => pPcData, foreign_samples => nonUsrKernelsTotalSamples, was_full => hardwareBufferFull),
            offsets!(SourceOf => "CUpti_GetSassToSourceCorrelationParams": cubin => cubin, function => functionName,
                cubin_bytes => cubinSize, line => lineNumber, offset => pcOffset, file => fileName, folder => dirName),
            vec![
                size::<params::Attribute>(INFO),
                size::<StallSamples>("CUpti_PCSamplingStallReason"),
                size::<PlaceSamples>("CUpti_PCSamplingPCData"),
                size::<SampleData>("CUpti_PCSamplingData"),
                size::<SourceOf>("CUpti_GetSassToSourceCorrelationParams"),
                signature(
                    "cuptiGetSassToSourceCorrelation",
                    "CUptiResult",
                    "CUpti_GetSassToSourceCorrelationParams *",
                ),
            ],
        ];
        check(&release, PROFILER_HEADERS, claims.concat());
    }
}

#[test]
fn the_drivers_functions() {
    for release in releases() {
        let claim = |&(name, sizes): &(&str, &[usize])| {
            (format!("Sizes<decltype({name})>::digits()"), sizes.iter().fold(0, |all, one| all * 10 + one))
        };
        check(&release, "cuda.h", replay::FUNCTIONS.iter().map(claim).collect());
    }
}

#[test]
fn the_drivers_numbers() {
    for release in releases() {
        let claims = [
            numbers!("CU_": L2_BYTES_ATTRIBUTE => DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                INTEGRATED_ATTRIBUTE => DEVICE_ATTRIBUTE_INTEGRATED,
                PAGEABLE_ACCESS_ATTRIBUTE => DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
                SM_COUNT_ATTRIBUTE => DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, HOST_MEMORY => MEMORYTYPE_HOST,
                EXTRA_BUFFER => LAUNCH_PARAM_BUFFER_POINTER, EXTRA_SIZE => LAUNCH_PARAM_BUFFER_SIZE),
            named(
                "CU_POINTER_ATTRIBUTE_",
                "CONTEXT MEMORY_TYPE IS_MANAGED DEVICE_ORDINAL RANGE_START_ADDR RANGE_SIZE",
                &POINTER_ATTRIBUTES,
            ),
            named(
                "CU_LAUNCH_ATTRIBUTE_",
                "ACCESS_POLICY_WINDOW COOPERATIVE CLUSTER_DIMENSION CLUSTER_SCHEDULING_POLICY_PREFERENCE \
                 MEM_SYNC_DOMAIN_MAP MEM_SYNC_DOMAIN PREFERRED_CLUSTER_DIMENSION PREFERRED_SHARED_MEMORY_CARVEOUT \
                 PORTABLE_CLUSTER_SIZE_MODE SHARED_MEMORY_MODE",
                &KEPT_ATTRIBUTES,
            ),
            named(
                "CU_LAUNCH_ATTRIBUTE_",
                "ACCESS_POLICY_WINDOW COOPERATIVE CLUSTER_DIMENSION CLUSTER_SCHEDULING_POLICY_PREFERENCE \
                 PREFERRED_CLUSTER_DIMENSION PORTABLE_CLUSTER_SIZE_MODE SHARED_MEMORY_MODE",
                &NODE_ATTRIBUTES,
            ),
            named("CU_FUNC_ATTRIBUTE_", "SHARED_SIZE_BYTES LOCAL_SIZE_BYTES NUM_REGS", &RESOURCE_ATTRIBUTES),
            named(
                "CU_FUNC_ATTRIBUTE_",
                "MAX_DYNAMIC_SHARED_SIZE_BYTES PREFERRED_SHARED_MEMORY_CARVEOUT REQUIRED_CLUSTER_WIDTH \
                 REQUIRED_CLUSTER_HEIGHT REQUIRED_CLUSTER_DEPTH NON_PORTABLE_CLUSTER_SIZE_ALLOWED \
                 CLUSTER_SCHEDULING_POLICY_PREFERENCE SHARED_MEMORY_MODE",
                &SETTABLE_ATTRIBUTES,
            ),
        ];
        let mut claims = claims.concat();
        claims.retain(|(name, _)| release.version >= (13, 5) || !name.ends_with("_MODE"));
        check(&release, "cuda.h", claims);
    }
}

#[test]
fn launches_and_the_nodes_of_graphs() {
    const SHAPE: &str = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes";
    for release in releases() {
        let mut claims = [
            offsets!(CallData => "CUpti_CallbackData": symbol_name => symbolName),
            offsets!(Attribute => "CUlaunchAttribute": id => id, value => value),
            in_a_row("CUlaunchConfig", SHAPE, offset_of!(LaunchConfig, shape), 4),
            offsets!(LaunchConfig => "CUlaunchConfig": stream => hStream, attributes => attrs, attribute_count => numAttrs),
            offsets!(LaunchArguments => "cuLaunchKernel_params": extra => extra),
            offsets!(LaunchArguments => "cuLaunchKernel_ptsz_params": extra => extra),
            in_a_row("CUDA_KERNEL_NODE_PARAMS_v2", SHAPE, offset_of!(KernelNodeParams, shape), 4),
            in_a_row("CUDA_KERNEL_NODE_PARAMS_v2", "kernelParams extra", offset_of!(KernelNodeParams, arguments), 8),
            offsets!(MemsetParams => "CUDA_MEMSET_NODE_PARAMS": address => dst, pitch_bytes => pitch, value => value,
                element_bytes => elementSize, width => width, height => height),
            ["dstMemoryType", "dstHost", "dstDevice"]
                .into_iter()
                .zip(COPY_DESTINATION)
                .map(|(field, word)| (format!("offsetof(CUDA_MEMCPY3D, {field})"), word * 8))
                .collect(),
            vec![
                size::<Attribute>("CUlaunchAttribute"),
                size::<[u64; 8]>("CUkernelNodeAttrValue"),
                size::<LaunchConfig>("CUlaunchConfig"),
                size::<MemsetParams>("CUDA_MEMSET_NODE_PARAMS"),
                size::<CopyParams>("CUDA_MEMCPY3D"),
            ],
        ]
        .concat();
        for ending in ["params", "ptsz_params"] {
            for call in ["cuLaunchKernel", "cuLaunchCooperativeKernel"] {
                let theirs = format!("{call}_{ending}");
                claims.extend(in_a_row(&theirs, "f", offset_of!(LaunchArguments, function), 0));
                claims.extend(in_a_row(&theirs, SHAPE, offset_of!(LaunchArguments, shape), 4));
                claims.extend(in_a_row(&theirs, "hStream", offset_of!(LaunchArguments, stream), 0));
                claims.extend(in_a_row(&theirs, "kernelParams", offset_of!(LaunchArguments, arguments), 0));
            }
            let ours = [
                ("config", offset_of!(LaunchExArguments, config)),
                ("f", offset_of!(LaunchExArguments, function)),
                ("kernelParams", offset_of!(LaunchExArguments, arguments)),
                ("extra", offset_of!(LaunchExArguments, extra)),
            ];
            claims.extend(
                ours.map(|(field, offset)| (format!("offsetof(cuLaunchKernelEx_{ending}, {field})"), offset)),
            );
        }
        check(&release, "cupti.h", claims);
    }
}

/// The agent reads them by position, each as a word.
#[test]
fn the_first_arguments_of_calls_about_memory_and_graphs() {
    let calls = [
        ("cuMemAlloc_v2 cuMemAllocManaged cuMemAllocAsync cuMemAllocAsync_ptsz", "dptr bytesize"),
        ("cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz", "dptr bytesize"),
        ("cuMemAllocPitch_v2", "dptr pPitch WidthInBytes Height"),
        ("cuMemFree_v2 cuMemFreeAsync cuMemFreeAsync_ptsz", "dptr"),
        ("cuMemSetAccess cuMemUnmap", "ptr size"),
        ("cuGraphLaunch", "hGraph hStream"),
        ("cuGraphLaunch_ptsz", "hGraphExec hStream"),
        ("cuGraphExecUpdate cuGraphExecUpdate_v2", "hGraphExec hGraph"),
        ("cuGraphExecDestroy cuGraphNodeSetEnabled cuGraphExecNodeSetParams", "hGraphExec"),
        (
            "cuGraphExecKernelNodeSetParams_v2 cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams",
            "hGraphExec",
        ),
    ];
    for release in releases() {
        let mut claims = Vec::new();
        for (names, fields) in calls {
            for name in names.split(' ') {
                claims.extend(in_a_row(&format!("{name}_params"), fields, 0, 8));
                claims
                    .extend(fields.split(' ').map(|field| size::<usize>(&format!("{name}_params::{field}"))));
            }
        }
        check(&release, "cupti.h", claims);
    }
}

/// The recorder picks its advice by these.
#[test]
fn the_statuses_of_refusals() {
    let names = "HARDWARE_BUSY VIRTUALIZED_DEVICE_NOT_SUPPORTED INSUFFICIENT_PRIVILEGES \
                 VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES CONFIDENTIAL_COMPUTING_NOT_SUPPORTED \
                 MIG_DEVICE_NOT_SUPPORTED WSL_DEVICE_NOT_SUPPORTED";
    for release in releases() {
        check(&release, "cupti.h", named("CUPTI_ERROR_", names, &[26, 33, 35, 40, 41, 43, 45]));
    }
}

#[test]
fn a_cubins_symbols_give_its_kernels_and_variables() {
    let zoo = include_bytes!("../../../tests/cubins/zoo.sm_90.cubin");
    let Symbols { kernels, variables, constants, uses_heap, communicates } = Symbols::of(zoo).unwrap();
    assert_eq!(
        (kernels.len(), variables, constants, uses_heap, communicates),
        (14, vec![], vec![], false, false)
    );
    let has = |symbol: &str| kernels.iter().any(|kernel| kernel == symbol);
    assert!(has("_ZN4demo5scaleIfLi3EEEvPT_i") && has("_Z7preparev") && !has("_Z4spiny"));

    let nested = Symbols::of(include_bytes!("../../../tests/cubins/nested.sm_80.cubin")).unwrap();
    assert_eq!((nested.kernels.len(), nested.variables), (10, vec![c"chosen".to_owned()]));

    assert_eq!(Symbols::of(b".version 8.0"), Err(cubin::Error::NotCubin));
    assert_eq!(Symbols::of(&zoo[..zoo.len() / 2]), Err(cubin::Error::Damaged));
}
