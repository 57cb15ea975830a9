//! One self-contained page. Its text and tables are written here, so they read without scripts;
//! the scripts in `page/` draw the charts and the flame graph from embedded data.

mod charts;
mod flame;
mod markup;
mod sections;
mod series;
mod stalls;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Write};

use data_encoding::BASE64;
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::Report;
use crate::analysis::profile::{CallTree, function_of};
use crate::analysis::recording::final_stalls::{FinalStalls, TimedStall};
use crate::output::words;
use crate::output::words::diagnosis::Severity;
use crate::output::words::summary::Digest;
use crate::record::{Body, Header, LoopId, LoopRef, Record};
use charts::Charts;
use flame::Flame;
use markup::{Text, ms, script_json};

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/data.js"),
    include_str!("page/dom.js"),
    include_str!("page/table.js"),
    include_str!("page/charts.js"),
    include_str!("page/flame.js"),
    include_str!("page/main.js"),
);

#[derive(Default)]
pub struct Html {
    digest: Digest,
    header: Option<(Timestamp, Header)>,
    end_ns: u64,
    loops: BTreeMap<LoopId, LoopRef>,
    final_stalls: FinalStalls,
    charts: Charts,
    table: stalls::Table,
    flame: Flame,
    busy: CallTree,
}

impl Html {
    fn add_stall(&mut self, TimedStall { time, offset_ns, stall }: &TimedStall) {
        self.loops.insert(stall.of.id, stall.of);
        self.end_ns = self.end_ns.max(offset_ns.saturating_add(stall.duration_ns));
        self.charts.add_stall(*offset_ns, stall);
        self.table.add(*time, *offset_ns, stall);
        self.flame.add_stall(stall);
    }

    /// When the trace was taken, and how.
    fn about(&self) -> String {
        let Some((time, header)) = &self.header else { return String::new() };
        let service = [self.digest.service(), self.digest.host()].into_iter().flatten();
        format!(
            "{}{} for {} · stalls from {} · level {} · loopscope {}",
            String::from_iter(service.map(|it| words::cut(&it, 200) + " · ")),
            time.strftime("%Y-%m-%d %H:%M:%S UTC"),
            words::duration(self.end_ns),
            words::duration(header.threshold_ns),
            header.level,
            words::cut(&header.version, 40),
        )
    }

    /// The titles and markup of the sections that have any.
    fn sections(&self) -> Vec<(&'static str, String)> {
        let flame = if self.flame.is_empty() && self.busy.nodes.is_empty() {
            ""
        } else {
            include_str!("page/flame.html")
        };
        let [leading, others] = sections::others(&self.digest);
        let (mut all, after_culprits): (Vec<_>, _) =
            leading.into_iter().partition(|(title, _)| !["Source maps", "Routes"].contains(title));
        all.push(("Culprits", sections::culprits(&self.digest, !flame.is_empty())));
        all.extend::<Vec<_>>(after_culprits);
        all.extend([
            ("Loops", sections::loops(&self.digest)),
            ("Profile", sections::profile(&self.digest, &self.busy)),
            ("Timeline", self.charts.markup()),
            ("Stalls", self.table.markup(&self.digest)),
            ("Flame graph", flame.into()),
            ("Waste", sections::waste(&self.digest)),
        ]);
        all.extend(others);
        all.retain(|(_, markup)| !markup.is_empty());
        all
    }

    /// The scripts' `PageData`.
    fn data(&mut self) -> String {
        let label = |id| self.loops.get(&id).map(|&of| self.digest.label(of)).unwrap_or_default();
        script_json(&json!({
            "epoch": self.header.as_ref().map_or(0, |(time, _)| time.as_millisecond()),
            "span": ms(self.end_ns).max(1.0),
            "threshold": ms(self.header.as_ref().map_or(0, |(_, it)| it.threshold_ns)),
            "charts": self.charts.data(&self.digest),
            "flame": self.flame.data(&self.busy, label),
        }))
    }
}

/// Nothing may load, and nothing may run or style the page but what was built in.
fn policy() -> String {
    let hash = |text: &str| BASE64.encode(&Sha256::digest(text));
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; base-uri 'none'; \
         form-action 'none'; require-trusted-types-for 'script'",
        hash(SCRIPT),
        hash(STYLE)
    )
}

impl Report for Html {
    fn note(&mut self, record: &Record) {
        self.digest.note(record);
        match &record.body {
            Body::Header(header) => self.header = Some((record.time, header.clone())),
            Body::Interval(it) => {
                let end_ns = record.offset_ns.saturating_add(it.figures.duration_ns);
                self.end_ns = self.end_ns.max(end_ns);
                self.charts.add_interval(record.offset_ns, it);
            }
            Body::Stall(it) => {
                self.final_stalls.note(record, it).iter().for_each(|it| self.add_stall(it))
            }
            Body::Profile(profile) => {
                self.loops.insert(profile.of.id, profile.of);
                self.busy.note(profile, function_of);
            }
            Body::Waste(waste) => {
                self.loops.insert(waste.of.id, waste.of);
                self.flame.add_waste(waste);
            }
            _ => {}
        }
    }

    fn take_gaps(&mut self, gaps: &mut Vec<String>) {
        self.digest.take_gaps(gaps);
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.final_stalls.rest().iter().for_each(|it| self.add_stall(it));
        let diagnosis = self.digest.diagnosis();
        let tone = match diagnosis.severity {
            Severity::Unknown => "unknown",
            Severity::Healthy => "good",
            severity if severity >= Severity::Stalled => "bad",
            _ => "strained",
        };
        let (policy, words, about) = (policy(), Text(diagnosis.words), Text(self.about()));
        writeln!(
            out,
            "<!doctype html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n\
             <meta http-equiv=Content-Security-Policy content=\"{policy}\">\n\
             <meta name=viewport content='width=device-width, initial-scale=1'>\n\
             <title>loopscope: {words}</title>\n<style>{STYLE}</style>\n</head>\n<body>\n\
             <header class='card verdict {tone}'><div><h1>{words}</h1>\
             <p class=note>{about}</p></div></header>\n<nav>"
        )?;
        let sections = self.sections();
        let anchor = |title: &str| format!("section-{}", title.to_lowercase().replace(' ', "-"));
        for (title, _) in &sections {
            writeln!(out, "<a href=#{}>{title}</a>", anchor(title))?;
        }
        writeln!(out, "</nav>\n<main>")?;
        for (title, markup) in &sections {
            writeln!(out, "<section id={}><h2>{title}</h2>\n{markup}</section>", anchor(title))?;
        }
        writeln!(
            out,
            "</main>\n<script id=data type=application/json>{}</script>\n\
             <script>{SCRIPT}</script>\n</body>\n</html>",
            self.data()
        )
    }
}
