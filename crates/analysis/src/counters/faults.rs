//! What to fix in a kernel, and what that would gain.
//!
//! Times here are shares of the kernel's duration. A fault wastes the time that some unit spent on needless work.
//! Fixing it cannot take the kernel below the time that its other units need, nor save what an earlier fix has.

use gpuscope_model::names::without_middle;
use gpuscope_model::units;
use gpuscope_store::Result;

use super::execution::percent_of;
use super::memory::Accesses;
use super::profiles::all_profiles;
use super::speed::Bound;
use super::values::{SECTOR_BYTES, WARP_THREADS, ratio, sum_known};
use super::{Profile, Sections};
use crate::View;
use crate::findings::{Finding, Rule};
use crate::idle::Place;

/// A fix saves at least this share of what the fixes before it leave of the kernel.
pub const LEAST_KERNEL_GAIN: f64 = 0.1;
/// And at least this much of each launch.
const LEAST_SAVING_NS: f64 = 2000.0;
/// Even an empty kernel takes about this long.
const SHORTEST_KERNEL_NS: f64 = 2000.0;
/// With a block for every SM, a grid is small if it fills no more of their warp slots than this.
const MOST_SMALL_WAVES: f64 = 0.5;
const MAX_NAME_CHARS: usize = 60;
const LEAST_EXCESS_SECTORS: f64 = 0.25;
const LEAST_CONFLICT_WAYS: f64 = 1.5;
const MOST_DIVERGENT_SHARE: f64 = 0.75;
/// FP64 looks like an accident beside at least this many FP32 instructions or conversions for each of its own.
const LEAST_MIXED_SHARE: f64 = 0.5;
/// The bytes of one thread's access, if it is a `float`.
const FLOAT_WIDTH: std::ops::RangeInclusive<f64> = 3.5..=4.5;

struct Suspicion {
    rule: Rule,
    advice: &'static str,
    wasted: f64,
    /// What the units that the fix does not relieve need.
    floor: f64,
    evidence: String,
}

fn share(percent: Option<f64>) -> Option<f64> {
    percent.map(|percent| (percent / 100.0).min(1.0))
}

fn highest<const N: usize>(shares: [Option<f64>; N]) -> Option<f64> {
    shares.into_iter().flatten().reduce(f64::max)
}

/// The busiest unit on the way to global and local memory. Shared memory's use of L1 is taken out.
fn memory_path(Sections { speed, memory, .. }: &Sections) -> Option<f64> {
    let l1 = share(speed.memory_pct).map(|all| all - share(memory.shared.busy_pct).unwrap_or(0.0));
    highest([share(speed.dram_pct), share(speed.l2_pct), l1])
}

fn small_grid(Sections { speed, launch, .. }: &Sections) -> Option<Suspicion> {
    let blocks = units::counted(launch.blocks? as u64, "block", "blocks");
    let (filled, evidence) = match speed.bound {
        None | Some(Bound::SmallGrid) if launch.has_idle_sms() => (
            ratio(launch.blocks, launch.sm_count)?,
            format!("It has {blocks} for {:.0} SMs.", launch.sm_count?),
        ),
        Some(Bound::Latency) if launch.blocks >= launch.sm_count && launch.waves? <= MOST_SMALL_WAVES => {
            let evidence =
                format!("Its {blocks} are {:.0}% of what the GPU holds at once.", launch.waves? * 100.0);
            (launch.waves?, evidence)
        }
        _ => return None,
    };
    let floor = highest([share(speed.compute_pct), share(speed.memory_pct)]).unwrap_or(0.0);
    Some(Suspicion {
        rule: Rule::SmallGrid,
        advice: "Launch more blocks: give each thread less to do, collapse nested loops into the grid, or put several \
            problems into one launch.",
        wasted: 1.0 - filled,
        floor,
        evidence,
    })
}

