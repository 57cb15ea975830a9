//! One finding in words: who, how much and why, its source lines, its stack and what to do. Text
//! from a target is cleaned here.

use super::lines::{WIDTH, cut, wrap};
use crate::check::verdict::{Finding, FindingKind};
use crate::output::words::{clean, count, duration, explain, request};
use crate::record::{Frame, Subject};

const MOST_FRAMES: usize = 6;
const LINES_AROUND: u64 = 2;
/// How much of a long line is kept before the culprit's column.
const LEAD_IN: usize = 30;
const INDENT: usize = 4;

/// `renderReport (src/report.js:41:7)`
pub fn who(finding: &Finding) -> String {
    let Some(frame) = finding.culprit.clone() else { return "no culprit found".into() };
    let file = finding.path.clone().or_else(|| frame.file.clone());
    let (frame, route) = (Frame { file, ..frame }, finding.request.as_ref().map(|it| &it.route));
    match Subject::of(&frame, finding.spent_on, finding.page.as_deref(), route) {
        // Findings stay apart by their function, as a baseline knows them by that.
        page @ Subject::Page { .. } => {
            format!("{} in {}", explain::subject(page, explain::in_full), explain::function(&frame))
        }
        subject => explain::subject(subject, explain::in_full),
    }
}

/// `3 stalls, total 900 ms, worst 400 ms, on CPU`
pub fn what(finding: &Finding) -> String {
    let timed = |label, ns: Option<u64>| ns.map(|ns| format!("{label} {}", duration(ns)));
    let mut words = Vec::new();
    match finding.kind {
        FindingKind::Hang => {
            let so_far = timed("still blocked after", finding.wall_ns.or(finding.worst_ns));
            words.push(so_far.unwrap_or("still blocked".into()));
        }
        FindingKind::Waste => {
            words.push(timed("wasted", finding.total_ns).unwrap_or("waste".into()))
        }
        FindingKind::SyncIo => words.push(count(finding.count, "synchronous call")),
        FindingKind::Stall => {
            words.push(count(finding.count, "stall"));
            words.extend(timed("total", finding.total_ns).filter(|_| finding.count > 1));
            words.extend(timed("worst", finding.worst_ns));
            let wall = finding.wall_ns.map(duration);
            let wall = wall.filter(|wall| Some(wall) != finding.worst_ns.map(duration).as_ref());
            words.extend(wall.map(|it| format!("{it} by the wall clock")));
        }
    }
    words.extend(finding.request.as_ref().map(request::during));
    words.extend(finding.cause.map(|cause| explain::cause_words(cause).into()));
    let detail = finding.detail.as_deref().map(|it| format!(" ({})", explain::text(it)));
    words.join(", ") + &detail.unwrap_or_default()
}

pub fn advice(finding: &Finding) -> Option<String> {
    (!finding.advice.is_empty()).then(|| clean(&finding.advice))
}

/// All that is known, indented to stand under a heading.
pub fn in_full(finding: &Finding) -> Vec<String> {
    let process = format!("{} (pid {})", explain::text(&finding.process), finding.pid);
    let mut lines = wrap(&format!("{}, in {process}", who(finding)), INDENT / 2);
    lines.extend(wrap(&what(finding), INDENT));
    lines.extend(
        finding.request.iter().filter_map(request::particulars).flat_map(|it| wrap(&it, INDENT)),
    );
    lines.extend(excerpt(finding));
    lines.extend(stack(finding).iter().flat_map(|line| wrap(line, INDENT)));
    lines.extend(advice(finding).iter().flat_map(|it| wrap(&format!("Advice: {it}"), INDENT)));
    lines
}

/// Its files are named from the top of the checkout, where the culprit's path tells where that is.
pub fn stack(finding: &Finding) -> Vec<String> {
    let mut lines = match finding.kind {
        FindingKind::Hang => every_script_frame(&finding.stack),
        _ => explain::stack(&finding.stack, MOST_FRAMES),
    };
    lines.extend(explain::async_stack(
        finding.async_stack.as_deref().unwrap_or_default(),
        MOST_FRAMES,
    ));
    let top = || {
        let file = crate::file_url::to_path(finding.culprit.as_ref()?.file.as_deref()?);
        let top = file.strip_suffix(finding.path.as_deref()?)?;
        top.ends_with('/').then(|| format!(" ({}", clean(top)))
    };
    let Some(top) = top() else { return lines };
    lines.iter().map(|line| line.replacen(&top, " (", 1)).collect()
}

/// A stack without any is shown as it is.
fn every_script_frame(stack: &[Frame]) -> Vec<String> {
    let has_script = stack.iter().any(|frame| frame.file.is_some());
    let frames: Vec<_> = stack.iter().filter(|frame| frame.file.is_some() || !has_script).collect();
    let line = |run: &[&Frame]| match run.len() {
        1 => format!("at {}", explain::in_full(run[0])),
        deep => format!("at {}, {deep} deep", explain::in_full(run[0])),
    };
    frames.chunk_by(|a, b| a == b).map(line).collect()
}

/// Numbered lines of source, with the culprit's marked.
fn excerpt(finding: &Finding) -> Vec<String> {
    let marked = finding.culprit.as_ref().and_then(|frame| frame.line).map(u64::from);
    let (Some(source), Some(marked)) = (&finding.source, marked) else { return Vec::new() };
    let digits = (marked + LINES_AROUND).to_string().len();
    let line = |(number, text): (u64, &String)| {
        let mark = if number == marked { '>' } else { ' ' };
        let margin = format!("{:INDENT$}{mark} {number:digits$} | ", "");
        let room = WIDTH - margin.len();
        let column = source.column.filter(|_| number == marked).unwrap_or(0) as usize;
        let text = match column > room - LEAD_IN / 2 {
            true => ['…'].into_iter().chain(text.chars().skip(column - LEAD_IN)).collect(),
            false => text.clone(),
        };
        margin + &cut(&clean(&text.replace('\t', "  ")), room)
    };
    let numbered = (u64::from(source.first_line)..).zip(&source.lines);
    numbered.filter(|(number, _)| number.abs_diff(marked) <= LINES_AROUND).map(line).collect()
}
