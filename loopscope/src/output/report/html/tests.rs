//! What goes into the page. How it behaves in a browser is tested end to end.

use serde_json::Value;

use super::*;
use crate::output::samples::*;
use crate::record::{Frame, Source, Stall, WeightedStack};

const SECOND: u64 = 1_000_000_000;

/// The page, and its data.
fn render(records: impl IntoIterator<Item = Record>) -> (String, Value) {
    let (mut html, mut out) = (Html::default(), Vec::new());
    records.into_iter().for_each(|record| html.note(&record));
    html.finish(&mut out).unwrap();
    let page = String::from_utf8(out).unwrap();
    let data = page.split_once("application/json>").unwrap().1.split_once("</script>").unwrap().0;
    let data = serde_json::from_str(data).unwrap();
    (page, data)
}

fn numbers(list: &Value, field: &str) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|it| it[field].as_f64().unwrap()).collect()
}

#[test]
fn a_long_trace_is_downsampled_but_keeps_its_maxima_and_gaps() {
    let (quiet, mut spike) = (interval(1, 0.1, 0), interval(1, 1.0, 0));
    let Body::Interval(it) = &mut spike.body else { unreachable!() };
    it.figures.lag_ns.as_mut().unwrap().max = 777_000_000;
    it.figures.sampled.insert("lag_ns".into(), 0.1);
    let seconds = (0..20_000).filter(|&second| second != 9_000 && !(100..1_100).contains(&second));
    let record =
        |second| at(second * SECOND, if second == 5_000 { &spike } else { &quiet }.clone());
    let (_, data) = render(seconds.map(record));

    let points = &data["charts"][0]["points"];
    let [starts, ends, covered] = ["start", "end", "covered"].map(|it| numbers(points, it));
    assert!((100..=charts::MOST_POINTS).contains(&starts.len()), "{} points", starts.len());
    let spike = &points[starts.partition_point(|&start| start <= 5e6) - 1];
    assert_eq!((&spike["max"], &spike["peak"]), (&json!(777.0), &json!(1.0)));
    assert_eq!(spike["sampled"], json!(["lag"]));
    assert!(spike["busy"].as_f64().unwrap() < 0.2, "{spike}");
    let known_ms: f64 = (0..starts.len()).map(|at| (ends[at] - starts[at]) * covered[at]).sum();
    assert_eq!((known_ms / 1e3).round(), 18_999.0);
}

#[test]
fn the_longest_stalls_are_listed_and_the_others_counted() {
    let ongoing = (0..1000).map(|id| at(id * SECOND, stall(id, 50, true)));
    let ended = (0..1000).map(|id| at(id * SECOND, stall(id, 51 + id * 7 % 1000, false)));
    let (page, data) = render(ongoing.chain(ended));

    assert!(page.contains("the 300 longest of 1000 stalls. The 700 that"));
    for id in 0..1000 {
        let is_listed = page.contains(&format!("<tbody id=stall-1-{id}>"));
        assert_eq!(is_listed, id * 7 % 1000 >= 700, "{id}");
    }
    let marks = &data["charts"][0]["marks"];
    assert_eq!(numbers(marks, "count").iter().sum::<f64>(), 1000.0);
    assert!(numbers(marks, "worst").contains(&1050.0));
}

#[test]
fn too_many_stacks_lose_the_frames_of_the_lightest_but_no_time() {
    let of = |id: u64| {
        let frame = Frame { function: Some(format!("f{id}")), ..Frame::default() };
        let weight_ns = if id == 1900 { SECOND } else { 1_000_000 };
        let stacks = Some(vec![WeightedStack { weight_ns, samples: 1, stack: vec![frame; 40] }]);
        of_stall(Stall { id, stacks, ..Stall::default() })
    };
    let (_, data) = render((0..2000).map(of));
    let (stacks, frames) = (&data["flame"]["stacks"], &data["flame"]["frames"]);
    assert!(numbers(stacks, "ms").len() < 1000);
    assert_eq!(numbers(stacks, "ms").iter().sum::<f64>(), 2999.0);
    assert_eq!(frames[stacks[0]["path"][0].as_u64().unwrap() as usize]["name"], "f1900");
}

#[test]
fn text_from_a_target_stays_text_wherever_it_is_shown() {
    let hostile = "</script><!--<x y='\"\u{202e}\0\u{1b}&lt;";
    let text = || Some(hostile.to_owned());
    let frame = Frame { function: text(), file: text(), line: Some(7), ..Frame::default() };
    let source = Some(Source { first_line: 7, lines: vec![hostile.into()], column: None });
    let (stack, culprit) = (Some(vec![frame.clone()]), Some(frame));
    let stall = of_stall(Stall { stack, culprit, source, ..explained() });
    let (page, data) = render([process(hostile), found(1, hostile), stall, summary(1)]);

    let shown = r"&lt;/script&gt;&lt;!--&lt;x y=&#39;&quot;\u{202e}\x00\x1b&amp;lt;";
    assert!(page.contains(&format!("<mark>&gt;    7  {shown}</mark>")), "{page}");
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(!page.contains("<x y") && !page.contains("<!--"));
    assert!(!page.contains(['\u{202e}', '\0', '\u{1b}']));
    assert_eq!(data["charts"][0]["label"], r#"</script><!--<x y='"\u{202e}\x00\x1b&lt; 42"#);
}

#[test]
fn numbers_at_their_limits_make_a_page() {
    let mut records = Vec::new();
    for (id, ns) in (0..).zip([0, u64::MAX, u64::MAX - 1, 1]) {
        let mut interval = interval(1, 1.0, u64::MAX);
        let Body::Interval(it) = &mut interval.body else { unreachable!() };
        (it.figures.duration_ns, it.figures.busy_ns) = (ns, u64::MAX);
        let source =
            Some(Source { first_line: u32::MAX, lines: vec![String::new(); 3], column: None });
        let stall = of_stall(Stall { id, duration_ns: ns, source, ..explained() });
        records.extend([0, u64::MAX].map(|offset_ns| at(offset_ns, interval.clone())));
        records.push(at(ns, stall));
    }
    let (page, data) = render(records);
    assert_eq!(page.matches("<tbody id=stall").count(), 4);
    assert_eq!(numbers(&data["charts"][0]["points"], "busy"), [1.0, 1.0]);
}
