//! Each rule on a modelled program with its fault, and on the fixed twin.

use gpuscope_model::events::CopyKind::*;
use gpuscope_model::events::MemoryKind::*;
use gpuscope_model::events::Shape;

use super::assert_near;
use super::machine::{DEFAULT_STREAM, MIB, MS, Machine, SMS, US, grid};
use crate::bench::Bench;

/// The rule comes first, is silent once fixed, and estimates what the fix gains without a profiler.
#[track_caller]
fn check(rule: &str, evidence: &str, program: impl Fn(&mut Machine, bool)) {
    let run = |is_traced, is_fixed| {
        let mut machine = Machine::new(is_traced);
        program(&mut machine, is_fixed);
        machine.wait();
        machine
    };
    let findings = Bench::with_model(&[run(true, false)]).table("findings");
    assert_eq!(findings.first().map(|row| &row["rule"]), Some(&rule.into()), "{findings:#?}");
    assert!(findings[0]["evidence"].as_str().unwrap().contains(evidence), "{findings:#?}");
    assert_near(
        &findings[0]["saving_ns"],
        run(false, false).elapsed_ns() - run(false, true).elapsed_ns(),
        20,
    );
    let left = Bench::with_model(&[run(true, true)]).rules();
    assert!(!left.iter().any(|found| found == rule), "{left:?}");
}

fn repeat(machine: &mut Machine, times: usize, mut step: impl FnMut(&mut Machine, usize)) {
    (0..times).for_each(|index| machine.range("step", |machine| step(machine, index)));
}

#[test]
fn launch_bound() {
    check("launch_bound", "in range step", |machine, is_fixed| {
        repeat(machine, 20, |machine, _| match is_fixed {
            true => machine.launch_graph("tiny", 100, US),
            false => (0..100).for_each(|_| machine.launch("tiny", US)),
        })
    });
}

#[test]
fn waits_that_keep_the_host_from_running_ahead() {
    for host_ns in [0, 80 * US, 400 * US] {
        check("frequent_waits", "all in cudaDeviceSynchronize", |machine, is_fixed| {
            repeat(machine, 100, |machine, _| {
                machine.launch("work", 60 * US + host_ns);
                if !is_fixed {
                    machine.wait();
                }
                machine.compute(host_ns);
            })
        });
    }
}

#[test]
fn matrix_products_without_the_tensor_cores() {
    check("unused_tensor_cores", "all in ampere_sgemm_128x64_nn", |machine, is_fixed| {
        repeat(machine, 100, |machine, _| match is_fixed {
            true => machine.launch("cutlass_80_tensorop_s1688gemm_128x64", 100 * US),
            false => machine.launch("ampere_sgemm_128x64_nn", 300 * US),
        })
    });
}

#[test]
fn a_wait_counts_once_however_many_gaps_it_spans() {
    let bench = Bench::with_program(|machine| {
        repeat(machine, 100, |machine, _| {
            machine.compute(100 * US);
            machine.launch_graph("node", 5, 100 * US);
            let first = machine.kernels.len() - 5;
            machine.kernels[first..].iter_mut().for_each(|node| node.work.duration_ns = Some(80 * US));
            machine.wait();
        })
    });
    let findings = bench.table("findings");
    let waits = findings.iter().find(|row| row["rule"] == "frequent_waits");
    assert!(waits.unwrap()["evidence"].as_str().unwrap().contains("the GPU 100 times"), "{findings:#?}");
}

#[test]
fn reading_a_value_in_each_step() {
    check("frequent_waits", "cudaMemcpy", |machine, is_fixed| {
        repeat(machine, 100, |machine, _| {
            machine.launch("work", 60 * US);
            if !is_fixed {
                machine.copy(DeviceToHost, Pageable, 4, false);
            }
            machine.compute(20 * US);
        })
    });
}

#[test]
fn pageable_copies() {
    check("pageable_copies", "uploads of 32.0 MiB", |machine, is_fixed| {
        repeat(machine, 30, |machine, _| {
            machine.copy(HostToDevice, if is_fixed { Pinned } else { Pageable }, 32 * MIB, false);
            machine.launch("work", MS);
        })
    });
}

#[test]
fn small_copies() {
    for (kind, is_async) in [(HostToDevice, false), (HostToDevice, true), (DeviceToHost, false)] {
        check("small_copies", "of 1.00 KiB", |machine, is_fixed| {
            repeat(machine, 20, |machine, _| {
                let (count, bytes) = if is_fixed { (1, 128 << 10) } else { (128, 1 << 10) };
                (0..count).for_each(|_| machine.copy(kind, Pinned, bytes, is_async));
                machine.launch("work", 50 * US);
            })
        });
    }
}

#[test]
fn repeated_copies() {
    check("repeated_copies", "128 MiB comes back from the GPU and goes to it again", |machine, is_fixed| {
        repeat(machine, 30, |machine, index| {
            if !is_fixed || index == 0 {
                machine.copy(HostToDevice, Pinned, 128 * MIB, false);
            }
            machine.launch("work", 200 * US);
            if !is_fixed || index == 29 {
                machine.copy(DeviceToHost, Pinned, 128 * MIB, false);
            }
        })
    });
}

