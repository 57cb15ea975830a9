//! Folds handles that are alike, so that ten thousand make a few lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::record::{Detail, Handle};

/// What some handles have in common, from the most to the least.
const VIEWS: [fn(&Handle) -> Handle; 3] = [
    |it| {
        let detail = it.detail.as_ref().map(|detail| Detail {
            fd: None,
            local: detail.local.clone().filter(|_| it.accepted || detail.peer.is_none()),
            peer: detail.peer.clone().filter(|_| !it.accepted),
            ..detail.clone()
        });
        Handle { detail, count: None, ..it.clone() }
    },
    |it| {
        let state = it.detail.as_ref().and_then(|it| it.state.clone());
        let detail = state.is_some().then(|| Detail { state, ..Detail::default() });
        Handle { detail, period_ns: None, count: None, ..it.clone() }
    },
    |&Handle { kind, keeps_alive, accepted, .. }| Handle {
        kind,
        keeps_alive,
        accepted,
        ..Handle::default()
    },
];

pub fn count(handle: &Handle) -> u32 {
    handle.count.unwrap_or(1)
}

/// More than `most_alike` become one. What counts as alike widens until no more than `most` are left,
/// or only their kinds differ. Those that keep the loop alive come first.
pub fn fold(mut handles: Vec<Handle>, most_alike: usize, most: usize) -> Vec<Handle> {
    for view in VIEWS {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        handles.drain(..).for_each(|it| groups.entry(view(&it)).or_default().push(it));
        for (common, alike) in groups {
            let count = alike.iter().map(count).fold(0, u32::saturating_add);
            match alike.len() > most_alike {
                true => handles.push(Handle { count: Some(count), ..common }),
                false => handles.extend(alike),
            }
        }
        if handles.len() <= most {
            break;
        }
    }
    handles.sort_by_key(|it| Reverse(it.keeps_alive));
    handles
}
