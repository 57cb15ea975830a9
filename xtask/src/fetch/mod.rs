//! `cargo xtask fetch`: gets the programs that the tests use, and tells the tests where they are.

pub mod apt;
pub mod conda;
pub mod foreign;
mod go;
pub mod node;
pub mod npm;
pub mod python;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::arch::Arch;
use crate::command;

/// The Debian packages that the tests need, each with the programs that they run from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("binutils", &["nm", "objdump", "readelf", "strip"]),
    ("chromium", &["chromium"]),
    ("default-jdk-headless", &["java", "javac", "jcmd"]),
    ("g++", &["g++"]),
    ("gcc", &["gcc"]),
    ("gcc-multilib", &[]),
    ("gzip", &["gzip"]),
    ("iproute2", &["ip"]),
    ("jq", &["jq"]),
    ("libnetty-java", &[]),
    ("libpython3-dev", &[]),
    ("liburing-dev", &[]),
    ("libuv1-dev", &[]),
    ("memcached", &["memcached"]),
    ("mount", &["mount"]),
    ("musl-tools", &["musl-gcc"]),
    ("nginx-light", &["nginx"]),
    ("openssl", &["openssl"]),
    ("prometheus", &["prometheus", "promtool"]),
    ("python3", &["python3"]),
    ("python3-jsonschema", &[]),
    ("redis-server", &["redis-benchmark", "redis-cli", "redis-server"]),
    ("sudo", &["sudo"]),
    ("tmux", &["tmux"]),
    ("util-linux", &["nsenter", "setpriv", "setsid", "taskset", "unshare"]),
    ("wrk", &["wrk"]),
    ("xz-utils", &["xz"]),
    ("zip", &["zip"]),
    ("zstd", &["zstd"]),
];

/// The npm packages that the tests run. Each works on the oldest Node build.
const NPM_PACKAGES: &[&str] =
    &["bcryptjs@3.0.3", "esbuild@0.28.2", "express@4.21.2", "pino@9.9.0", "typescript@5.9.3"];

/// What `profile/middleware.js` requires.
pub const MIDDLEWARE: &[&str] = &[
    "express@5.3.0",
    "helmet@8.3.1",
    "jsonwebtoken@9.0.3",
    "lodash@4.18.1",
    "winston@3.19.0",
    "zod@4.6.7",
];

/// What `requests/frameworks.js` requires.
const FRAMEWORKS: &[&str] = &[
    "express@5.3.0",
    "fastify@5.12.10",
    "koa@3.3.1",
    "@koa/router@13.1.1",
    "@nestjs/core@11.2.16",
    "@nestjs/common@11.2.16",
    "@nestjs/platform-express@11.2.16",
    "reflect-metadata@0.2.2",
    "rxjs@7.8.2",
];

pub const NEXT: &[&str] = &["next@16.5.3", "react@19.3.1", "react-dom@19.3.1"];

/// What the applications in `apps/` need, with their compilers and bundlers.
const APPLICATIONS: &[&str] = &[
    "@nestjs/core@11.2.16",
    "@nestjs/common@11.2.16",
    "@nestjs/platform-express@11.2.16",
    "class-transformer@0.5.1",
    "class-validator@0.15.1",
    "fastify@5.12.10",
    "reflect-metadata@0.2.2",
    "rxjs@7.8.2",
    "tsx@4.23.18",
    "typescript@5.9.3",
];

/// Other runtimes, as their makers publish them on npm, each with its path in `node_modules`.
const RUNTIMES: [(&str, &str, &str); 2] = [
    ("bun", "@oven/bun-linux-x64@1.5.0", "@oven/bun-linux-x64/bin/bun"),
    ("deno", "@deno/linux-x64-glibc@2.9.6", "@deno/linux-x64-glibc/deno"),
];

/// npm packages that take a later Node than a distribution may have.
struct Extra {
    /// The names by which the tests know that Node, and its `node_modules`.
    programs: [&'static str; 2],
    major: u32,
    packages: &'static [&'static str],
    /// What cannot run without that Node.
    tests: &'static [&'static str],
}

const EXTRAS: [Extra; 6] = [
    Extra {
        programs: ["app_node", "app_modules"],
        major: 20,
        packages: APPLICATIONS,
        tests: &["apps::nest", "apps::fastify"],
    },
    Extra {
        programs: ["bundler_node", "bundler_modules"],
        major: 22,
        packages: &["esbuild@0.28.2", "vite@8.4.6", "webpack@5.114.5", "marked@15.0.12"],
        tests: &["apps::bundlers::"],
    },
    Extra {
        programs: ["red_node", "red_modules"],
        major: 22,
        packages: &["node-red@5.0.7"],
        tests: &["apps::node_red"],
    },
    Extra {
        programs: ["next_node", "next_modules"],
        major: 20,
        packages: NEXT,
        tests: &["requests::accuracy::in_next", "apps::next::"],
    },
    Extra {
        programs: ["playwright_node", "playwright_modules"],
        major: 20,
        packages: &["playwright-core@1.64.1"],
        tests: &["reports::the_page_works_offline", "the_page_and_devtools"],
    },
    Extra {
        programs: ["suite_node", "suite_modules"],
        major: 22,
        packages: &[
            "jest@30.5.2",
            "vitest@5.1.2",
            "supertest@7.3.2",
            "express@5.3.0",
            "@babel/plugin-transform-modules-commonjs@7.29.17",
        ],
        tests: &["check::suites::", "harmless::cycles::attaching", "harmless::mishaps::a_stopped"],
    },
];

