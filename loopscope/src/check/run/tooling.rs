//! Knows package managers, test runners and module loaders by their names.

use crate::process::identity::describe::file_name;
use crate::record::{Frame, Language};

/// Programs that start tests and never run them.
const TOOLS: [&str; 12] = [
    "npm",
    "npm-cli",
    "npx",
    "npx-cli",
    "yarn",
    "yarnpkg",
    "pnpm",
    "corepack",
    "esbuild",
    "vitest",
    "vitest-watchdog",
    "cross-env",
];
/// Packages that are on the stack only while a module is loaded or transformed.
const LOADERS: [&str; 12] = [
    "jest-runtime",
    "jest-resolve",
    "@jest/transform",
    "babel-jest",
    "ts-jest",
    "@swc/jest",
    "vite-node",
    "ts-node",
    "tsx",
    "pirates",
    "@babel/register",
    "jiti",
];
const LOADER_FILES: [&str; 5] = [
    "node:internal/modules/",
    "node:internal/bootstrap/realm",
    "<frozen importlib",
    "/module-runner.js",
    "/module-evaluator.js",
];
const RUNNERS: [&str; 18] = [
    "jest",
    "expect",
    "pretty-format",
    "source-map-support",
    "vitest",
    "vite",
    "tinypool",
    "birpc",
    "chai",
    "mocha",
    "ava",
    "tap",
    "c8",
    "nyc",
    "npm",
    "_pytest",
    "pluggy",
    "coverage",
];
const RUNNER_FAMILIES: [&str; 5] = ["jest-", "@jest/", "@vitest/", "istanbul-", "@tapjs/"];
/// A spy calls through to the code under test.
const SPIES: [&str; 2] = ["jest-mock", "@vitest/spy"];
const NODES_ENDINGS: [&str; 6] = [".js", ".cjs", ".mjs", ".ts", ".node", "package.json"];
const PYTHONS_EXTENSIONS: [&str; 3] = [".py", ".pyc", ".so"];
const PYTHONS_FOLDERS: [&str; 3] = ["-packages", "/lib/python3", "__pycache__"];
const RUNTIME_FILES: [&str; 4] =
    ["/etc/localtime", "/usr/share/zoneinfo/", "/etc/resolv.conf", "/etc/nsswitch.conf"];
const NODES_RUNNER: &str = "node:internal/test_runner/";

/// `process` is a name as in a `process` Record: a program, and its script if it has one.
pub fn is_tool(process: &str) -> bool {
    process.split(' ').any(|path| {
        let file = file_name(path);
        let (stem, extension) = file.split_once('.').unwrap_or((file, "js"));
        // Yarn is checked in as `yarn-4.1.0.cjs`.
        path.contains(".yarn/releases/")
            || (TOOLS.contains(&stem) && ["js", "cjs", "mjs"].contains(&extension))
    })
}

/// Vitest's `threads` pool runs the tests in the process that started them.
pub fn has_tests_in_threads(process: &str) -> bool {
    process.contains("vitest")
}

pub fn is_loader(frame: &Frame) -> bool {
    frame.package.as_deref().is_some_and(|package| LOADERS.contains(&package))
        || frame.file.as_deref().is_some_and(|file| {
            LOADER_FILES.iter().any(|part| {
                file.starts_with(part) || (frame.package.is_some() && file.ends_with(part))
            })
        })
}

pub fn is_runner(frame: &Frame) -> bool {
    let is_runners = |package: &str| {
        RUNNERS.contains(&package) || RUNNER_FAMILIES.iter().any(|start| package.starts_with(start))
    };
    frame.package.as_deref().is_some_and(|package| is_runners(package) && !SPIES.contains(&package))
        || frame.file.as_deref().is_some_and(|file| file.starts_with(NODES_RUNNER))
}

/// Files that the runtime reads by itself, once, under whichever code first needs a date or a name.
pub fn is_runtimes_file(stack: &[Frame], path: Option<&str>) -> bool {
    let parts = ["tzset", "tzfile", "tzname", "TimeZone", "ares_init"];
    let native = stack.iter().filter(|it| it.language == Language::Native);
    let mut functions = native.filter_map(|it| it.function.as_deref());
    functions.any(|name| parts.iter().any(|part| name.contains(part)))
        || path.is_some_and(|path| RUNTIME_FILES.iter().any(|start| path.starts_with(start)))
}

/// What Node's own loaders look for.
pub fn is_nodes_file(path: &str) -> bool {
    NODES_ENDINGS.iter().any(|end| path.ends_with(end)) || path.contains("node_modules")
}

/// What Python's `import` looks for.
pub fn is_pythons_file(path: &str) -> bool {
    PYTHONS_EXTENSIONS.iter().any(|end| path.ends_with(end))
        || PYTHONS_FOLDERS.iter().any(|part| path.contains(part))
}

/// `node --test` runs a file's first tests before its loop has polled.
pub fn runs_a_test(frame: &Frame) -> bool {
    frame.file.as_deref().and_then(|file| file.strip_prefix(NODES_RUNNER)) == Some("test")
        && frame.function.as_deref().is_some_and(|name| name == "run" || name.ends_with(".run"))
}

/// A timer may be due before the loop has polled.
pub fn runs_timers(frame: &Frame) -> bool {
    frame.file.as_deref() == Some("node:internal/timers")
        && matches!(frame.function.as_deref(), Some("listOnTimeout" | "processTimers"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_known_by_its_program_or_its_script() {
        for (name, expected) in [
            ("npm (node)", true),
            ("node /usr/lib/node_modules/npm/bin/npm-cli.js", true),
            ("node .yarn/releases/yarn-4.1.0.cjs", true),
            ("node …/node_modules/.bin/vitest", true),
            ("node …/node_modules/vitest/dist/workers/forks.js", false),
            ("vitest-watchdog (node)", true),
            ("node …/node_modules/.bin/jest", false),
            ("node test/npm.test.js", false),
            ("node /srv/npm/server.js", false),
        ] {
            assert_eq!(is_tool(name), expected, "{name}");
        }
    }
}
