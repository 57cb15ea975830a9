//! The parts of the page that say what the text summary says.

use super::flame::Label;
use super::markup::Text;
use super::stalls::{STACK_LINES, preformatted, source};
use crate::output::words::summary::Digest;
use crate::output::words::{self, explain, waste};
use crate::record::{CulpritGroup, Waste};

const MOST_LINES: usize = 200;
const MOST_CULPRITS: usize = 10;
const MOST_FINDINGS: usize = 20;
const LONGEST_LINE: usize = 1000;
/// The summary's sections that the page has in a form of its own.
const REPLACED: [&str; 3] = ["Culprits", "Longest stalls", "Waste"];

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
    let table = digest.table();
    let Some((head, rows @ [_, ..])) = table.split_first() else { return String::new() };
    let row = |tag: &str, cells: &[String]| {
        let cells: String = cells.iter().map(|it| format!("<{tag}>{}</{tag}>", line(it))).collect();
        format!("<tr>{cells}</tr>\n")
    };
    format!(
        "<div class='card scrolls tall' tabindex=0><table class=figures><thead>{}</thead>\
         <tbody>{}</tbody></table></div>{}",
        row("th", head),
        rows.iter().take(MOST_LINES).map(|it| row("td", it)).collect::<String>(),
        left_out(rows.len(), MOST_LINES, "loop"),
    )
}

pub fn culprits(digest: &Digest, has_flame: bool) -> String {
    let groups = explain::informative(digest.culprits().top(usize::MAX));
    let all_ns = groups.iter().map(|it| it.total_ns).fold(0, u64::saturating_add);
    let item = |group: &CulpritGroup| {
        let label = Label::of_culprit(group.culprit.as_ref(), group.saturated, group.cause);
        let link = format!(
            "<a href=#section-flame-graph data-culprit='{}'>Show its stacks</a>",
            Text(label.full)
        );
        let share = words::share(group.total_ns, all_ns);
        format!(
            "<li><div class=head><b>{}</b>{}</div>\
             <progress value={share:.3} title='{} of the stalled time'></progress><p>{}</p></li>\n",
            Text(explain::group(group)),
            if has_flame { &link } else { "" },
            Text(words::percent(share)),
            line(&group.advice),
        )
    };
    list("culprits", groups.iter().take(MOST_CULPRITS).map(item))
        + &left_out(groups.len(), MOST_CULPRITS, "smaller group")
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

/// The titles and markup of the rest: the thread pool, limits, lost data and so on.
pub fn others(digest: &Digest) -> impl Iterator<Item = (&'static str, String)> {
    // In text, two spaces set a line's subject apart.
    let item = |text: &String| match text.split_once("  ") {
        Some(("", rest)) => format!("<li class=under>{}</li>\n", line(rest)),
        Some((subject, rest)) => format!("<li><b>{}</b>&ensp;{}</li>\n", line(subject), line(rest)),
        None => format!("<li>{}</li>\n", line(text)),
    };
    digest.sections().filter(|(title, _)| !REPLACED.contains(title)).map(move |(title, lines)| {
        let shown = list("lines", lines.iter().take(MOST_LINES).map(item));
        (title, shown + &left_out(lines.len(), MOST_LINES, "line"))
    })
}
