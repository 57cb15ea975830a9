//! Groups judged stalls, waste and synchronous calls by their culprit, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::advice::advice;
use crate::analysis::culprits::Key;
use crate::check::verdict::{Finding, FindingKind};
use crate::record::{Detail, Stall, Subject, SyncIo, Waste};

const MOST_KEPT: usize = 1024;
/// How many are listed under one budget or figure.
const MOST_LISTED: usize = 10;

#[derive(Clone, Default)]
pub struct Findings(BTreeMap<(FindingKind, Key), Finding>);

impl Findings {
    pub fn add(&mut self, mut finding: Finding) {
        let key = (
            finding.kind,
            Key::new(finding.culprit.as_ref().map(Subject::Code), false, finding.cause),
        );
        if let Some(known) = self.0.remove(&key) {
            let count = known.count.saturating_add(finding.count);
            let total_ns = known.total_ns.zip(finding.total_ns).map(|(a, b)| a.saturating_add(b));
            let (worst, other) =
                if finding.worst_ns > known.worst_ns { (finding, known) } else { (known, finding) };
            let source = other.source.filter(|_| other.culprit == worst.culprit);
            finding = Finding { count, total_ns, source: worst.source.clone().or(source), ..worst };
        }
        self.0.insert(key, finding);
        if self.0.len() > MOST_KEPT {
            let least =
                self.0.iter().min_by_key(|(_, it)| (it.worst_ns.unwrap_or(u64::MAX), it.count));
            least.map(|(key, _)| key.clone()).and_then(|key| self.0.remove(&key));
        }
    }

    pub fn of(&self, kind: FindingKind) -> impl Iterator<Item = &Finding> {
        self.0.values().filter(move |finding| finding.kind == kind)
    }

    pub fn merged<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        all.into_iter().flat_map(|it| it.0.values()).for_each(|it| merged.add(it.clone()));
        merged
    }

    /// Those that took the most time, the largest first.
    pub fn top(&self, kind: FindingKind, wanted: impl Fn(&Finding) -> bool) -> Vec<Finding> {
        let mut top: Vec<_> = self.of(kind).filter(|it| wanted(it)).collect();
        top.sort_by_key(|it| Reverse((it.total_ns, it.count)));
        top.into_iter().take(MOST_LISTED).cloned().collect()
    }
}

fn about(detail: Option<&Detail>) -> Option<String> {
    let detail = detail?;
    let object = [&detail.path, &detail.peer, &detail.child].into_iter().flatten().next();
    let words: Vec<_> = detail.syscall.iter().chain(object).map(String::as_str).collect();
    (!words.is_empty()).then(|| words.join(" "))
}

pub fn of_stall(stall: &Stall, wall_ns: u64, process: &str) -> Finding {
    Finding {
        pid: stall.of.pid,
        process: process.into(),
        culprit: stall.culprit.clone(),
        source: stall.source.clone(),
        stack: stall.stack.clone().unwrap_or_default(),
        async_stack: stall.async_stack.clone(),
        request: stall.request.clone(),
        cause: stall.cause,
        spent_on: stall.spent_on,
        page: stall.page.clone(),
        detail: about(stall.detail.as_ref()),
        count: 1,
        total_ns: Some(stall.duration_ns),
        worst_ns: Some(stall.duration_ns),
        wall_ns: Some(wall_ns),
        advice: advice(stall),
        ..Finding::default()
    }
}

pub fn of_waste(waste: &Waste, process: &str) -> Finding {
    Finding {
        kind: FindingKind::Waste,
        pid: waste.of.pid,
        process: process.into(),
        culprit: waste.culprit.clone(),
        source: waste.source.clone(),
        stack: waste.stack.clone().unwrap_or_default(),
        detail: Some(waste.kind.to_string()),
        count: waste.calls,
        total_ns: Some(waste.waste_ns),
        advice: waste.advice.clone(),
        ..Finding::default()
    }
}

pub fn of_sync_io(io: &SyncIo, process: &str) -> Finding {
    Finding {
        kind: FindingKind::SyncIo,
        pid: io.of.pid,
        process: process.into(),
        culprit: io.culprit.clone(),
        source: io.source.clone(),
        stack: io.stack.clone().unwrap_or_default(),
        detail: about(io.detail.as_ref()),
        count: io.calls,
        advice: "The loop waits for as long as the disk or the child takes; use the asynchronous \
                 call, or make it once at start-up."
            .into(),
        ..Finding::default()
    }
}
