//! What cannot be seen in a process: a kind for programs to decide on, and a sentence for people.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LimitKind;

/// How the sentences begin in a recording that has no kinds.
const BEGINNINGS: [(&str, LimitKind); 17] = [
    ("No phases or stacks: its memory cannot be read", LimitKind::Unreadable),
    ("Stacks, phases and thread pool figures may have gaps", LimitKind::Unresponsive),
    ("Some threads are not traced", LimitKind::ThreadsUntraced),
    ("System calls were missed", LimitKind::CallsMissed),
    ("Some stalls may be missed", LimitKind::StallsMissed),
    ("No phases: it does not run on libuv", LimitKind::NoLibuv),
    ("No phases: the kernel refused uprobes", LimitKind::UprobesRefused),
    ("No thread pool figures", LimitKind::NoPool),
    ("Thread pool figures have gaps", LimitKind::PoolGaps),
    ("File work that libuv does through io_uring", LimitKind::PoolBypassed),
    ("Stacks have native frames only", LimitKind::NoScriptFrames),
    ("No Java names", LimitKind::NoScriptFrames),
    ("Java names are as of", LimitKind::PartialStacks),
    ("This Node is stripped", LimitKind::PartialStacks),
    ("This Python is stripped", LimitKind::PartialStacks),
    ("Some native frames may lack", LimitKind::PartialStacks),
    ("Some stalls were reported with generated positions", LimitKind::SourceMaps),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub kind: LimitKind,
    /// What is missing and why, in one sentence.
    pub text: String,
}

impl LimitKind {
    pub fn because(self, text: impl Into<String>) -> Limit {
        Limit { kind: self, text: text.into() }
    }

    /// Whether the process may have stalled, or have a whole loop, that no Record shows.
    pub fn may_hide_stalls(self) -> bool {
        matches!(
            self,
            Self::Unreadable
                | Self::Unresponsive
                | Self::ThreadsUntraced
                | Self::CallsMissed
                | Self::StallsMissed
                | Self::UnservedWait
        )
    }

    fn of_sentence(text: &str) -> Self {
        match BEGINNINGS.iter().find(|(beginning, _)| text.starts_with(beginning)) {
            Some(&(_, kind)) => kind,
            None if text.contains(" phase cannot be found in this libuv") => Self::MergedPhase,
            None if text.to_lowercase().contains("source map") => Self::SourceMaps,
            None => Self::Other,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "LimitLists", into = "LimitLists")]
pub struct Limits(pub Vec<Limit>);

impl Limits {
    pub fn sentences(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|limit| limit.text.as_str())
    }

    pub fn find(&self, is_wanted: impl Fn(LimitKind) -> bool) -> Option<&Limit> {
        self.0.iter().find(|limit| is_wanted(limit.kind))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct LimitLists {
    /// What cannot be seen here, and why: one sentence each.
    limits: Vec<String>,
    /// The kind of each, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    limit_kinds: Vec<LimitKind>,
}

impl From<Limits> for LimitLists {
    fn from(Limits(limits): Limits) -> Self {
        let (limits, limit_kinds) = limits.into_iter().map(|it| (it.text, it.kind)).unzip();
        Self { limits, limit_kinds }
    }
}

impl From<LimitLists> for Limits {
    fn from(LimitLists { limits, limit_kinds }: LimitLists) -> Self {
        let has_kinds = limit_kinds.len() == limits.len();
        let limit = |(at, text): (usize, String)| match has_kinds {
            true => Limit { kind: limit_kinds[at], text },
            false => LimitKind::of_sentence(&text).because(text),
        };
        Self(limits.into_iter().enumerate().map(limit).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kinds(lists: serde_json::Value) -> Vec<LimitKind> {
        serde_json::from_value::<Limits>(lists).unwrap().0.iter().map(|it| it.kind).collect()
    }

    #[test]
    fn sentences_decide_only_where_a_recording_has_no_kinds() {
        let limits = [
            "Thread pool figures have gaps: at this rate of work their uprobes cost more than \
             --overhead allows.",
            "The closing phase cannot be found in this libuv: its time counts as check.",
            "Something new.",
        ];
        use LimitKind::{MergedPhase, NoPool, Other, PoolGaps};
        assert_eq!(kinds(json!({"limits": limits})), [PoolGaps, MergedPhase, Other]);
        let typed = json!({"limits": limits, "limit_kinds": ["no_pool", "later_kind", "no_pool"]});
        assert_eq!(kinds(typed), [NoPool, Other, NoPool]);
    }
}
