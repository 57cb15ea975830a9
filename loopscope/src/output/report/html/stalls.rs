//! The stall table: the longest stalls, each with a row that opens to all that is known of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::markup::Text;
use crate::output::words::summary::Digest;
use crate::output::words::{self, explain, request};
use crate::record::{Frame, LoopId, LoopRef, Source, Stall};

const MOST_ROWS: usize = 300;
pub const STACK_LINES: usize = 16;
const MOST_FRAMES: usize = 48;
const SOURCE_LINES: usize = 20;
const SOURCE_COLUMNS: usize = 240;

/// Markup, which unlike a Record is bounded in size. The loop's label is known only at the end.
struct Row {
    of: LoopRef,
    before_label: String,
    more: String,
}

#[derive(Default)]
pub struct Table {
    /// By duration, and then by arrival.
    rows: BTreeMap<(Reverse<u64>, u64), Row>,
    count: u64,
}

pub fn row_id(of: LoopId, id: u64) -> String {
    format!("stall-{}-{id}", of.0)
}

impl Table {
    pub fn add(&mut self, time: Timestamp, offset_ns: u64, stall: &Stall) {
        self.count += 1;
        let key = (Reverse(stall.duration_ns), self.count);
        if self.rows.len() == MOST_ROWS {
            if self.rows.last_key_value().is_some_and(|(shortest, _)| key > *shortest) {
                return;
            }
            self.rows.pop_last();
        }
        let before_label = row_before_label(time, offset_ns, stall);
        self.rows.insert(key, Row { of: stall.of, before_label, more: more(stall) });
    }

    /// Nothing if there are no stalls.
    pub fn markup(&self, digest: &Digest) -> String {
        let (mut markup, count) = (String::new(), self.count);
        if count == 0 {
            return markup;
        }
        let left_out = count - self.rows.len() as u64;
        if left_out > 0 {
            markup += &format!(
                "<p class=note>These are the {MOST_ROWS} longest of {count} stalls. The {left_out} \
                 that are left out still count in the charts, the culprits and the flame graph.</p>\n"
            );
        }
        markup += "<div class='card scrolls tall'><table id=stall-table><thead><tr>\
             <th><button>Time (UTC)</button></th>\
             <th class=number aria-sort=descending><button>Length</button></th>\
             <th><button>Culprit</button></th><th class=wide><button>Cause</button></th>\
             <th class=wide><button>Phase</button></th><th class=wide><button>Loop</button></th>\
             </tr></thead>\n";
        for Row { of, before_label, more } in self.rows.values() {
            let label = Text(digest.label(*of));
            markup += &format!(
                "{before_label}<td class=wide>{label}</td></tr>\
                 <tr class=more hidden><td colspan=6><p><b>{label}</b>: {more}</td></tr></tbody>\n"
            );
        }
        markup + "</table></div>\n"
    }
}

fn row_before_label(time: Timestamp, offset_ns: u64, stall: &Stall) -> String {
    let (id, time) = (row_id(stall.of.id, stall.id), time.strftime("%H:%M:%S%.3f"));
    let length = words::stall_length(stall) + if stall.ongoing { "+" } else { "" };
    let no_culprit = if stall.saturated { "(saturated)" } else { "(none)" };
    let culprit = Text(
        stall.subject().map_or(no_culprit.into(), |it| explain::subject(it, explain::culprit)),
    );
    let cause = stall.cause.map_or(words::ABSENT, explain::cause_words);
    let during =
        stall.request.as_ref().map(|it| format!("<p class=note>{}</p>", Text(request::during(it))));
    let during = during.unwrap_or_default();
    let phase = stall.phase.map_or(words::ABSENT.into(), |phase| phase.to_string());
    format!(
        "<tbody id={id}><tr>\
         <td data-key={offset_ns}><button aria-expanded=false>{time}</button></td>\
         <td class=number data-key={}>{length}</td>\
         <td class=wraps><code>{culprit}</code>{during}<p class='note phone'>{cause}</p></td>\
         <td class=wide>{cause}</td><td class=wide>{phase}</td>",
        stall.duration_ns
    )
}

/// Goes on from an open paragraph.
fn more(stall: &Stall) -> String {
    let mut markup = format!("{}</p>", Text(words::past_stall(stall)));
    let mut notes = explain::notes(stall);
    let uncertainty = |ns| format!("its length may be off by {}", words::duration(ns));
    notes.extend(stall.uncertain_ns.map(uncertainty));
    notes.extend(stall.detail.as_ref().and_then(explain::detail_in_full));
    markup.extend(notes.iter().map(|note| format!("<p class=note>{}</p>", Text(note))));
    markup += &source(stall.line_at_fault().and(stall.source.as_ref()), stall.line_at_fault());
    if let Some(frames) = stall.shown_stack() {
        markup += &preformatted(&explain::stacks(stall, STACK_LINES));
        let all: Vec<_> = frames.iter().take(MOST_FRAMES).map(explain::in_full).collect();
        let of = if all.len() < frames.len() { "The innermost" } else { "All" };
        let (count, all) = (words::count(all.len() as u64, "frame"), preformatted(&all));
        markup += &format!("<details><summary>{of} {count}</summary>{all}</details>");
    }
    markup
}

pub fn preformatted(lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let lines: Vec<_> = lines.iter().map(|line| Text(line).to_string()).collect();
    format!("<pre>{}</pre>", lines.join("\n"))
}

/// Numbered lines of source, with the culprit's marked.
pub fn source(source: Option<&Source>, culprit: Option<&Frame>) -> String {
    let Some(source) = source.filter(|it| !it.lines.is_empty()) else { return String::new() };
    let marked = culprit.and_then(|frame| frame.line).map(u64::from);
    let line = |(number, line): (u64, &String)| {
        let text = Text(words::cut(line, SOURCE_COLUMNS).replace('\t', "    "));
        match Some(number) == marked {
            true => format!("<mark>&gt;{number:>5}  {text}</mark>"),
            false => format!(" {number:>5}  {text}"),
        }
    };
    let numbered = (u64::from(source.first_line)..).zip(&source.lines).take(SOURCE_LINES);
    format!("<pre class=source>{}</pre>", numbered.map(line).collect::<Vec<_>>().join("\n"))
}
