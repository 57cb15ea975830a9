//! Real applications, pinned and unmodified but for a planted fault. For each fault the Record must have
//! its request, its line and its cause, and the top of the summary must match `snapshots/`.
//! `UPDATE_SNAPSHOTS=1` rewrites those.

mod app;
mod bundlers;
mod next;

use app::{App, Fault, Place};
use loopscope_tests::*;

#[test]
fn nest_with_class_validator() {
    let app = App::copy("nest", "app_modules");
    app.build("app_node", &["node_modules/typescript/bin/tsc"]);
    let guests = serde_json::json!({"guests": vec!["guest.number@example.com"; 150_000]});
    let faults = [
        Fault::get(
            "/orders/7/invoice",
            "/orders/:id/invoice",
            Place::Line("src/orders.controller.ts"),
        )
        .caused_by("child_process"),
        Fault::get("/orders/export", "/orders/export", Place::Package("express")),
        Fault::get("/orders/invitations", "/orders/invitations", Place::Package("validator"))
            .posting(guests.to_string()),
    ];
    let stalls = app.serve(app.node("app_node", &["dist/main.js"]), "nest", &faults);
    // The maps of class-validator point outside its folder.
    let frames = stalls[2]["stack"].as_array().unwrap().iter();
    let mut outside =
        frames.filter(|it| it["file"].to_string().contains("/node_modules/src/")).peekable();
    assert!(outside.peek().is_some() && outside.all(|it| it["package"] == "class-validator"));
}

#[test]
fn fastify_under_tsx() {
    let app = App::copy("fastify", "app_modules");
    let tsx = app.node("app_node", &["node_modules/tsx/dist/cli.mjs", "src/server.ts"]);
    let fault = Fault::get("/orders/top", "/orders/top", Place::Line("src/orders.ts"));
    let culprit = &app.serve(tsx, "fastify", &[fault])[0]["culprit"];
    assert_eq!([&culprit["function"], &culprit["name"]], ["(anonymous)", "callback in rank"]);
}

#[test]
fn node_red() {
    let app = App::copy("node-red", "red_modules");
    let red = app.node("red_node", &["node_modules/node-red/red.js", "--userDir", "."]);
    let place = Place::At("Function node:sum [Add up orders]", 2);
    app.serve(red, "node-red", &[Fault::get("/totals", "/totals", place)]);
}

fn under_uvicorn(name: &str, application: &str, faults: &[Fault]) {
    let mut python = web_python();
    python.args(["-B", "-m", "uvicorn", application, "--log-level", "error"]);
    App::copy_alone(name).serve(python, name, faults);
}

#[test]
fn fastapi() {
    let faults = [
        Fault::get("/orders/7/invoice", "/orders/{number}/invoice", Place::Line("main.py"))
            .caused_by("sleep"),
        Fault::get("/orders", "/orders", Place::Package("fastapi")),
    ];
    under_uvicorn("fastapi", "main:app", &faults);
}

#[test]
fn django() {
    let fault = Fault::get("/users/a/sign-up", "/users/<name>/sign-up", Place::Line("shop.py"));
    under_uvicorn("django", "shop:application", &[fault]);
}
