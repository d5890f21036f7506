//! Many calls that each move little.

use gpuscope_model::files::{FileTotal, SMALL_WRITE_BYTES};
use gpuscope_model::mpi::{MessageTotal, MpiKind, MpiTotal};
use gpuscope_model::names::without_middle;
use gpuscope_model::{Text, units};
use gpuscope_store::Result;
use rustc_hash::FxHashMap;

use super::team::{Team, Worker, largest};
use super::{GpuClaims, MAX_NAME_CHARS, finding, time};
use crate::cpu::Frames;
use crate::findings::{Finding, Rule};
use crate::job::sound_ns;

const LEAST_SMALL_WRITES: u64 = 100;
/// What the same bytes would cost in large writes, at 1 GB/s.
const WRITING_NS_PER_BYTE: f64 = 1.0;
const SMALL_MESSAGE_BYTES: u64 = 1024;
const LEAST_SMALL_MESSAGES: f64 = 1000.0;
/// A small message costs either end no more than this. The rest of a call's time is waiting, or larger messages.
const MOST_MESSAGE_COST_NS: f64 = 5000.0;
/// This much of the wait for a sender is the delay of the message before.
const LATENCY_NS: f64 = 1000.0;
/// Packing ten messages into one.
const PACKING_GAIN: f64 = 0.9;

fn needless_ns(file: &FileTotal) -> f64 {
    (sound_ns(file.small_write_ns) as f64 - file.small_written_bytes as f64 * WRITING_NS_PER_BYTE).max(0.0)
}

pub fn writes(team: &mut Team, gpu: &mut GpuClaims) -> Result<Option<Finding>> {
    let mut spared_ns = Vec::new();
    for Worker { main, .. } in &team.workers {
        let (mut count, mut sum_ns) = (0u64, 0.0);
        main.part.rows::<FileTotal>(&["small_writes", "small_written_bytes", "small_write_ns"])?.for_each(
            |file| {
                (count, sum_ns) = (count.saturating_add(file.small_writes), sum_ns + needless_ns(file));
            },
        )?;
        // Another thread's writes need not hold up the program.
        let main_thread_ns = main.usage.io_ns.unwrap_or(0) as f64;
        spared_ns.push(if count >= LEAST_SMALL_WRITES { main_thread_ns.min(sum_ns) } else { 0.0 });
    }
    let Some(saving_ns) = team.claim_work(&spared_ns, gpu) else { return Ok(None) };
    let worst = largest(spared_ns.iter().copied());
    let mut files = team.workers[worst].main.part.load::<FileTotal>()?;
    files.retain(|file| file.small_writes > 0);
    let Some(file) = files.get(largest(files.iter().map(needless_ns))) else { return Ok(None) };
    let sum = |figure: fn(&FileTotal) -> u64| files.iter().map(figure).fold(0, u64::saturating_add);
    let count = sum(|file| file.small_writes);
    let evidence = format!(
        "{} made {} writes of under {}, {} on average, which took {}, {} {}.",
        team.subject(worst),
        units::count(count),
        units::bytes(SMALL_WRITE_BYTES),
        units::bytes(sum(|file| file.small_written_bytes) / count),
        time(sum(|file| sound_ns(file.small_write_ns) as u64) as f64),
        if files.len() == 1 { "all to" } else { "above all to" },
        without_middle(&file.path, MAX_NAME_CHARS),
    );
    let advice = "Gather the data and write it in pieces of 1 MiB or more: do not flush after each record (in C++, \
                  use '\\n' for std::endl), give the stream a larger buffer with setvbuf, or write whole arrays.";
    let (ranks, path) = (team.sufferers(&spared_ns), Some(file.path.clone()));
    Ok(Some(finding(Rule::SmallWrites, saving_ns, ranks, path, evidence, advice)))
}

fn sends(total: &MpiTotal) -> bool {
    matches!(total.kind, MpiKind::Send | MpiKind::SendReceive)
}

fn is_small(total: &MpiTotal) -> bool {
    sends(total) && total.size_bytes.is_some_and(|bytes| bytes <= SMALL_MESSAGE_BYTES)
}

