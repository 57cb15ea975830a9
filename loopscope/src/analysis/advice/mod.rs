//! One plain sentence on what happened in a stall, and what usually fixes it. Its first half says only
//! what the stall's cause and `SpentOn` show, and its second only what the stall's runtime has.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::blame::is_written;
use super::evidence::heaviest;
use super::stall::spent_on;
use crate::record::{Cause, Language, Queue, Runtime, SpentOn, Stall};
use crate::stack::telling;

/// Packages that do heavy work in JavaScript, and what to use in their place.
const PACKAGES: [(&[&str], &str); 3] = [
    (&["bcryptjs", "scrypt-js"], "the asynchronous calls of bcrypt or argon2, or crypto.scrypt"),
    (&["crypto-js", "node-forge", "elliptic"], "the asynchronous calls of node:crypto"),
    (&["pako", "jszip"], "the asynchronous calls of node:zlib"),
];

/// Whose remedies apply.
#[derive(Clone, Copy)]
enum Remedies {
    Node,
    /// With whether its loop is seen to be asyncio's or uvloop's.
    Python(bool),
    Any,
}

impl Remedies {
    /// An earlier release's Record has no runtime, and its frames tell.
    fn of(stall: &Stall) -> Self {
        let has = |language| stall.stack.iter().flatten().any(|it| it.language == language);
        let mut files = stall.stack.iter().flatten().filter_map(|it| it.file.as_deref());
        let python =
            Self::Python(files.any(|it| it.contains("/asyncio/") || it.contains("/uvloop/")));
        match stall.runtime {
            Some(Runtime::Node) => Self::Node,
            Some(Runtime::Python) => python,
            None if has(Language::Javascript) => Self::Node,
            None if has(Language::Python) => python,
            _ => Self::Any,
        }
    }

    fn pick(self, node: &'static str, python: &'static str, any: &'static str) -> &'static str {
        match self {
            Self::Node => node,
            Self::Python(is_asyncio) if is_asyncio || !python.contains("asyncio") => python,
            Self::Python(_) | Self::Any => any,
        }
    }

    /// Where work on the CPU can go. Another thread of Python would hold the GIL.
    fn elsewhere(self) -> &'static str {
        self.pick("a worker thread", "a process pool", "another thread")
    }
}

/// What was seen, and what to do.
type Advice = (String, String);

fn said(seen: impl Into<String>, remedy: impl Into<String>) -> Advice {
    (seen.into(), remedy.into())
}

pub fn advice(stall: &Stall) -> String {
    let Some((seen, remedy)) = advice_on(stall) else {
        return "The loop did not poll, and the cause was not seen.".into();
    };
    let held = match stall.largest_cause(true).filter(|_| stall.own_ns.is_some()) {
        Some(Cause::Throttled) => " Its CPU limit made it longer.",
        Some(Cause::Preempted) => " Other work on the same CPU made it longer.",
        Some(Cause::Stopped) => " The process was also stopped for part of it.",
        _ => "",
    };
    format!("{seen}; {remedy}.{held}")
}