#[test]
fn copies_that_could_overlap() {
    check("copy_overlap", "with no kernel beside them", |machine, is_fixed| {
        repeat(machine, 30, |machine, index| {
            machine.stream = if is_fixed { 20 + index as u32 % 3 } else { 20 };
            machine.copy(HostToDevice, Pinned, 64 * MIB, true);
            machine.launch("work", 2 * MS);
            machine.copy(DeviceToHost, Pinned, 64 * MIB, true);
        })
    });
}

#[test]
fn allocation_in_loop() {
    check("allocation_in_loop", "in range step", |machine, is_fixed| {
        repeat(machine, 50, |machine, index| {
            if !is_fixed || index == 0 {
                machine.call("cudaMalloc", 130 * US);
            }
            machine.compute(50 * US);
            machine.launch("work", 300 * US);
            if !is_fixed {
                machine.blocking_call("cudaFree", 210 * US);
            }
        })
    });
}

#[test]
fn default_stream_between_others() {
    check("default_stream", "came between other streams", |machine, is_fixed| {
        repeat(machine, 20, |machine, _| {
            for stream in 20..24 {
                machine.stream = if is_fixed { stream } else { DEFAULT_STREAM };
                machine.launch_shaped("reset", grid(1), 2 * US);
                machine.stream = stream;
                machine.launch_shaped("work", grid(SMS / 4 - 1), MS);
            }
        })
    });
}

#[test]
fn threads_in_the_default_stream() {
    check("default_stream", "Threads took turns", |machine, is_fixed| {
        for index in 0..80 {
            machine.thread = 1 + index % 4;
            machine.stream = if is_fixed { 20 + machine.thread } else { DEFAULT_STREAM };
            machine.launch_shaped("work", grid(SMS / 4), MS);
        }
    });
}

#[test]
fn small_grid_even_when_the_queue_is_full() {
    for launches in [10, 4000] {
        check("small_grid", "sweep has a grid of 16 blocks, on a GPU with 132 SMs", |machine, is_fixed| {
            let (blocks, duration_ns) = if is_fixed { (16 * SMS, 70 * US) } else { (16, 1500 * US) };
            (0..launches).for_each(|_| machine.launch_shaped("sweep", grid(blocks), duration_ns));
        });
    }
}

#[test]
fn low_occupancy() {
    check(
        "low_occupancy",
        "13%: 1 block of 256 threads on an SM, limited by shared memory",
        |machine, is_fixed| {
            let (shared_bytes, duration_ns) = if is_fixed { (0, 300 * US) } else { (150 << 10, MS) };
            let shape = Shape { dynamic_shared_bytes: Some(shared_bytes), ..grid(100 * SMS) };
            repeat(machine, 30, |machine, _| machine.launch_shaped("gather", shape, duration_ns))
        },
    );
}

#[test]
fn unified_memory_thrashing() {
    check("unified_memory_thrashing", "320 MiB to the GPU and 320 MiB back", |machine, is_fixed| {
        repeat(machine, 20, |machine, index| {
            let blocks = if is_fixed && index > 0 { 0 } else { 8 };
            machine.launch("update", 50 * US + blocks * 200 * US);
            let start_ns = machine.kernels.last().unwrap().work.start_ns.unwrap();
            machine.migrate(UnifiedHostToDevice, start_ns, blocks as u64);
            if !is_fixed {
                machine.wait();
                machine.migrate(UnifiedDeviceToHost, machine.now_ns, 8);
                machine.compute(8 * 200 * US + 5 * US);
            }
        })
    });
}

#[test]
fn compiling_in_each_step() {
    check("module_loading", "cuModuleLoadData", |machine, is_fixed| {
        repeat(machine, 20, |machine, index| {
            if !is_fixed || index == 0 {
                machine.compute(30 * MS);
                machine.call("cuModuleLoadData", 2 * MS);
            }
            machine.launch("generated", 10 * MS);
            machine.wait();
        })
    });
}

#[test]
fn lazy_loading() {
    check("module_loading", "cudaLaunchKernel", |machine, is_fixed| {
        for index in 0..30 {
            machine.launch_taking(
                if is_fixed { 5 * US } else { 9 * MS },
                &format!("k{index}"),
                grid(SMS),
                MS,
            );
            machine.wait();
        }
    });
}

#[test]
fn extra_contexts() {
    check("extra_contexts", "cuCtxCreate", |machine, is_fixed| {
        repeat(machine, 5, |machine, _| {
            if !is_fixed {
                machine.create_context(140 * MS);
            }
            machine.launch("work", 20 * MS);
            machine.wait();
            if !is_fixed {
                machine.call("cuCtxDestroy", 70 * MS);
            }
        })
    });
}

#[test]
fn host_work() {
    check("host_work", "in range load", |machine, is_fixed| {
        repeat(machine, 30, |machine, _| {
            machine.range("load", |machine| machine.compute(if is_fixed { 0 } else { 8 * MS }));
            machine.launch("work", MS);
        })
    });
}
