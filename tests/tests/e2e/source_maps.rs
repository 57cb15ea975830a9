//! Source maps from the real `tsc` and `esbuild`, and maps that must not be read.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use loopscope_tests::*;
use tempfile::TempDir;

/// `src/report.ts`, compiled to `dist/report.js`.
struct Build(TempDir);

impl Build {
    fn by(tool: &str, args: &[&str]) -> Self {
        let build = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&build.0, Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(build.path("src")).unwrap();
        fs::create_dir(build.path("maps")).unwrap();
        fs::copy(workload_path("report.ts"), build.path("src/report.ts")).unwrap();
        let mut command = Command::new(default_node().path);
        command.arg(npm_modules().join(tool)).arg("src/report.ts").args(args).current_dir(&build.0);
        run(command).assert_status(0);
        build
    }

    fn tsc(map_flag: &str) -> Self {
        Self::by("typescript/bin/tsc", &["--outDir", "dist", "--noCheck", map_flag])
    }

    fn minified(map_flag: &str) -> Self {
        let args = ["--outdir=dist", "--bundle", "--minify", "--platform=node", map_flag];
        let build = Self::by("esbuild/bin/esbuild", &args);
        assert!(!fs::read_to_string(build.path("dist/report.js")).unwrap().contains("countRows"));
        build
    }

    /// A minified build whose map was moved from beside it to `maps/`.
    fn with_map_elsewhere() -> Self {
        let build = Self::minified("--sourcemap");
        fs::rename(build.path(MAP), build.path(MAP_ELSEWHERE)).unwrap();
        build
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn command(&self, node: &Node) -> Command {
        let mut command = node.command("compiled.js");
        command.arg(self.path("dist/report.js"));
        command
    }

    fn start(&self) -> Workload {
        Workload::start(self.command(&default_node()))
    }

    #[track_caller]
    fn assert_mapped(&self, (stall, limits): (Value, String)) {
        let source = fs::read_to_string(self.path("src/report.ts")).unwrap();
        let stack = stall["stack"].as_array().unwrap();
        let at = stack.iter().position(|frame| frame["function"] == "countRows");
        let caller = &stack[at.unwrap_or_else(|| panic!("no countRows in {stall}; {limits}")) + 1];
        for (frame, function, mark) in [
            (&stall["culprit"], "countRows", "the hot line"),
            (caller, "renderReport", "its caller"),
        ] {
            assert_eq!(frame["function"], function, "{frame}");
            assert_eq!(frame["file"], self.path("src/report.ts").to_str().unwrap(), "{frame}");
            assert_eq!(
                frame["line"],
                source.lines().position(|it| it.ends_with(mark)).unwrap() + 1
            );
        }
        assert!(!limits.contains("without a source map"), "{limits}");
    }

    /// Gives the process's limits.
    #[track_caller]
    fn assert_generated(&self, (stall, limits): (Value, String)) -> String {
        let culprit = &stall["culprit"];
        assert_eq!(culprit["file"], self.path("dist/report.js").to_str().unwrap(), "{stall}");
        assert_ne!(culprit["function"], "countRows");
        limits
    }
}

const MAP: &str = "dist/report.js.map";
const MAP_ELSEWHERE: &str = "maps/report.js.map";

/// A planted stall, and the process's limits.
fn stall_of(mut service: Workload, args: &[&str]) -> (Value, String) {
    let trace = Trace::attach_with(&service, args);
    let block = service.ask("block 300");
    let records = trace.finish();
    let stalls = records.stalls(service.pid);
    let stall = stalls.iter().find(|it| it.start() < block.end() && it.end() > block.start());
    (
        (*stall.expect("no stall")).clone(),
        records.last("process", service.pid)["limits"].to_string(),
    )
}

#[test]
fn minified_code_gets_its_own_names_and_lines_on_every_node() {
    let build = Build::minified("--sourcemap");
    for_each_node(|node| {
        again_if_paused(|| {
            build.assert_mapped(stall_of(Workload::start(build.command(node)), &[]))
        });
    });
}

#[test]
fn a_map_is_found_inline_by_its_comment_and_by_its_name() {
    for build in [
        Build::tsc("--sourceMap"),
        Build::tsc("--inlineSourceMap"),
        Build::minified("--sourcemap=inline"),
        Build::minified("--sourcemap=external"),
    ] {
        again_if_paused(|| build.assert_mapped(stall_of(build.start(), &[])));
    }
}

#[test]
fn a_map_kept_elsewhere_is_found_with_the_flag() {
    let build = Build::with_map_elsewhere();
    let (empty, maps) = (build.path("src"), build.path("maps"));
    let args = ["--source-maps", empty.to_str().unwrap(), "--source-maps", maps.to_str().unwrap()];
    again_if_paused(|| {
        build.assert_generated(stall_of(build.start(), &[]));
        build.assert_mapped(stall_of(build.start(), &args));
    });
}

#[test]
fn a_directory_that_does_not_exist_is_bad_usage() {
    let ended = run(loopscope(&["run", "--source-maps", "/no/such/maps", "--", "true"]));
    ended.assert_status(2);
    assert!(ended.stderr.contains("/no/such/maps"), "{}", ended.stderr);
}

#[test]
fn a_map_is_read_only_if_the_targets_user_can_read_it() {
    let build = Build::minified("--sourcemap");
    let stall_with_mode = |mode| {
        fs::set_permissions(build.path(MAP), Permissions::from_mode(mode)).unwrap();
        let mut service = build.start();
        service.ask("become 54321");
        stall_of(service, &[])
    };
    again_if_paused(|| {
        build.assert_mapped(stall_with_mode(0o644));
        let limits = build.assert_generated(stall_with_mode(0o640));
        assert!(limits.contains("not readable by the process's user"), "{limits}");
    });
}

#[test]
fn a_link_is_followed_in_the_targets_root_and_not_in_ours() {
    let build = Build::with_map_elsewhere();
    symlink(build.path(MAP_ELSEWHERE), build.path(MAP)).unwrap();
    again_if_paused(|| {
        build.assert_mapped(stall_of(build.start(), &[]));
        let mut without_maps = Command::new("unshare");
        without_maps.args(["--mount", "sh", "-c", r#"mount -t tmpfs none "$0" && exec "$@""#]);
        without_maps.arg(build.path("maps"));
        let service = Workload::start(under(without_maps, &build.command(&default_node())));
        build.assert_generated(stall_of(service, &[]));
    });
}

#[test]
fn a_fifo_in_place_of_the_map_is_not_opened() {
    let build = Build::with_map_elsewhere();
    let mut mkfifo = Command::new("mkfifo");
    mkfifo.arg(build.path(MAP));
    run(mkfifo).assert_status(0);
    // Its open returns as soon as anyone opens the FIFO for reading.
    let mut writer = Command::new("sh");
    writer.args(["-c", r#"exec 3>"$0"; : >"$1""#]).arg(build.path(MAP)).arg(build.path("opened"));
    let _writer = Running::spawn(writer);
    again_if_paused(|| {
        let limits = build.assert_generated(stall_of(build.start(), &[]));
        assert!(limits.contains("is not a regular file"), "{limits}");
    });
    assert!(!build.path("opened").exists(), "the FIFO was opened");
}

#[test]
fn an_oversize_map_is_a_limit() {
    let build = Build::minified("--sourcemap");
    File::options().write(true).open(build.path(MAP)).unwrap().set_len(1 << 32).unwrap();
    again_if_paused(|| {
        let limits = build.assert_generated(stall_of(build.start(), &[]));
        assert!(limits.contains("is larger than 64 MiB"), "{limits}");
    });
}