fn uncoalesced_access(sections: &Sections) -> Option<Suspicion> {
    let Sections { speed, memory, .. } = sections;
    let kinds = [("loads", memory.global_loads), ("stores", memory.global_stores)];
    let excess_of = |accesses: Accesses| Some(accesses.sectors? - accesses.needed_sectors()?);
    let (excess, global) = (sum_known(kinds.map(|kind| excess_of(kind.1)))?, memory.global_sectors()?);
    if excess <= global * LEAST_EXCESS_SECTORS {
        return None;
    }
    let told = kinds.into_iter().filter_map(|(kind, accesses)| {
        let (taken, needed) =
            (accesses.sectors_per_request()?, ratio(accesses.needed_sectors(), accesses.requests)?);
        let most = if accesses.used_bytes_per_sector.is_some() { "" } else { "at most " };
        (taken - needed >= 0.5)
            .then(|| format!("{kind} take {taken:.1} sectors a request where {most}{needed:.1} would do"))
    });
    // If the caches catch the rest of each sector for later requests, DRAM moves no needless byte.
    let needed_of_dram =
        ratio(Some((global - excess) * SECTOR_BYTES), memory.dram_bytes).map_or(1.0, |part| part.min(1.0));
    let dram = share(speed.dram_pct).map(|busy| busy * needed_of_dram);
    Some(Suspicion {
        rule: Rule::UncoalescedAccess,
        advice: "Let neighbouring threads use neighbouring addresses: swap the indices, turn an array of structs into \
            a struct of arrays, or reorder through shared memory.",
        wasted: memory_path(sections)? * excess / (global + memory.local_sectors().unwrap_or(0.0)),
        floor: highest([share(speed.compute_pct), share(memory.shared.busy_pct), dram]).unwrap_or(0.0),
        evidence: format!("Its global {}.", told.reduce(|one, other| format!("{one}, and its {other}"))?),
    })
}

fn bank_conflicts(sections: &Sections) -> Option<Suspicion> {
    let shared = sections.memory.shared;
    let (ways, busy) = (shared.ways().filter(|&ways| ways >= LEAST_CONFLICT_WAYS)?, share(shared.busy_pct)?);
    Some(Suspicion {
        rule: Rule::BankConflicts,
        advice: "Let neighbouring threads use different banks: pad each row by one element, as in tile[32][33], or \
            swap the indices.",
        wasted: busy * (1.0 - 1.0 / ways),
        floor: highest([share(sections.speed.compute_pct), memory_path(sections)]).unwrap_or(0.0),
        evidence: format!(
            "Its accesses to shared memory conflict {ways:.1}-way ({} conflicts), and keep the banks busy for {:.0}% of its time.",
            units::count(shared.conflicts? as u64),
            busy * 100.0
        ),
    })
}

fn register_spills(sections: &Sections) -> Option<Suspicion> {
    let Sections { speed, memory, launch, instructions, .. } = sections;
    let local = memory.local_sectors().filter(|&sectors| sectors > 0.0)?;
    let of_sectors = local / (local + memory.global_sectors()?);
    let of_instructions = ratio(memory.local_requests(), instructions.executed).unwrap_or(0.0).min(1.0);
    let (path, compute) = (memory_path(sections)?, share(speed.compute_pct).unwrap_or(0.0));
    // The SM's figure may be that of its load and store pipe, which the fix relieves. Arithmetic stays.
    let arithmetic = ["fma", "alu", "fp64", "tensor", "special"].map(|pipe| pipe_share(sections, pipe));
    let staying = highest(arithmetic).unwrap_or(compute * (1.0 - of_instructions));
    let registers =
        launch.shape.registers.map_or(String::new(), |count| format!(", with {count} registers a thread"));
    Some(Suspicion {
        rule: Rule::RegisterSpills,
        advice: "Allow more registers (__launch_bounds__, -maxrregcount), keep fewer values alive at once, or index \
            small arrays with constants so that they stay in registers. nvcc -Xptxas -v tells which it is.",
        wasted: (path * of_sectors).max(compute * of_instructions),
        floor: highest([Some(staying), Some(path * (1.0 - of_sectors)), share(memory.shared.busy_pct)])?,
        evidence: format!(
            "It moves {} to and from local memory, {:.0}% of its traffic to L1{registers}.",
            units::bytes((local * SECTOR_BYTES) as u64),
            of_sectors * 100.0
        ),
    })
}

