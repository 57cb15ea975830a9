//! What a stall's own time went to, from all of its samples. Advice rests on this.

use std::collections::BTreeMap;

use crate::analysis::blame::{is_users, is_written};
use crate::analysis::evidence::heaviest;
use crate::record::{Cause, Frame, SpentOn, Stall};
use crate::stack::telling::is_addon;

/// Something is named from one part in this many of the time on.
const LEAST_PART: u128 = 3;
/// The code that ran beside a collection only set it off if it had less than one part in this many.
const BYSTANDER_PART: u128 = 10;

/// Words in the frames of the runtime and of addons that run above any written code. The first match
/// counts, so a caller comes before what it may call.
const IN_RUNTIME: [(SpentOn, &[&str]); 8] = [
    (SpentOn::Modules, &["node:internal/modules/", "<frozen importlib."]),
    (SpentOn::Spawn, &["uv_spawn", "ProcessWrap::Spawn"]),
    (SpentOn::AtomicsWait, &["FutexEmulation", "AtomicsWait"]),
    (
        SpentOn::Crypto,
        &["node:internal/crypto/", "node::crypto::", "_hashlib", "PBKDF2", "_bcrypt."],
    ),
    (SpentOn::Compression, &["node:zlib", "CompressionStream", "/gzip.py", "zlib_compress"]),
    (SpentOn::Files, &["node:fs", "node::fs::"]),
    (SpentOn::Json, &["JsonPars", "JsonStringif", "/json/encoder.py", "/json/decoder.py"]),
    (
        SpentOn::Regex,
        &["(regular expression)", "RegExp", "Irregexp", "regexp::", "sre_ucs", "_sre_SRE_Pattern"],
    ),
];
/// Parts of the paths of packages' code that turns values into JSON.
const JSON_ENCODERS: [&str; 2] = ["/fastapi/encoders.py", "/fast-json-stringify/"];
/// The same for rendering on a server: React's, as Next bundles it too, and Vue's.
const RENDERERS: [&str; 6] = [
    "react-dom-server",
    "react-server-dom-",
    "/next-server/app-page",
    "/next-server/pages.runtime",
    "/next-server/pages-turbo.runtime",
    "/server-renderer",
];

/// Samples that are alike.
pub struct Shown<'a> {
    pub frames: Vec<&'a Frame>,
    pub ns: u64,
    /// They are in the same call into the runtime as the sample before each.
    pub continues_call: bool,
}

/// What was seen of the callbacks of a stall's queue.
#[derive(Clone, Copy, PartialEq)]
pub enum Tasks {
    ManyShort,
    SomeLong,
    Unknown,
}

pub fn of(stall: &Stall, shown: &[Shown], tasks: Tasks) -> Option<SpentOn> {
    let whole = time_of(shown, |_| true);
    let is_mostly =
        |holds: fn(&[&Frame]) -> bool| time_of(shown, |it| holds(&it.frames)) * 2 > whole;
    let own_causes = stall.causes_ns.iter().filter(|(cause, _)| !cause.is_held());
    let own_ns: u128 = own_causes.map(|(_, &ns)| u128::from(ns)).sum();
    let gc_ns = u128::from(stall.causes_ns.get(&Cause::Gc).copied().unwrap_or(0));
    if stall.waited_for_gil() && stall.own_cause() == Some(Cause::Lock) {
        return Some(SpentOn::Gil);
    } else if gc_ns > 0 && is_mostly(asks_for_collection) {
        return Some(SpentOn::RequestedCollection);
    } else if (own_ns - gc_ns) * BYSTANDER_PART < own_ns {
        return Some(SpentOn::Collection);
    } else if is_mostly(|frames| renderer(frames).is_some()) {
        return Some(SpentOn::Rendering);
    }
    let mut times = BTreeMap::<SpentOn, [u128; 2]>::new();
    for Shown { frames, ns, continues_call } in shown {
        if let Some(spent) = of_stack(frames) {
            times.entry(spent).or_default()[usize::from(*continues_call)] += u128::from(*ns);
        }
    }
    let largest = times.into_iter().max_by_key(|(_, [first, later])| first + later);
    let found = largest.filter(|(_, [first, later])| (first + later) * LEAST_PART > whole);
    // Three samples in four must have found the call that the one before them did.
    let found = found.map(|(spent, [first, later])| (spent, later >= first * 3));
    match found {
        Some((SpentOn::Json, true)) => Some(SpentOn::LargeJson),
        Some((SpentOn::Regex, true)) => Some(SpentOn::LongMatch),
        Some((SpentOn::Json | SpentOn::Regex, _)) | None
            if stall.queue.is_some() && tasks == Tasks::ManyShort =>
        {
            Some(SpentOn::Queue)
        }
        Some((spent, _)) => Some(spent),
        None => {
            let is_one = stall.queue.is_none() || tasks == Tasks::SomeLong;
            let is_seen = is_mostly(|frames| !frames.is_empty());
            (is_one && is_seen && stall.own_cause() == Some(Cause::Cpu))
                .then_some(SpentOn::Computation)
        }
    }
}

