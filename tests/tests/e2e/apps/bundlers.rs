//! Whose code a frame is in a minified bundle, however its packages were installed.

use std::fs;
use std::os::unix::fs::symlink;

use loopscope_tests::*;

use super::app::App;

const NOTES: &str = "src/[shop]/notes.mjs";

/// A planted stall in a fresh bundle, and the hint at source maps if there is one.
fn stall_in_bundle(app: &App, bundler: &str, maps: &str) -> (Value, Option<String>) {
    _ = fs::remove_dir_all(app.path("dist"));
    app.build("bundler_node", &["bundle.js", bundler, maps]);
    let mut command = default_node().command("compiled.js");
    command.arg(app.path("dist/index.cjs"));
    let mut service = Workload::start(command);
    let mut trace = Trace::attach(&service);
    (0..2).for_each(|_| _ = trace.next_boundary(service.pid));
    let span = service.ask("block 300");
    trace.next_boundary(service.pid);
    let records = trace.finish();
    let hint = records.limit(service.pid, "minified").map(Into::into);
    (records.stall_during(service.pid, &span).clone(), hint)
}

fn assert_told_apart(app: &App, bundler: &str) {
    again_if_paused(|| {
        let (stall, hint) = stall_in_bundle(app, bundler, "maps");
        let culprit = &stall["culprit"];
        assert!(culprit.text("file").ends_with(NOTES), "{bundler}: {culprit}");
        assert_eq!(culprit["line"], app.planted_line(NOTES), "{bundler}: {culprit}");
        assert!(
            stall["source"].to_string().contains("// planted"),
            "{bundler}: {}",
            stall["source"]
        );
        let frames = stall["stack"].as_array().unwrap().iter().filter(|it| it["file"].is_string());
        let called: Vec<_> = frames.take_while(|it| it["file"] != culprit["file"]).collect();
        let is_marked = !called.is_empty() && called.iter().all(|it| it["package"] == "marked");
        assert!(is_marked && hint.is_none(), "{bundler}: {called:?} {hint:?}");
    });
}

#[test]
fn a_bundled_package_is_told_from_the_users_code_or_the_setting_for_maps_is_named() {
    let app = App::copy("bundled", "bundler_modules");
    for (bundler, setting) in
        [("esbuild", "--sourcemap"), ("vite", "build.sourcemap"), ("webpack", "devtool")]
    {
        assert_told_apart(&app, bundler);
        let (_, hint) = stall_in_bundle(&app, bundler, "none");
        assert!(hint.as_ref().is_some_and(|it| it.contains(setting)), "{bundler}: {hint:?}");
    }
    // As pnpm lays it out, and as Yarn's pnpm linker does.
    let link = app.path("node_modules/marked");
    let mut folder = link.clone();
    for store in
        [".pnpm/marked@15.0.12/node_modules/marked", ".store/marked-npm-15.0.12-8ba2e4ac1d/package"]
    {
        let moved = app.path("node_modules").join(store);
        fs::create_dir_all(moved.parent().unwrap()).unwrap();
        fs::rename(std::mem::replace(&mut folder, moved.clone()), &moved).unwrap();
        _ = fs::remove_file(&link);
        symlink(moved, &link).unwrap();
        assert_told_apart(&app, "esbuild");
    }
}
