//! Stalls and busy time by route, from Records alone and in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::profile::Hot;
use super::recording::final_stalls::FinalStalls;
use crate::record::{Profile, Route, RouteLoad, Stall};

/// In a summary.
const LISTED: usize = 50;
const MOST_KEPT: usize = 1024;

/// A time and a count for each route. Beyond `MOST_KEPT`, the route with the least time is forgotten.
#[derive(Clone, Default)]
pub struct ByRoute(BTreeMap<Route, (u64, u64)>);

impl ByRoute {
    pub fn add(&mut self, route: &Route, ns: u64, count: u64) {
        let sums = self.0.entry(route.bounded()).or_default();
        *sums = (sums.0.saturating_add(ns), sums.1.saturating_add(count));
        if self.0.len() > MOST_KEPT {
            let least = self.0.iter().min_by_key(|(_, sums)| **sums).map(|(it, _)| it.clone());
            least.and_then(|route| self.0.remove(&route));
        }
    }

    pub fn add_all(&mut self, more: &Self) {
        more.0.iter().for_each(|(route, &(ns, count))| self.add(route, ns, count));
    }
}

/// The routes' parts of the busy time whose samples were looked up.
#[derive(Clone, Default)]
pub struct BusyRoutes {
    times: ByRoute,
    whole_ns: u64,
}

impl BusyRoutes {
    pub fn of<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Self {
        let mut busy = Self::default();
        profiles.into_iter().for_each(|profile| busy.note(profile));
        busy
    }

    pub fn note(&mut self, profile: &Profile) {
        let Some(routes) = &profile.routes else { return };
        routes.iter().for_each(|it| self.times.add(&it.route, it.busy_ns, 0));
        self.whole_ns = self.whole_ns.saturating_add(profile.busy_ns);
    }

    pub fn add_all(&mut self, more: &Self) {
        self.times.add_all(&more.times);
        self.whole_ns = self.whole_ns.saturating_add(more.whole_ns);
    }

    pub fn top(&self) -> Vec<RouteLoad> {
        top(&ByRoute::default(), self)
    }
}

#[derive(Clone, Default)]
pub struct StalledRoutes {
    stalls: ByRoute,
    /// Not among those yet, as a later Record may correct them.
    latest: FinalStalls<Option<(Route, u64)>>,
}

impl StalledRoutes {
    pub fn note(&mut self, stall: &Stall) {
        let kept = stall.request.as_ref().map(|it| (it.route.bounded(), stall.duration_ns));
        let done = self.latest.keep(stall, kept, 0).into_iter().flatten();
        done.for_each(|(route, ns)| self.stalls.add(&route, ns, 1));
    }

    pub fn all(&self) -> ByRoute {
        let mut stalls = self.stalls.clone();
        self.latest.pending().flatten().for_each(|(route, ns)| stalls.add(route, *ns, 1));
        stalls
    }

    /// With their shares of a profile.
    pub fn top(&self, hot: &Hot) -> Vec<RouteLoad> {
        top(&self.all(), &hot.routes)
    }
}

/// Those that took the most time, the largest first.
pub fn top(stalls: &ByRoute, busy: &BusyRoutes) -> Vec<RouteLoad> {
    let mut routes: Vec<_> = stalls.0.keys().chain(busy.times.0.keys()).collect();
    let sums = |of: &ByRoute, route: &Route| of.0.get(route).copied().unwrap_or_default();
    routes.sort_by_key(|&it| (Reverse(sums(&busy.times, it).0.max(sums(stalls, it).0)), it));
    routes.dedup();
    let load = |route: &Route| {
        let (busy_ns, (stalled_ns, stalls)) = (sums(&busy.times, route).0, sums(stalls, route));
        let share = (busy_ns > 0).then(|| (busy_ns as f64 / busy.whole_ns.max(1) as f64).min(1.0));
        RouteLoad { route: route.clone(), share, stalls, stalled_ns }
    };
    routes.into_iter().take(LISTED).map(load).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{HttpRequest, RouteTime};

    fn route(pattern: &str) -> Route {
        Route { method: "GET".into(), pattern: Some(pattern.into()) }
    }

    fn stall(id: u64, duration_ns: u64, pattern: &str) -> Stall {
        let request = Some(HttpRequest { route: route(pattern), ..HttpRequest::default() });
        Stall { id, duration_ns, request, ..Stall::default() }
    }

    #[test]
    fn a_stall_counts_once_and_a_share_is_of_the_time_that_was_looked_up() {
        let mut stalled = StalledRoutes::default();
        stalled.note(&Stall { ongoing: true, ..stall(0, 50, "/early guess") });
        (0..40).for_each(|id| stalled.note(&stall(id, 10, "/stalls")));
        let rows = |hot: &Hot| {
            let row = |it: RouteLoad| (it.route, it.share, it.stalls, it.stalled_ns);
            Vec::from_iter(stalled.top(hot).into_iter().map(row))
        };
        assert_eq!(rows(&Hot::default()), [(route("/stalls"), None, 40, 400)]);

        let routes = Some(vec![RouteTime { route: route("/busy"), busy_ns: 750 }]);
        let unknown = Profile { busy_ns: 1000, ..Profile::default() };
        assert_eq!(
            rows(&Hot::of([&Profile { routes, ..unknown.clone() }, &unknown])),
            [(route("/busy"), Some(0.75), 0, 0), (route("/stalls"), None, 40, 400)]
        );
    }

    #[test]
    fn a_recording_cannot_make_routes_without_bound() {
        let mut all = ByRoute::default();
        (0..3000).for_each(|n| all.add(&route(&format!("/{n}{}", "x".repeat(999))), n, 1));
        assert_eq!(all.0.len(), MOST_KEPT);
        assert!(all.0.iter().all(|(it, sums)| it.pattern.as_ref().unwrap().len()
            == Route::LONGEST
            && sums.0 > 1000));
    }
}
