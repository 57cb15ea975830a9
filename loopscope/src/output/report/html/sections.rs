//! The parts of the page that say what the text summary says.

use strum::VariantArray;

use super::flame::Label;
use super::markup::Text;
use super::stalls::{STACK_LINES, preformatted, source};
use crate::analysis::profile::CallTree;
use crate::output::words::profile::{self, Grouping};
use crate::output::words::summary::Digest;
use crate::output::words::{self, explain, waste};
use crate::record::{CulpritGroup, Waste};

const MOST_LINES: usize = 200;
const MOST_CULPRITS: usize = 10;
const MOST_FINDINGS: usize = 20;
const MOST_ROWS: usize = 100;
const LONGEST_LINE: usize = 1000;
/// The summary's sections that the page has in a form of its own.
const REPLACED: [&str; 4] = ["Busy time", "Culprits", "Longest stalls", "Waste"];

fn line(text: &str) -> Text<String> {
    Text(words::cut(text, LONGEST_LINE))
}

fn left_out(all: usize, most: usize, noun: &str) -> String {
    match all.saturating_sub(most) as u64 {
        0 => String::new(),
        left => format!("<p class=note>Left out: {}.</p>", words::count(left, noun)),
    }
}

/// Nothing for no items.
fn list(class: &str, items: impl Iterator<Item = String>) -> String {
    let items: String = items.collect();
    if items.is_empty() { items } else { format!("<ul class='card {class}'>\n{items}</ul>") }
}

pub fn loops(digest: &Digest) -> String {
    let (table, rest) = digest.table(MOST_LINES);
    let Some((head, rows @ [_, ..])) = table.split_first() else { return String::new() };
    let row = |tag: &str, cells: &[String]| {
        let cells: String = cells.iter().map(|it| format!("<{tag}>{}</{tag}>", line(it))).collect();
        format!("<tr>{cells}</tr>\n")
    };
    format!(
        "<div class='card scrolls tall' tabindex=0><table class=figures><thead>{}</thead>\
         <tbody>{}</tbody></table></div>{}",
        row("th", head),
        rows.iter().map(|it| row("td", it)).collect::<String>(),
        rest.map(|it| format!("<p class=note>{}</p>", Text(it))).unwrap_or_default(),
    )
}

pub fn culprits(digest: &Digest, has_flame: bool) -> String {
    let groups = digest.groups();
    let all_ns = groups.iter().map(|it| it.total_ns).fold(0, u64::saturating_add);
    let item = |group: &CulpritGroup| {
        let label = Label::of_culprit(group.subject(), group.saturated, group.cause);
        let shown = match group.saturated {
            true => "data-kind=busy".into(),
            false => format!("data-kind=stalls data-culprit='{}'", Text(label.full)),
        };
        let link = format!("<a href=#section-flame-graph {shown}>Show its stacks</a>");
        let share = words::share(group.total_ns, all_ns);
        format!(
            "<li><div class=head><b>{}</b>{}</div>\
             <progress value={share:.3} title='{} of the stalled time'></progress>{}<p>{}</p></li>\n",
            Text(explain::group(group)),
            if has_flame { &link } else { "" },
            Text(words::percent(share)),
            preformatted(&explain::group_source(group)),
            line(&digest.advice(group)),
        )
    };
    list("culprits", groups.iter().take(MOST_CULPRITS).map(item))
        + &left_out(groups.len(), MOST_CULPRITS, "smaller group")
}

/// The heaviest code of each loop, and of all together a table for each grouping.
pub fn profile(digest: &Digest, tree: &CallTree) -> String {
    let all_ns = tree.total_ns();
    let table = |&grouping: &Grouping| {
        let rows = profile::table(tree, grouping);
        let row = |it: &profile::Row| {
            let figure = |ns| {
                format!("<td class=number>{}</td>", Text(words::percent(words::share(ns, all_ns))))
            };
            let figures = [it.blamed_ns, it.self_ns, it.total_ns].map(figure).concat();
            format!("<tr>{figures}<td class=wraps><code>{}</code></td></tr>\n", line(&it.name))
        };
        format!(
            "<details name=grouping{}><summary>By {grouping}</summary><div class='scrolls tall' tabindex=0>\
             <table><thead><tr><th class=number>Blamed</th><th class=number>Self</th>\
             <th class=number>Total</th><th>{grouping}</th></tr></thead><tbody>{}</tbody></table></div></details>\n",
            if grouping == Grouping::Function { " open" } else { "" },
            rows.iter().take(MOST_ROWS).map(row).collect::<String>(),
        )
    };
    if all_ns == 0 {
        return String::new();
    }
    let sections = digest.sections().into_iter().flatten();
    let lines = sections.filter(|(title, _)| *title == "Busy time").flat_map(|it| it.1);
    format!(
        "{}<div class=card>{}</div><p class=note>Shares of the busy time of all loops, estimated from \
         samples. Each sample is <b>blamed</b> on its innermost function of your own, if it has one. \
         <b>Self</b> is when it was innermost, and <b>total</b> when it was on the stack. \
         <a href=#section-flame-graph data-kind=busy>Show the flame graph</a></p>",
        list("lines", lines.take(MOST_LINES).map(|it| item(&it))),
        Grouping::VARIANTS.iter().map(table).collect::<String>(),
    )
}

pub fn waste(digest: &Digest) -> String {
    let findings = digest.findings();
    let item = |finding: &&Waste| {
        let notes = waste::explanation(finding, 0);
        let stack = explain::stack(finding.stack.as_deref().unwrap_or_default(), STACK_LINES);
        format!(
            "<li><b>{}</b> <span class=note>{}, for {}</span>{}{}{}</li>\n",
            Text(waste::headline(finding)),
            line(&digest.label(finding.of)),
            words::duration(finding.duration_ns),
            notes.iter().map(|it| format!("<p class=note>{}</p>", line(it))).collect::<String>(),
            source(finding.source.as_ref(), finding.culprit.as_ref()),
            preformatted(&stack),
        )
    };
    list("lines", findings.iter().take(MOST_FINDINGS).map(item))
        + &left_out(findings.len(), MOST_FINDINGS, "smaller finding")
}

/// In text, two spaces set a line's subject apart.
fn item(text: &str) -> String {
    match text.split_once("  ") {
        Some(("", rest)) => format!("<li class=under>{}</li>\n", line(rest)),
        Some((subject, rest)) => format!("<li><b>{}</b>&ensp;{}</li>\n", line(subject), line(rest)),
        None => format!("<li>{}</li>\n", line(text)),
    }
}

/// The titles and markup of the rest, as the summary splits them: memory, limits, lost data and so on.
pub fn others(digest: &Digest) -> [Vec<(&'static str, String)>; 2] {
    let markup = |(title, lines): (_, Vec<String>)| {
        let shown = list("lines", lines.iter().take(MOST_LINES).map(|it| item(it)));
        (title, shown + &left_out(lines.len(), MOST_LINES, "line"))
    };
    let is_other = |(title, _): &(&str, _)| !REPLACED.contains(title);
    digest.sections().map(|all| all.into_iter().filter(is_other).map(markup).collect())
}