/// For a Record that has none, as an earlier release's. Its stacks do not tell calls apart.
pub fn of_record(stall: &Stall) -> Option<SpentOn> {
    let shown = |(frames, ns)| Shown {
        frames: <[Frame]>::iter(frames).collect(),
        ns,
        continues_call: false,
    };
    stall
        .spent_on
        .or_else(|| of(stall, &Vec::from_iter(stall.weighted_stacks().map(shown)), Tasks::Unknown))
}

/// The user's call of a renderer is the place to look. In Next there is none: a frame of a bundle under
/// the renderer is Next's own, and the renderer is blamed.
pub fn culprit_of_rendering(culprit: Option<Frame>, shown: &[Shown]) -> Option<Frame> {
    let mut times = BTreeMap::<_, u64>::new();
    for it in shown {
        renderer(&it.frames).inspect(|&frame| *times.entry(frame).or_default() += it.ns);
    }
    let renderer = heaviest(times)?;
    let stays = |it: &Frame| match renderer.package.as_deref() {
        Some("next") => it.package == renderer.package,
        _ => is_written(it),
    };
    Some(culprit.filter(stays).unwrap_or_else(|| Frame { cut: false, ..renderer.clone() }))
}

fn time_of(shown: &[Shown], is_wanted: impl Fn(&Shown) -> bool) -> u128 {
    shown.iter().filter(|it| is_wanted(it)).map(|it| u128::from(it.ns)).sum()
}

fn has_any(text: &Option<String>, words: &[&str]) -> bool {
    text.as_deref().is_some_and(|text| words.iter().any(|word| text.contains(word)))
}

/// The innermost frame that is in one of these files of a package, unless the user's code runs above it.
fn in_package<'a>(frames: &[&'a Frame], files: &[&str]) -> Option<&'a Frame> {
    let mut above = frames.iter().take_while(|frame| !is_users(frame));
    above.find(|frame| frame.package.is_some() && has_any(&frame.file, files)).copied()
}

/// It is not rendering while it waits for the user's component, or for another package's.
fn renderer<'a>(frames: &[&'a Frame]) -> Option<&'a Frame> {
    let renderer = in_package(frames, &RENDERERS)?;
    let running = frames.iter().find_map(|frame| frame.package.as_deref())?;
    let is_its_own =
        matches!(running, "react" | "scheduler" | "vue") || running.starts_with("@vue/");
    (is_its_own || renderer.package.as_deref() == Some(running)).then_some(renderer)
}

/// With `gc()` in Node, or `gc.collect()` in Python.
fn asks_for_collection(frames: &[&Frame]) -> bool {
    let mut functions = frames.iter().filter_map(|frame| frame.function.as_deref());
    functions.any(|name| {
        matches!(name, "gc_collect" | "gc_collect_impl") || name.ends_with("GCExtension::GC")
    })
}

fn of_stack(frames: &[&Frame]) -> Option<SpentOn> {
    // A native program may have any names.
    frames.iter().find(|frame| frame.file.is_some())?;
    let top = frames.split(|frame| is_written(frame)).next()?;
    let shows = |words: &[&str]| {
        top.iter()
            .any(|it| [&it.function, &it.file, &it.module].iter().any(|it| has_any(it, words)))
    };
    // Starting many asynchronous calls takes time in the same code.
    let is_async = |spent: &SpentOn| {
        matches!(spent, SpentOn::Files | SpentOn::Compression)
            && shows(&["node:"])
            && !shows(&["Sync"])
    };
    (IN_RUNTIME.iter().find(|(_, words)| shows(words)).map(|(spent, _)| *spent))
        .filter(|spent| !is_async(spent))
        .or_else(|| in_package(frames, &JSON_ENCODERS).map(|_| SpentOn::Json))
        .or_else(|| top.iter().any(|frame| is_addon(frame)).then_some(SpentOn::Addon))
}
