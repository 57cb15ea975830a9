//! Busy time by route, against what the handlers measure themselves.

use loopscope_tests::*;

use super::{Site, node_servers, python_servers};

/// `mix` has `server:shape:ms` for three routes.
fn assert_shares(mut site: Site, seconds: u32, mix: &str, tolerance: f64) {
    site.client.ask(&format!("mix 500 {mix}"));
    let trace = site.attach(&["--level", "light"]);
    let truth = site.client.ask(&format!("mix {} {mix}", 1000 * seconds));
    let records = site.finish(trace);
    let (routes, names) = (&records.summary(site.tid)["routes"], truth.as_object().unwrap().keys());
    let whole: i64 = names.clone().map(|name| truth.int(name)).sum();
    for name in names {
        let is_it =
            |it: &&Value| it["route"] == site.servers[name]["route"] && it["method"] == "PUT";
        let found =
            routes.as_array().unwrap().iter().find(is_it).and_then(|it| it["share"].as_f64());
        let expected = truth.int(name) as f64 / whole as f64;
        eprintln!("{name}: {found:.3?} for {expected:.3}");
        assert!(found.is_some_and(|it| (it - expected).abs() < tolerance), "{name} in {routes}");
    }
}

fn three_routes() -> Site {
    Site::start(node_servers(&default_node().path, &[], &["main", "express5", "fastify", "koa"]))
}

#[test]
fn three_routes_have_their_shares_of_busy_time() {
    again_if_paused(|| {
        assert_shares(
            three_routes(),
            6,
            "express5:handler:12 fastify:generator:7 koa:await:4",
            0.05,
        )
    });
    again_if_paused(|| {
        let site = Site::start(python_servers(
            web_python(),
            &["uvloop", "fastapi", "starlette", "django"],
        ));
        assert_shares(site, 6, "fastapi:handler:20 starlette:await:30 django:generator:14", 0.05);
    });
}

/// Only the lookups tell these apart, and in this time there are about 200.
#[test]
fn routes_that_all_await_one_function_are_told_apart_roughly() {
    again_if_paused(|| {
        assert_shares(three_routes(), 8, "express5:await:12 fastify:await:7 koa:await:4", 0.18)
    });
}