fn advice_on(stall: &Stall) -> Option<Advice> {
    let (remedies, spent) = (Remedies::of(stall), spent_on::of_record(stall));
    Some(match (stall.own_cause()?, spent) {
        // These are its own cause only if what it ran would have been no stall.
        (Cause::Preempted, _) => said(
            "The thread was ready but other work had the CPU, so no code is to blame",
            "give the process more CPU, or move its neighbours",
        ),
        (Cause::Throttled, _) => said(
            "The cgroup had used up its CPU quota, so no code is to blame for this stall",
            "raise its CPU limit, or use less CPU",
        ),
        (Cause::Stopped, _) => said(
            "The process was stopped by a signal, a debugger or the freezer, so no code is to blame",
            "find what paused it",
        ),
        _ if stall.saturated => said(
            "Many short callbacks ran back to back, so the loop is overloaded",
            "make its heaviest code cheaper, add processes, or shed load",
        ),
        (Cause::Gc, _) => collector(spent, remedies),
        (Cause::PageFault, _) => said(
            "The thread slept in page faults, as when memory is swapped out or a mapped file is not cached",
            "give the process more memory, or make it use less",
        ),
        (Cause::ChildProcess, _) => said(
            "The loop waited for a child process",
            remedies.pick(
                "use exec or spawn in place of execSync or spawnSync",
                "use asyncio.create_subprocess_exec",
                "wait for it without blocking, or on another thread",
            ),
        ),
        (Cause::Cpu | Cause::Io, Some(SpentOn::Spawn)) => said(
            "Starting a child process copied this process's page tables on the loop's thread, which \
             takes longer as the heap grows",
            "spawn less often, or from a small helper process",
        ),
        (Cause::Cpu | Cause::Io, Some(SpentOn::Modules)) if stall.startup => said(
            "Start-up loaded and compiled modules",
            "load fewer, if the service must be ready sooner",
        ),
        (Cause::Cpu | Cause::Io, Some(SpentOn::Modules)) => said(
            "A module was being loaded and compiled",
            "load it at start-up, before taking traffic",
        ),
        (Cause::Lock | Cause::Sleep, Some(SpentOn::AtomicsWait)) => said(
            "Atomics.wait put the loop's thread to sleep",
            "use Atomics.waitAsync, a message or a timer",
        ),
        (Cause::Lock, Some(SpentOn::Gil)) => said(
            "Another thread held the GIL, so the loop could not run",
            "move that work to another process, or split it into short calls",
        ),
        (Cause::Lock, _) => said(
            "The thread waited for a lock or for another thread",
            "hold locks for less time, or wait off the loop",
        ),
        (Cause::Sleep, _) => said(
            "The loop's thread slept",
            remedies.pick("use setTimeout", "use await asyncio.sleep", "use a timer instead"),
        ),
        (Cause::Io, _) => io(stall, spent, remedies),
        (Cause::Cpu, _) => spent
            .and_then(|spent| known_work(stall, spent, remedies))
            .unwrap_or_else(|| computation(stall, spent, remedies)),
        (Cause::Other, _) => return None,
    })
}

fn collector(spent: Option<SpentOn>, remedies: Remedies) -> Advice {
    let seen = match spent {
        Some(SpentOn::RequestedCollection) => {
            return said("The code asked for a full collection", "remove that call");
        }
        Some(SpentOn::Collection) => {
            "The garbage collector paused the loop. The line that was running is a bystander, as any \
             allocation can set it off"
        }
        _ => "The garbage collector took most of the time",
    };
    let remedy = remedies.pick(
        "allocate and keep less, or raise --max-semi-space-size, or --max-old-space-size if the heap \
         is near its limit",
        "call gc.freeze() after start-up, raise gc.set_threshold(), or keep fewer objects",
        "allocate and keep less",
    );
    said(seen, remedy)
}

fn files() -> Advice {
    said(
        "Synchronous file calls held the loop",
        "use fs.promises or a stream, or read what does not change once at start-up",
    )
}

fn io(stall: &Stall, spent: Option<SpentOn>, remedies: Remedies) -> Advice {
    let detail = stall.detail.as_ref();
    let call = detail.and_then(|it| it.syscall.as_deref()).unwrap_or_default();
    let writes = call.contains("write") || call.starts_with("send");
    let off_loop =
        |any| remedies.pick(any, "use an asynchronous library, or asyncio.to_thread", any);
    match detail.and_then(|it| it.fd_type.as_deref()) {
        Some("pipe" | "tty" | "unix") if writes => said(
            "A write blocked because its reader is not keeping up, as happens with logs on a full pipe",
            "fix the reader, write less, or write asynchronously",
        ),
        Some("tcp" | "udp" | "unix") => said(
            "A blocking network call waited for its peer",
            off_loop("use an asynchronous client"),
        ),
        _ if spent == Some(SpentOn::Files) => files(),
        _ => said(
            "A blocking system call held the loop",
            off_loop("use its asynchronous form, or another thread"),
        ),
    }
}

