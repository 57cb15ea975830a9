//! The latest profiles of one loop.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::sync::Arc;

use crate::analysis::profile::Hot;
use crate::record::{HotSpot, Profile, RouteLoad};

/// The page shows about so long, and the diagnosis rests on about so long.
const SHOWN_NS: u64 = 30_000_000_000;
const DIAGNOSED_NS: u64 = 10_000_000_000;
const MOST_KEPT: usize = 32;

#[derive(Clone, Default)]
pub struct RecentProfiles {
    /// Each with when it began, the newest last.
    kept: VecDeque<(u64, Arc<Profile>)>,
    heaviest: OnceCell<(Vec<HotSpot>, Vec<RouteLoad>)>,
}

impl RecentProfiles {
    pub fn note(&mut self, offset_ns: u64, profile: &Profile) {
        let end_ns = offset_ns.saturating_add(profile.duration_ns);
        self.kept.retain(|(began, _)| began.saturating_add(SHOWN_NS + SHOWN_NS / 10) >= end_ns);
        if self.kept.len() == MOST_KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back((offset_ns, Arc::new(profile.clone())));
        self.heaviest.take();
    }

    pub fn all(&self) -> impl Iterator<Item = &Profile> {
        self.kept.iter().map(|(_, profile)| &**profile)
    }

    pub fn busy_ns(&self) -> u64 {
        self.all().map(|it| it.busy_ns).fold(0, u64::saturating_add)
    }

    /// When the first began, and when the last ended.
    pub fn span(&self) -> Option<(u64, u64)> {
        let (began, last) = self.kept.back()?;
        Some((self.kept.front()?.0, began.saturating_add(last.duration_ns)))
    }

    /// The heaviest code of late.
    pub fn hot(&self) -> &[HotSpot] {
        &self.heaviest().0
    }

    pub fn routes(&self) -> &[RouteLoad] {
        &self.heaviest().1
    }

    fn heaviest(&self) -> &(Vec<HotSpot>, Vec<RouteLoad>) {
        self.heaviest.get_or_init(|| {
            let from = self.span().map_or(0, |(_, end)| end.saturating_sub(DIAGNOSED_NS));
            let recent = self
                .kept
                .iter()
                .filter(|(began, it)| began.saturating_add(it.duration_ns / 2) >= from);
            let latest = self.kept.back().filter(|_| recent.clone().next().is_none());
            let hot = Hot::of(recent.chain(latest).map(|(_, it)| &**it));
            (hot.top(Hot::LISTED), hot.routes.top())
        })
    }
}