fn divergence(sections: &Sections) -> Option<Suspicion> {
    let Sections { speed, launch, instructions, .. } = sections;
    // A block that is no multiple of a warp leaves threads idle without any branch.
    let possible =
        launch.block_threads.map_or(WARP_THREADS, |threads| threads / (threads / WARP_THREADS).ceil());
    let working = instructions.working_threads.or(instructions.active_threads)?;
    let used =
        ratio(Some(working), Some(possible)).filter(|&used| used > 0.0 && used < MOST_DIVERGENT_SHARE)?;
    let compute = share(speed.compute_pct)?;
    let issue = share(instructions.issue_pct).map(|issue| issue * share(launch.sm_active_pct).unwrap_or(1.0));
    let [fma, alu, fp64, special] = ["fma", "alu", "fp64", "special"].map(|pipe| pipe_share(sections, pipe));
    let busy = highest([issue, fma, alu, fp64, special]).unwrap_or(compute);
    // Single threads drive the tensor cores by design. If such a unit is the busiest, fuller warps do not help.
    let other_unit = Some(compute).filter(|&compute| compute > busy + LEAST_KERNEL_GAIN);
    Some(Suspicion {
        rule: Rule::Divergence,
        advice: "Let the threads of a warp take one path: sort or group the work by case, or branch on the warp's \
            index and not the thread's.",
        wasted: busy * (1.0 - used),
        floor: highest([share(speed.memory_pct), other_unit]).unwrap_or(0.0),
        evidence: format!(
            "On average {working:.1} of a warp's {possible:.0} threads take part in an instruction."
        ),
    })
}

/// Of the whole duration.
fn pipe_share(sections: &Sections, pipe: &str) -> Option<f64> {
    Some(share(percent_of(&sections.pipes, pipe))? * share(sections.launch.sm_active_pct).unwrap_or(1.0))
}

fn unintended_fp64(sections: &Sections) -> Option<Suspicion> {
    let Sections { speed, memory, roofline, instructions, .. } = sections;
    let doubles = instructions.of_class("fp64").filter(|&count| count > 0.0)?;
    let is_many = |count: Option<f64>| count.is_some_and(|count| count >= doubles * LEAST_MIXED_SHARE);
    let width = |accesses: Accesses| {
        Some(accesses.sectors_per_request()? * accesses.used_bytes_per_sector? / WARP_THREADS)
    };
    let has_floats = width(memory.global_stores).is_some_and(|bytes| FLOAT_WIDTH.contains(&bytes))
        && width(memory.global_loads).is_none_or(|bytes| bytes <= *FLOAT_WIDTH.end());
    let converts = is_many(instructions.of_class("conversion"));
    let stores_doubles =
        width(memory.global_stores).is_some_and(|bytes| FLOAT_WIDTH.contains(&(bytes / 2.0)));
    let sign = match () {
        () if has_floats => "it loads and stores only 4-byte values",
        // Its FP32 is then most likely that of dividing integers.
        () if stores_doubles => return None,
        () if is_many(sum_known(["fp32_fma", "fp32_other"].map(|class| instructions.of_class(class)))) => {
            "much of its arithmetic is FP32"
        }
        () if converts => "it converts about as often as it computes",
        () => return None,
    };
    let busy = pipe_share(sections, "fp64")?;
    let speed_of_fp64 = ratio(roofline.peak_flops_per_s("fp64"), roofline.peak_flops_per_s("fp32"))?;
    // Conversions to and from FP64 run in the pipe of special functions, and go with it.
    let converting = pipe_share(sections, "special").filter(|_| converts).unwrap_or(0.0);
    let conversions = match converting > busy {
        true => format!(", and the pipe that converts to and from FP64 for {:.0}%", converting * 100.0),
        false => String::new(),
    };
    Some(Suspicion {
        rule: Rule::UnintendedFp64,
        advice: "If single precision is enough, write constants as 0.5f and call sqrtf or expf. \
            nvcc -Xptxas --warn-on-double-precision-use finds the places.",
        wasted: (busy * (1.0 - speed_of_fp64)).max(converting),
        floor: share(speed.memory_pct).unwrap_or(0.0),
        evidence: format!(
            "Its FP64 pipe is busy for {:.0}% of its time{conversions}, though {sign}. On this GPU FP32 is {:.0} times as fast.",
            busy * 100.0,
            ratio(Some(1.0), Some(speed_of_fp64))?
        ),
    })
}