fn known_work(stall: &Stall, spent: SpentOn, remedies: Remedies) -> Option<Advice> {
    let elsewhere = remedies.elsewhere();
    let in_thread =
        |node| remedies.pick(node, "run it with asyncio.to_thread", "use another thread");
    Some(match spent {
        SpentOn::Rendering => said(
            "Rendering a page took most of the time",
            "render less at once, by paging long lists or streaming parts, or cache the page",
        ),
        SpentOn::Crypto => said(
            "Synchronous crypto took much of the time",
            in_thread(
                "use the call's asynchronous form, as pbkdf2 and scrypt have, or a worker thread",
            ),
        ),
        SpentOn::Compression => said(
            "Synchronous compression took much of the time",
            in_thread("use zlib's asynchronous form or a stream"),
        ),
        SpentOn::Files => files(),
        SpentOn::LargeJson => said(
            "A large JSON value was parsed or serialised in one piece",
            format!("limit its size, stream it, or move the work to {elsewhere}"),
        ),
        SpentOn::Json => said(
            "Much of the time went to parsing or serialising JSON",
            "handle less of it at once, as by paging or streaming a large reply",
        ),
        SpentOn::LongMatch => said(
            "One call of a regular expression ran for long, by backtracking or on a very long text",
            "remove nested or overlapping repeats, and limit the input's length",
        ),
        // A package's own patterns are not the user's to change.
        SpentOn::Regex if running_package(stall).is_none() => said(
            "Much of the time went to regular expressions",
            "run fewer of them at once or on less text, and check them for nested repeats",
        ),
        SpentOn::Queue if stall.queue == Some(Queue::NextTick) => said(
            "The nextTick queue kept running, and the loop cannot poll until it is empty",
            "yield with setImmediate, not process.nextTick",
        ),
        SpentOn::Queue => said(
            "Promise callbacks kept running, and awaiting a settled promise does not let the loop poll",
            "yield with setImmediate, or move the work to a worker thread",
        ),
        SpentOn::Addon => {
            let mut stacks = stall.weighted_stacks();
            let module =
                stacks.find_map(|(stack, _)| telling::addon(stack)?.called.module.as_ref())?;
            said(
                format!("The native module {module} took much of the time"),
                format!("use its asynchronous form if it has one, or call it from {elsewhere}"),
            )
        }
        _ => return None,
    })
}

/// The package whose code, or a call that this made, was running for most of the time.
fn running_package(stall: &Stall) -> Option<&str> {
    let mut times = BTreeMap::<_, u64>::new();
    for (stack, ns) in stall.weighted_stacks().filter(|(stack, _)| !stack.is_empty()) {
        let package = stack.iter().find(|it| is_written(it)).and_then(|it| it.package.as_deref());
        let sum = times.entry(package).or_default();
        *sum = sum.saturating_add(ns);
    }
    let whole = times.values().copied().fold(0, u64::saturating_add);
    heaviest(times.into_iter().filter(|&(_, ns)| ns > whole / 2))?
}

fn computation(stall: &Stall, spent: Option<SpentOn>, remedies: Remedies) -> Advice {
    let elsewhere = remedies.elsewhere();
    let Some(package) = running_package(stall) else {
        if stall.startup && !stall.culprit.as_ref().is_some_and(is_written) {
            return said(
                "The process was starting, and its loop had not yet polled",
                "this matters only if it must be ready sooner",
            );
        }
        let seen = match spent {
            Some(SpentOn::Computation) => "One long computation kept the loop from polling",
            _ => "The loop ran on the CPU without polling",
        };
        return said(seen, format!("split the work into pieces, or move it to {elsewhere}"));
    };
    match PACKAGES.iter().find(|(names, _)| names.contains(&package)) {
        Some((_, instead)) => said(
            format!("{package} does heavy work in JavaScript, on the loop"),
            format!("use {instead}"),
        ),
        None => said(
            format!("Most of the time went to the package {package}"),
            format!("give it less to do at once, cache its results, or call it from {elsewhere}"),
        ),
    }
}
