//! One plain sentence on what happened in a stall, and what usually fixes it.

use crate::record::{Cause, Frame, Queue, Stall};
use crate::stack::package::is_runtime;

const SPAWN: &str = "Starting a child process copied this process's page tables on the loop's \
    thread, which takes longer as the heap grows; spawn less often, or from a small helper process.";
const SYNC_FS: &str = "A synchronous file call held the loop; use the asynchronous form \
    (fs.promises or a stream), or read the file once at startup.";
const MODULES: &str = "A module was being loaded and compiled; load it at startup, before taking \
    traffic.";

/// Work on the CPU, by words in the frames that run above the user's or a package's code. The first
/// match counts, so a caller comes before what it may call.
const WORK: [(&[&str], &str); 6] = [
    (&["node:internal/modules/"], MODULES),
    (
        &["node:internal/crypto/", "node::crypto::"],
        "A synchronous crypto call ran on the loop; use its asynchronous form, which runs in the \
         thread pool, or a worker thread.",
    ),
    (
        &["node:zlib", "CompressionStream"],
        "Synchronous compression ran on the loop; use zlib's asynchronous form or a stream.",
    ),
    (&["node:fs", "node::fs::"], SYNC_FS),
    (
        &["JsonPars", "JsonStringif", "JSON.parse", "JSON.stringify"],
        "A large JSON value was parsed or serialised in one piece; limit its size, stream it, or \
         move the work to a worker thread.",
    ),
    (
        &["(regular expression)", "RegExp", "Irregexp", "regexp::"],
        "A regular expression ran for long, usually by backtracking; remove nested or overlapping \
         repeats, and limit the input's length.",
    ),
];

/// Packages that do heavy work in JavaScript, and what to use in their place.
const PACKAGES: [(&[&str], &str); 3] = [
    (&["bcryptjs", "scrypt-js"], "the asynchronous calls of bcrypt or argon2, or crypto.scrypt"),
    (&["crypto-js", "node-forge", "elliptic"], "the asynchronous calls of node:crypto"),
    (&["pako", "jszip"], "the asynchronous calls of node:zlib"),
];

pub fn advice(stall: &Stall) -> String {
    let advice = advice_on(stall, stall.own_cause());
    let held = match stall.largest_cause(true).filter(|_| stall.own_ns.is_some()) {
        Some(Cause::Throttled) => " The container's CPU limit made it longer.",
        Some(Cause::Preempted) => " Other work on the same CPU made it longer.",
        Some(Cause::Stopped) => " The process was also stopped for part of it.",
        _ => "",
    };
    advice + held
}

fn advice_on(stall: &Stall, cause: Option<Cause>) -> String {
    let stack = stall.stack.as_deref().unwrap_or_default();
    let is_written = |frame: &Frame| frame.file.as_deref().is_some_and(|file| !is_runtime(file));
    let (top, below) = stack.split_at(stack.iter().position(is_written).unwrap_or(stack.len()));
    let sentence = match cause {
        Some(Cause::Preempted) => {
            "The thread was ready but other work had the CPU, so no code is to blame; give the \
             process more CPU, or move its neighbours."
        }
        Some(Cause::Throttled) => {
            "The cgroup had used up its CPU quota, so no code is to blame; raise the container's \
             CPU limit."
        }
        Some(Cause::Stopped) => {
            "The process was stopped by a signal, a debugger or the freezer, so no code is to \
             blame; find what paused it."
        }
        _ if stall.saturated => {
            "Many short callbacks ran back to back, so the loop is overloaded; make its \
             heaviest code cheaper, add processes, or shed load."
        }
        Some(Cause::Gc) => {
            "The garbage collector paused the loop; allocate and keep less, or raise \
             --max-semi-space-size or --max-old-space-size if the heap is near its limit."
        }
        Some(Cause::PageFault) => {
            "The thread waited for memory to come back from disk or swap; give the process more \
             memory, or make it use less."
        }
        _ if shows(top, &["uv_spawn", "ProcessWrap::Spawn"]) => SPAWN,
        Some(Cause::ChildProcess) => {
            "The loop waited for a child process, as execSync and spawnSync do; use the \
             asynchronous exec or spawn."
        }
        Some(Cause::Lock | Cause::Sleep) if shows(top, &["FutexEmulation", "AtomicsWait"]) => {
            "Atomics.wait put the loop's thread to sleep; use Atomics.waitAsync, a message or a \
             timer."
        }
        Some(Cause::Lock) if stall.waited_for_gil() => {
            "Another thread held the GIL, so the loop could not run; move that work to another \
             process, or split it into short calls."
        }
        Some(Cause::Lock) => {
            "The thread waited for a lock or for another thread; hold locks for less time, or \
             wait off the loop."
        }
        Some(Cause::Sleep) => "The loop's thread slept; use a timer instead.",
        Some(Cause::Io) => io(stall, top),
        Some(Cause::Cpu) => return cpu(stall, top, below.first()),
        Some(Cause::Other) | None => {
            "The loop did not poll, and the cause was not seen; the process's limits say why."
        }
    };
    sentence.into()
}

