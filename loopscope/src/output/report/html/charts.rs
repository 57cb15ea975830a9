//! The data behind the charts: each loop's intervals and stalls over time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::markup::ms;
use super::series::{Mark, Point, Series};
use super::stalls::row_id;
use crate::output::words::summary::Digest;
use crate::record::{Interval, LoopId, LoopRef, Stall};

const MOST_CHARTS: usize = 24;
/// In one chart, and in all loops together.
pub const MOST_POINTS: usize = 360;
const ALL_POINTS: usize = 50_000;

#[derive(Default)]
struct Chart {
    of: LoopRef,
    points: Series<Point>,
    marks: Series<Mark>,
    stalled_ns: u64,
    busy_ns: u64,
}

#[derive(Default)]
pub struct Charts(BTreeMap<LoopId, Chart>);

impl Charts {
    /// With the number of points that it may have.
    fn chart(&mut self, of: LoopRef) -> (&mut Chart, usize) {
        let most = (ALL_POINTS / self.0.len().max(1)).clamp(16, MOST_POINTS);
        (self.0.entry(of.id).or_insert_with(|| Chart { of, ..Chart::default() }), most)
    }

    pub fn add_interval(&mut self, offset_ns: u64, Interval { of, figures, .. }: &Interval) {
        let (chart, most) = self.chart(*of);
        chart.points.add(offset_ns, Point::new(offset_ns, figures), most);
        chart.busy_ns = chart.busy_ns.saturating_add(figures.busy_ns);
    }

    pub fn add_stall(&mut self, offset_ns: u64, &Stall { of, id, duration_ns, .. }: &Stall) {
        let (chart, most) = self.chart(of);
        chart.marks.add(offset_ns, Mark { id, offset_ns, duration_ns, count: 1 }, most / 2);
        chart.stalled_ns = chart.stalled_ns.saturating_add(duration_ns);
    }

    /// Where the scripts draw the charts; nothing if there are none.
    pub fn markup(&self) -> String {
        let place = "<noscript>The charts need JavaScript.</noscript><div id=charts></div>";
        match self.0.len() {
            0 => String::new(),
            1..=MOST_CHARTS => place.into(),
            loops => format!(
                "<p class=note>Of {loops} loops, these {MOST_CHARTS} stalled for longest or were \
                 the busiest.</p>{place}"
            ),
        }
    }

    /// The scripts' `Chart`s: the loops that stalled for longest, and then the busiest.
    pub fn data(&self, digest: &Digest) -> Value {
        let mut charts: Vec<_> = self.0.values().collect();
        charts.sort_by_key(|chart| Reverse((chart.stalled_ns, chart.busy_ns)));
        let data = |chart: &Chart| {
            let mark = |it: &Mark| {
                let (start, worst) = (ms(it.offset_ns), ms(it.duration_ns));
                let row = row_id(chart.of.id, it.id);
                json!({"start": start, "worst": worst, "count": it.count, "row": row})
            };
            json!({
                "label": digest.label(chart.of),
                "merged": chart.points.merged,
                "points": chart.points.items().map(Point::data).collect::<Value>(),
                "marks": chart.marks.items().map(mark).collect::<Value>(),
            })
        };
        charts.into_iter().take(MOST_CHARTS).map(data).collect()
    }
}
