//! Findings, as rows for programs and as paragraphs for people.

use std::io::{self, Write};

use gpuscope_analysis::View;
use gpuscope_analysis::findings::{Assessment, Finding, LEAST_KERNEL_GAIN};
use gpuscope_model::units;

use crate::job::ranks::short_set;
use crate::render::value::Value::*;
use crate::render::value::{maybe, number, text};
use crate::render::{Column, column, write_wrapped};

const LEAST_UNEXPLAINED_PCT: f64 = 20.0;
const LEAST_DOMINANT_PCT: f64 = 50.0;

pub fn findings() -> Vec<Column<Finding>> {
    vec![
        column("rule", "Rule", |row| text(row.rule.as_str())),
        column("saving_ns", "Saving", |row| DurationNs(row.saving_ns)),
        column("evidence", "", |row| text(&row.evidence)),
        column("advice", "", |row| text(&row.advice)),
        column("saving_pct", "", |row| Percent(row.saving_pct)),
        column("step_saving_ns", "", |row| maybe(row.step_saving_ns, DurationNs)),
        column("ranks", "", |row| text(row.ranks.to_string())),
        column("device", "", |row| maybe(row.device, number)),
        column("start_ns", "", |row| maybe(row.start_ns, MomentNs)),
        column("range", "", |row| maybe(row.place.range.as_deref(), text)),
        column("operator", "", |row| maybe(row.place.operator.as_deref(), text)),
        column("name", "", |row| maybe(row.name.as_deref(), text)),
    ]
}

pub fn heading(view: &View, assessment: &Assessment, finding: &Finding) -> String {
    let whole = if assessment.is_of_counters { "the profiled time" } else { "the run" };
    let share =
        if finding.saving_pct < 1.0 { "under 1".to_owned() } else { format!("{:.0}", finding.saving_pct) };
    let mut words = format!(
        "{}: saves about {} ({share}% of {whole}",
        finding.rule.as_str(),
        units::duration(finding.saving_ns)
    );
    words.extend(finding.step_saving_ns.map(|ns| format!(", {} a step", units::duration(ns))));
    words += ")";
    if view.recording.parts.iter().any(|part| part.process.rank != view.recording.parts[0].process.rank) {
        words += &match (finding.device, finding.ranks.len()) {
            // A job without GPUs can have thousands.
            (None, 2..) => format!(", on ranks {}", short_set(&finding.ranks)),
            _ => format!(", on {}", finding.ranks.labelled()),
        };
    }
    words.extend(finding.start_ns.map(|ns| format!(", first at {}", units::moment(ns))));
    words
}

/// A pattern picks rows, so that what it leaves is no assessment.
pub fn is_told(view: &View, assessment: &Assessment) -> bool {
    view.filter.name.is_none() || !assessment.findings.is_empty()
}

/// A run without findings need not be a healthy one.
fn reservation(assessment: &Assessment) -> Option<String> {
    let Assessment { idle_pct, communicating_pct, .. } = *assessment;
    match assessment.main_cause {
        _ if !assessment.findings.is_empty() => None,
        _ if communicating_pct >= LEAST_DOMINANT_PCT => Some(format!(
            "Still, {communicating_pct:.0}% of the span is communication or waiting for peers, with too little computing to \
             hide it behind."
        )),
        Some(cause) if idle_pct >= LEAST_DOMINANT_PCT => Some(format!(
            "Still, the GPU was idle for {idle_pct:.0}% of its span, above all because {}. See --table gaps --top 10.",
            cause.meaning()
        )),
        _ => None,
    }
}

pub fn write_text(view: &View, assessment: &Assessment, most: usize, out: &mut dyn Write) -> io::Result<()> {
    write_list(view, assessment, most, out)?;
    doubt(assessment).map_or(Ok(()), |words| write_wrapped(["  "; 2], &words, out))
}

/// What the findings, or their absence, do not explain.
pub fn doubt(assessment: &Assessment) -> Option<String> {
    if assessment.unexplained_pct < LEAST_UNEXPLAINED_PCT {
        return reservation(assessment);
    }
    Some(format!(
        "For {:.0}% of its span the GPU was idle for no cause that the recording shows: its work had been launched, \
         or the launch is missing. It may have been running another process, or work that was not traced.",
        assessment.unexplained_pct
    ))
}

/// What to say if there is no finding.
pub fn all_clear(assessment: &Assessment) -> String {
    match assessment.is_of_counters {
        true => {
            format!(
                "In what was measured, no rule would save {:.0}% of a kernel's time.",
                LEAST_KERNEL_GAIN * 100.0
            )
        }
        false => "There is nothing large to fix that the rules know of.".to_owned(),
    }
}

fn write_list(view: &View, assessment: &Assessment, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let findings = &assessment.findings;
    if findings.is_empty() {
        return writeln!(out, "{}", all_clear(assessment));
    }
    writeln!(out, "What to fix, largest gain first")?;
    for (index, finding) in findings.iter().take(most).enumerate() {
        let margin = format!("{:>3}. ", index + 1);
        write_wrapped([&margin, "     "], &heading(view, assessment, finding), out)?;
        write_wrapped(["     "; 2], &finding.evidence, out)?;
        write_wrapped(["     Fix: ", "     "], &finding.advice, out)?;
    }
    match findings.len().saturating_sub(most) {
        0 => Ok(()),
        more => writeln!(out, "     {more} more in --table findings"),
    }
}