fn shows(frames: &[Frame], words: &[&str]) -> bool {
    let mut texts = frames.iter().flat_map(|frame| [&frame.function, &frame.file]).flatten();
    texts.any(|text| words.iter().any(|word| text.contains(word)))
}

fn io(stall: &Stall, top: &[Frame]) -> &'static str {
    let detail = stall.detail.as_ref();
    let writes = detail.and_then(|it| it.syscall.as_deref()).is_some_and(|it| it.contains("write"));
    match detail.and_then(|it| it.fd_type.as_deref()) {
        Some("pipe" | "tty" | "unix") if writes => {
            "A write blocked because its reader is not keeping up, as happens with logs on a full \
             pipe; fix the reader, write less, or write asynchronously."
        }
        Some("tcp" | "udp" | "unix") => {
            "A blocking network call waited for its peer; use an asynchronous client."
        }
        _ if shows(top, &["node:internal/modules/"]) => MODULES,
        _ if shows(top, &["node:fs", "node::fs::"]) => SYNC_FS,
        _ => "A blocking system call held the loop; use its asynchronous form, or another thread.",
    }
}

/// `running` is the innermost frame that is not the runtime's.
fn cpu(stall: &Stall, top: &[Frame], running: Option<&Frame>) -> String {
    let package = running.or(stall.culprit.as_ref()).and_then(|frame| frame.package.as_deref());
    let instead = PACKAGES.iter().find(|(names, _)| package.is_some_and(|it| names.contains(&it)));
    if let (Some(package), Some((_, instead))) = (package, instead) {
        return format!("{package} does heavy work in JavaScript, on the loop; use {instead}.");
    }
    if let Some((_, sentence)) = WORK.iter().find(|(words, _)| shows(top, words)) {
        return (*sentence).into();
    }
    match (stall.queue, package) {
        (_, Some(package)) => format!(
            "The package {package} computed for long on the loop; give it smaller inputs, cache \
             its results, or call it from a worker thread."
        ),
        (Some(Queue::NextTick), _) => {
            "The nextTick queue kept running, and the loop cannot poll until it is empty; split \
             the work and yield with setImmediate, not process.nextTick."
                .into()
        }
        (Some(Queue::Microtask), _) => {
            "Promise callbacks kept running, and awaiting a settled promise does not let the loop \
             poll; yield with setImmediate, or move the work to a worker thread."
                .into()
        }
        _ => "Code computed for long without returning to the loop; split the work into pieces, \
              or move it to a worker thread."
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_sentence_follows_the_cause_and_what_ran_above_the_users_code() {
        let user = json!({"function": "checkRegExp", "file": "/app/a.js"});
        let under = |function: &str| json!([{"function": function}, user]);
        let under_file = |file: &str| json!([{"file": file}, user]);
        let hash = json!([{"file": "/node_modules/bcryptjs/a.js", "package": "bcryptjs"}, user]);
        let top_level = json!([user, {"file": "node:internal/modules/cjs/loader"}]);
        for (stall, words) in [
            (json!({"cause": "cpu", "stack": top_level}), "Code computed"),
            (json!({"cause": "cpu", "stack": under("Builtins_RegExpExec")}), "backtracking"),
            (json!({"cause": "cpu", "stack": under("v8::internal::JsonParser")}), "JSON"),
            (json!({"cause": "cpu", "stack": under_file("node:internal/crypto/pbkdf2")}), "crypto"),
            (json!({"cause": "cpu", "stack": under_file("node:zlib")}), "compression"),
            (json!({"cause": "cpu", "stack": under("uv_spawn")}), "page tables"),
            (json!({"cause": "cpu", "stack": hash}), "bcryptjs does heavy work"),
            (json!({"cause": "cpu", "queue": "next_tick"}), "nextTick"),
            (json!({"cause": "cpu", "queue": "microtask"}), "Promise"),
            (json!({"cause": "cpu", "saturated": true, "stack": hash}), "overloaded"),
            (json!({"cause": "throttled", "saturated": true, "stack": hash}), "quota"),
            (json!({"cause": "gc", "stack": under("JsonParser")}), "garbage collector"),
            (json!({"cause": "io", "stack": under_file("node:fs")}), "synchronous file call"),
            (json!({"cause": "io", "detail": {"syscall": "write", "fd_type": "pipe"}}), "reader"),
            (json!({"cause": "child_process"}), "execSync"),
            (json!({"cause": "lock", "stack": under("FutexEmulation::WaitJs32")}), "Atomics.wait"),
            (json!({"cause": "lock"}), "waited for a lock"),
            (json!({}), "was not seen"),
        ] {
            let mut fields = stall.clone();
            (fields["loop"], fields["pid"], fields["tid"]) = (1.into(), 1.into(), 1.into());
            let sentence = advice(&serde_json::from_value(fields).unwrap());
            assert!(sentence.contains(words), "{stall}: {sentence}");
        }
    }
}