/// The content of `target/test-programs.json`.
#[derive(Default, Serialize)]
pub struct TestPrograms {
    node: BTreeMap<String, PathBuf>,
    python: BTreeMap<String, PathBuf>,
    /// The builds that could not be had, and why.
    left_out: BTreeMap<String, String>,
    programs: BTreeMap<&'static str, PathBuf>,
    /// The tests that a whole run goes without, and why.
    #[serde(skip)]
    pub left_out_tests: BTreeMap<&'static str, String>,
}

/// Fetches what is missing, and writes `target/test-programs.json`.
pub fn test_programs() -> Result<TestPrograms> {
    apt::install(&PACKAGES.iter().map(|(package, _)| *package).collect::<Vec<_>>())?;

    let mut found = TestPrograms::default();
    let names = PACKAGES.iter().flat_map(|(_, programs)| *programs);
    found.programs.extend(names.filter_map(|&name| Some((name, locate(name)?))));
    for build in node::Build::ALL {
        match build.fetch() {
            Ok(program) => _ = found.node.insert(build.to_string(), program),
            Err(error) => {
                _ = found.left_out.insert(build.to_string(), error.root_cause().to_string())
            }
        }
    }
    let for_arm =
        node::OFFICIAL.iter().try_for_each(|it| node::official(it.0, Arch::Aarch64).map(drop));
    if let Err(error) = for_arm.and_then(|()| foreign::root(Arch::Aarch64)) {
        let tests = ["in_the_builds_for_arm", "the_pool_is_found_where"];
        found.left_out_tests.extend(tests.map(|name| (name, error.root_cause().to_string())));
    }
    let builds = python::SERIES.map(|series| (series, python::build(series)));
    for (name, build) in builds.into_iter().chain([("web", python::with_packages())]) {
        let name = format!("python-{name}");
        match build {
            Ok(program) => _ = found.python.insert(name, program),
            Err(error) => _ = found.left_out.insert(name, error.root_cause().to_string()),
        }
    }
    if let Some(reason) = found.left_out.get(&format!("python-{}", python::WEB_SERIES)) {
        // The distribution's Python is stripped of the names of its collector.
        let tests = ["python::a_collection_is_gc", "answers::advice::in_python"];
        found.left_out_tests.extend(tests.map(|name| (name, reason.clone())));
    }
    found.programs.insert("npm_modules", npm::install(&node::at_least(18)?, NPM_PACKAGES)?);
    found.programs.insert("middleware_modules", npm::install(&node::at_least(18)?, MIDDLEWARE)?);
    found.programs.insert("framework_modules", npm::install(&node::at_least(18)?, FRAMEWORKS)?);
    match go::pprof() {
        Ok(pprof) => _ = found.programs.insert("pprof", pprof),
        Err(error) => {
            _ = found.left_out_tests.insert("go_tool_pprof", error.root_cause().to_string())
        }
    }
    for (name, node, tests) in [
        ("sea_node", node::official(26, Arch::HOST), "a_single_executable"),
        ("early_22_node", node::conda("22.8"), "an_early_node_22"),
    ] {
        match node {
            Ok(node) => _ = found.programs.insert(name, node),
            Err(error) => _ = found.left_out_tests.insert(tests, error.root_cause().to_string()),
        }
    }
    for (name, package, path) in RUNTIMES {
        found.programs.insert(name, npm::install(&node::at_least(18)?, &[package])?.join(path));
    }
    for Extra { programs: [node_name, modules], major, packages, tests } in EXTRAS {
        match node::at_least(major) {
            Ok(node) => {
                found.programs.insert(modules, npm::install(&node, packages)?);
                found.programs.insert(node_name, node);
            }
            Err(error) => {
                found.left_out_tests.extend(tests.iter().map(|&name| (name, error.to_string())));
            }
        }
    }

    found.write(Arch::HOST)?;

    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    if in_ci {
        found.report_left_out();
    }
    let is_whole = found.left_out.is_empty() && found.left_out_tests.is_empty();
    ensure!(!in_ci || is_whole, "CI=true requires every build");
    Ok(found)
}

/// The same for a guest with another CPU, which has fewer programs. Those of [`foreign::root`] are on
/// its `PATH`.
pub fn foreign_test_programs(arch: Arch) -> Result<()> {
    let mut found = TestPrograms::default();
    found.node.insert("system".into(), "/usr/bin/node".into());
    for (major, _) in node::OFFICIAL {
        found.node.insert(node::Build::Official(major).to_string(), node::official(major, arch)?);
    }
    found.python.insert("python-3.11".into(), "/usr/bin/python3".into());
    found.programs.insert("npm_modules", npm::install(&node::at_least(18)?, NPM_PACKAGES)?);
    found.programs.insert("framework_modules", npm::install(&node::at_least(18)?, FRAMEWORKS)?);
    found.write(arch)
}

/// The distribution's build of a program, before whatever shadows it on `PATH`.
fn locate(program: &str) -> Option<PathBuf> {
    ["/usr/bin", "/usr/sbin"]
        .into_iter()
        .map(|folder| Path::new(folder).join(program))
        .find(|path| path.exists())
        .or_else(|| command::find(program))
}

impl TestPrograms {
    fn write(&self, arch: Arch) -> Result<()> {
        fs::create_dir_all(arch.target())?;
        Ok(fs::write(arch.target().join("test-programs.json"), serde_json::to_vec_pretty(self)?)?)
    }

    /// Lists the builds that the tests go without, and the tests that cannot run.
    pub fn report_left_out(&self) {
        for (build, reason) in &self.left_out {
            eprintln!("xtask: left out build {build}: {reason}");
        }
        for (tests, reason) in &self.left_out_tests {
            eprintln!("xtask: left out the tests {tests}*: {reason}");
        }
    }
}