/// Of one rank.
#[derive(Default)]
struct Exchange {
    small_sent: f64,
    /// In all point-to-point calls.
    time_ns: f64,
}

pub fn messages(team: &mut Team, gpu: &mut GpuClaims) -> Result<Option<Finding>> {
    let (mut exchanges, mut small_received) = (Vec::new(), FxHashMap::<u32, f64>::default());
    for Worker { main, .. } in &team.workers {
        let (mut own, mut large) = (Exchange::default(), 0.0);
        main.part.all_columns::<MpiTotal>()?.for_each(|total| {
            if sends(total) || matches!(total.kind, MpiKind::Receive | MpiKind::Completion) {
                own.time_ns += sound_ns(total.total_ns) as f64;
            }
            if sends(total) && total.size_bytes.is_some() {
                *if is_small(total) { &mut own.small_sent } else { &mut large } += total.count as f64;
            }
        })?;
        let pairs = main.part.load::<MessageTotal>()?;
        let all: f64 = pairs.iter().map(|pair| pair.count as f64).sum();
        // A send to MPI_PROC_NULL is a call, but no message.
        own.small_sent = own.small_sent.min(all - large).max(0.0);
        for (destination, count) in
            pairs.iter().filter_map(|pair| Some((pair.destination?, pair.count as f64)))
        {
            *small_received.entry(destination).or_default() += count * own.small_sent / all.max(1.0);
        }
        exchanges.push(own);
    }
    let worst = largest(exchanges.iter().map(|own| own.small_sent));
    if exchanges[worst].small_sent < LEAST_SMALL_MESSAGES {
        return Ok(None);
    }
    // The whole cost, and the part of it that looks like waiting for a sender.
    let cost_ns = |(worker, own): (&Worker, &Exchange)| {
        let count = own.small_sent + small_received.get(&worker.rank).unwrap_or(&0.0);
        let delay_ns = worker.waited.for_senders_ns.min(count * LATENCY_NS);
        let cost_ns =
            (own.time_ns - worker.waited.for_senders_ns + delay_ns).clamp(0.0, count * MOST_MESSAGE_COST_NS);
        (cost_ns * PACKING_GAIN, delay_ns * PACKING_GAIN)
    };
    let (spared_ns, delays_ns): (Vec<f64>, Vec<f64>) =
        team.workers.iter().zip(&exchanges).map(cost_ns).unzip();
    let gain_ns = team.gain_ns(&spared_ns).min(team.exposed_ns(gpu));
    let Some(saving_ns) = team.claim_communication(gain_ns, gpu) else { return Ok(None) };
    team.workers.iter_mut().zip(delays_ns).for_each(|(worker, ns)| worker.waited.for_senders_ns -= ns);

    let part = team.workers[worst].main.part;
    let (mut by_site, mut bytes) = (std::collections::BTreeMap::<(Text, Option<u32>), f64>::new(), 0.0);
    for total in part.load::<MpiTotal>()?.into_iter().filter(is_small) {
        bytes += total.bytes.unwrap_or(0) as f64;
        *by_site.entry((total.name, total.site)).or_default() += total.count as f64;
    }
    let Some((name, site)) = by_site.keys().nth(largest(by_site.values().copied())) else { return Ok(None) };
    let place = Frames::of(part)?.site(*site).label(MAX_NAME_CHARS);
    let Exchange { small_sent, time_ns } = exchanges[worst];
    let evidence = format!(
        "{} sent {} messages of {} or less, {} on average, {} with {name}{}. Its point-to-point calls took {}.",
        team.subject(worst),
        units::count(small_sent as u64),
        units::bytes(SMALL_MESSAGE_BYTES),
        units::bytes((bytes / small_sent) as u64),
        if by_site.len() == 1 { "all" } else { "above all" },
        place.map_or(String::new(), |place| format!(" in {place}")),
        time(time_ns),
    );
    let advice = "Send what goes to one rank as one message: pack it into a buffer, or describe it with a derived \
                  type. The estimate assumes a tenth as many messages.";
    let ranks = team.sufferers(&exchanges.iter().map(|own| own.small_sent).collect::<Vec<_>>());
    Ok(Some(finding(Rule::SmallMessages, saving_ns, ranks, Some(name.clone()), evidence, advice)))
}
