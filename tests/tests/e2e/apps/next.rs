//! Production builds of Next.js, by Turbopack and by webpack, with source maps and without.

use super::app::{App, Fault, Place};

const NEXT: &str = "node_modules/next/dist/bin/next";

fn build_and_serve(bundler: &str, maps: &str, snapshot: &str, faults: &[Fault]) {
    let app = App::copy("next", "next_modules");
    let mut build = app.node("next_node", &[NEXT, "build", bundler]);
    let built = build.env("SERVER_MAPS", maps).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    app.serve(app.node("next_node", &[NEXT, "start", "--hostname", "127.0.0.1"]), snapshot, faults);
}

fn report() -> Fault {
    Fault::get("/report", "/report", Place::Package("next"))
}

fn with_maps(bundler: &str, snapshot: &str) {
    let faults = [
        report(),
        Fault::get("/orders/7", "/orders/[id]", Place::Line("app/orders/[id]/page.js")),
        Fault::get("/api/login", "/api/login", Place::Line("app/api/login/route.js")),
        Fault::get("/api/search", "/api/search", Place::Line("app/api/search/route.js")),
    ];
    build_and_serve(bundler, "on", snapshot, &faults);
}

#[test]
fn by_turbopack_with_maps() {
    with_maps("--turbopack", "next-turbopack");
}

#[test]
fn by_webpack_with_maps() {
    with_maps("--webpack", "next-webpack");
}

#[test]
fn without_maps_a_page_is_nexts_and_the_setting_for_maps_is_named() {
    for bundler in ["--turbopack", "--webpack"] {
        build_and_serve(bundler, "off", "next-without-maps", &[report()]);
    }
}
