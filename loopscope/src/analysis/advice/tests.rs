//! Each sentence on what was seen, beside a look-alike that must not get it.

use serde_json::{Value, json};

use super::*;

/// `stacks` have their shares of the time, and are the frames above the user's, innermost first. A name
/// with a slash or a colon is a file, and one with `.node` a module.
fn advised(fields: &Value, stacks: &[(&str, u64)]) -> String {
    let frame = |name: &str| match name {
        _ if name.ends_with(".node") => json!({"module": name}),
        _ if name.contains('/') || name.starts_with("node:") && !name.contains("::") => {
            let package = crate::stack::package::package_of(name);
            json!({"file": name, "package": package, "language": "javascript"})
        }
        _ => json!({"function": name, "language": "native"}),
    };
    let stack = |&(above, ns): &(&str, u64)| {
        let frames: Vec<_> = above.split_whitespace().chain(["/app/a.js"]).map(frame).collect();
        json!({"weight_ns": ns, "samples": 1, "stack": frames})
    };
    let mut stall = json!({"loop": 1, "pid": 1, "tid": 1, "runtime": "node", "cause": "cpu"});
    stall["stacks"] = stacks.iter().map(stack).collect();
    stall["stack"] = stall["stacks"][0]["stack"].clone();
    stall.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    advice(&serde_json::from_value(stall).unwrap())
}

#[test]
fn work_is_named_from_a_third_of_the_time_on_and_not_for_the_heaviest_stack_alone() {
    for (above, words) in [
        ("node:internal/modules/cjs/loader", "A module was being loaded"),
        ("uv_spawn", "page tables"),
        ("node:internal/crypto/pbkdf2", "Synchronous crypto"),
        ("node:zlib gzipSync", "Synchronous compression"),
        ("node:fs statSync", "Synchronous file calls"),
        ("v8::internal::JsonParser", "serialising JSON"),
        ("/venv/site-packages/fastapi/encoders.py", "serialising JSON"),
        ("Builtins_RegExpExec", "regular expressions"),
        ("hash.node", "native module hash.node"),
        ("/node_modules/react-dom/react-dom-server.js", "Rendering a page"),
        ("/node_modules/bcryptjs/a.js", "bcryptjs does heavy work"),
        ("/node_modules/zod/a.js", "the package zod"),
    ] {
        let most = advised(&json!({}), &[(above, 60), ("", 40)]);
        assert!(most.contains(words), "{above}: {most}");
        let heaviest = advised(&json!({}), &[(above, 30), ("a", 25), ("b", 25), ("c", 20)]);
        assert!(heaviest.starts_with("One long computation"), "{above}: {heaviest}");
    }
}

#[test]
fn each_diagnosis_needs_its_evidence() {
    let sleep =
        |call, fd_type| json!({"cause": "io", "detail": {"syscall": call, "fd_type": fd_type}});
    let gc = |ns: u64| json!({"cause": "gc", "causes_ns": {"gc": ns, "cpu": 100 - ns}});
    let held =
        |cause: &str| json!({"cause": cause, "causes_ns": {cause: 700, "cpu": 300}, "own_ns": 300});
    let of = |queue| json!({"queue": queue, "spent_on": "queue"});
    let none = || json!({});
    let hung_at_start =
        json!({"startup": true, "culprit": {"file": "/app/a.js", "language": "javascript"}});
    for (words, above, with, without) in [
        ("backtracking", "RegExpExec", json!({"spent_on": "long_match"}), none()),
        ("large JSON value", "JsonParser", json!({"spent_on": "large_json"}), none()),
        ("Promise callbacks", "", of("microtask"), json!({"queue": "microtask"})),
        ("nextTick queue", "", of("next_tick"), json!({"queue": "next_tick"})),
        ("One long computation", "", none(), json!({"queue": "microtask"})),
        ("One long computation", "", none(), json!({"stacks": null, "stack": null})),
        ("asked for a full collection", "gc_collect", gc(95), none()),
        ("bystander", "", gc(95), gc(70)),
        ("before taking traffic", "node:internal/modules/a", none(), json!({"startup": true})),
        ("was starting", "", json!({"startup": true}), hung_at_start),
        ("no code is to blame", "", json!({"cause": "throttled"}), held("throttled")),
        ("no code is to blame", "", json!({"cause": "preempted"}), held("preempted")),
        ("no code is to blame", "", json!({"cause": "stopped"}), held("stopped")),
        ("CPU limit made it longer", "", held("throttled"), held("preempted")),
        ("overloaded", "", json!({"saturated": true}), none()),
        ("its reader", "", sleep("write", "pipe"), sleep("read", "pipe")),
        ("network call", "", sleep("read", "tcp"), sleep("read", "file")),
        ("page faults", "", json!({"cause": "page_fault"}), sleep("read", "file")),
        ("waited for a child", "uv_spawn", json!({"cause": "child_process"}), none()),
        ("Atomics.wait", "FutexEmulation::Wait", json!({"cause": "lock"}), none()),
        ("GIL", "", json!({"cause": "lock", "detail": {"lock": "gil"}}), json!({"cause": "lock"})),
        ("thread slept", "", json!({"cause": "sleep"}), json!({"cause": "lock"})),
        ("was not seen", "", json!({"cause": null}), none()),
    ] {
        let [with, without] = [with, without].map(|fields| advised(&fields, &[(above, 1)]));
        assert!(with.contains(words) && !without.contains(words), "{words}:\n{with}\n{without}");
    }
}

#[test]
fn a_remedy_is_one_that_the_runtime_has() {
    const ASYNCIO: &str = "/lib/python3.12/asyncio/events.py";
    let gevent = advised(&json!({"runtime": "python", "cause": "sleep"}), &[("", 1)]);
    assert!(gevent.ends_with("use a timer instead."), "{gevent}");
    let of_node = ["--max-", "worker thread", "execSync", "setTimeout"];
    let of_python = ["gc.freeze", "process pool", "asyncio"];
    let causes = ["cpu", "gc", "child_process", "sleep", "io"];
    for (runtime, expected) in
        [("node", [true, false]), ("python", [false, true]), ("redis", [false; 2])]
    {
        let all = causes
            .map(|cause| advised(&json!({"runtime": runtime, "cause": cause}), &[(ASYNCIO, 1)]));
        for (words, is_expected) in [&of_node[..], &of_python].into_iter().zip(expected) {
            assert!(words.iter().all(|it| all.concat().contains(it) == is_expected), "{all:?}");
        }
    }
}

#[test]
fn code_that_only_passes_through_known_frames_is_not_taken_for_them() {
    for (above, words) in [
        ("node::fs::Stat node:fs", "Synchronous"),
        ("node:zlib", "Synchronous"),
        ("Builtins_RegExpExec /node_modules/validator/isEmail.js", "regular expressions"),
        (
            "/node_modules/highlight.js/a.js /node_modules/react-dom/react-dom-server.js",
            "Rendering",
        ),
        ("/app/Table.js /node_modules/react-dom/react-dom-server.js", "Rendering"),
    ] {
        let advice = advised(&json!({}), &[(above, 1)]);
        assert!(!advice.contains(words), "{above}: {advice}");
    }
}