pub struct Diagnosis {
    pub rule: Rule,
    advice: &'static str,
    /// The share of the kernel's time that the fix would save, after those before it.
    pub gain: f64,
    /// Sentences about "it", the kernel.
    evidence: String,
}

impl Profile {
    /// In the order in which to fix them. A kernel that waits for peers has its grid and its pace by design.
    pub fn diagnoses(&self) -> Vec<Diagnosis> {
        let Some(duration_ns) = self.sections.duration_ns.filter(|&ns| ns > 0 && !self.is_communication)
        else {
            return Vec::new();
        };
        let rules =
            [small_grid, uncoalesced_access, bank_conflicts, register_spills, divergence, unintended_fp64];
        let mut suspicions: Vec<_> = rules.into_iter().filter_map(|rule| rule(&self.sections)).collect();
        suspicions.sort_by(|one, other| other.wasted.total_cmp(&one.wasted));
        let (mut left, mut found) = (1.0, Vec::new());
        for Suspicion { rule, advice, wasted, floor, evidence } in suspicions {
            let gain = wasted.min(left - floor.max(SHORTEST_KERNEL_NS / duration_ns as f64));
            if gain >= left * LEAST_KERNEL_GAIN && gain * duration_ns as f64 >= LEAST_SAVING_NS {
                left -= gain;
                found.push(Diagnosis { rule, advice, gain, evidence });
            }
        }
        found
    }
}

fn finding(profile: &Profile, Diagnosis { rule, advice, gain, evidence }: Diagnosis) -> Finding {
    let each = if profile.launches > 1 {
        format!(" in each of {} launches", units::count(profile.launches))
    } else {
        String::new()
    };
    let (name, took) = (
        without_middle(&profile.kernel.short, MAX_NAME_CHARS),
        units::duration(profile.sections.duration_ns.unwrap_or(0)),
    );
    Finding {
        rule,
        // Processes and GPUs run side by side.
        saving_ns: (profile.total_ns.unwrap_or(0) as f64 * gain / profile.timelines as f64).round() as i64,
        saving_pct: profile.percent.unwrap_or(0.0) * gain,
        step_saving_ns: None,
        evidence: format!("{name} could save {:.0}% of its {took}{each}. {evidence}", gain * 100.0),
        advice: advice.to_owned(),
        ranks: profile.ranks.clone(),
        device: Some(profile.device),
        place: Place::default(),
        name: Some(profile.kernel.full.clone()),
        start_ns: None,
    }
}

/// Their shares are of the time of all profiled kernels. The name filter picks kernels or rules.
/// `None` if no kernel was profiled.
pub(crate) fn findings(view: &View) -> Result<Option<Vec<Finding>>> {
    let (profiles, mut findings) = (all_profiles(view)?, Vec::new());
    for profile in &profiles {
        let is_kept =
            |found: &Diagnosis| profile.passes_filter || view.filter.keeps_name(found.rule.as_str());
        findings.extend(profile.diagnoses().into_iter().filter(is_kept).map(|found| finding(profile, found)));
    }
    Ok((!profiles.is_empty()).then_some(findings))
}
