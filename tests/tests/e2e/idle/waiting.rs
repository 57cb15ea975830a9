//! Requests that get no answer, and healthy connections that look alike.
//!
//! A request is overdue only after 5 s, so the servers of all builds wait side by side.

use std::thread::sleep;
use std::time::Duration;

use super::*;

const SHOP: &str = "python/shop.py";

fn express_sites() -> Vec<Site> {
    let mut sites = Vec::new();
    for_each_node(|node| sites.push(Site::express(node, &[])));
    sites
}

/// FastAPI has compiled parts, which are for one version. The others run Starlette, which it is built on.
fn uvicorn_sites() -> Vec<Site> {
    let start = |mut python: Command, arguments: [&str; 2]| {
        python.arg("-B").arg(workload_path(SHOP)).args(arguments).env("PYTHONPATH", web_packages());
        Site::start(|_| python)
    };
    let mut sites = Vec::from(["asyncio", "uvloop"].map(|it| start(web_python(), [it, "fastapi"])));
    for_each_python(|python| sites.push(start(python(), ["asyncio", "starlette"])));
    sites
}

fn attach_to_all(sites: &[Site]) -> Trace {
    let mut command = Trace::command(&["--interval", "500ms"]);
    command.args(sites.iter().map(|it| it.pid().to_string()));
    Trace::spawn(command)
}

fn wait_for_finding(trace: &mut Trace, site: &Site, matches: impl Fn(&Value) -> bool) -> Value {
    trace.wait_for("a finding", |it| it.is("waiting") && it["pid"] == site.pid() && matches(it))
}

/// One look has only so much time for them.
fn has_all_routes(finding: &Value) -> bool {
    list(&finding["routes"]).iter().map(|it| it.int("count")).sum::<i64>() == finding["requests"]
}

fn routes(finding: &Value) -> Value {
    let route = |it: &Value| json!([it["method"], it["route"], it["count"]]);
    list(&finding["routes"]).iter().map(route).collect()
}

/// Connections that no reply is owed on.
fn add_look_alikes(site: &mut Site) -> &mut Site {
    site.clients("get 20 /ok").clients("get 5 /events").clients("connect 5")
}

fn hang(site: &mut Site) {
    add_look_alikes(site).clients("websocket 5");
    site.clients("send 100 /db/7").clients("send 50 /up").clients("send 10 /never");
}

#[test]
fn unanswered_requests_are_given_by_route_with_the_silent_upstream() {
    let mut sites = express_sites();
    let began = now();
    sites.iter_mut().for_each(hang);
    let sent = now();
    sleep(Duration::from_millis(5200));
    let mut trace = attach_to_all(&sites);
    for site in &mut sites {
        let found = wait_for_finding(&mut trace, site, has_all_routes);
        let later = wait_for_finding(&mut trace, site, |it| it.start() > found.start());
        // The time before the trace counts. The kernel's clock is a tick behind.
        let ages = found.start() - sent - 20 * MS..found.start() - began + 20 * MS;
        assert!(ages.contains(&found.int("oldest_ns")), "{found}");
        for found in [found, later, snapshot(site.pid())["waiting"].clone()] {
            assert_eq!(
                routes(&found),
                json!([["GET", "/db/:id", 100], ["GET", "/up", 50], ["GET", "/never", 10]])
            );
            assert_eq!(
                (found.int("requests"), &found["evidence"][0]),
                (160, &json!("silent_upstream"))
            );
            let peers: Value = list(&found["peers"])
                .iter()
                .map(|it| json!([it["peer"], it["connections"]]))
                .collect();
            assert_eq!(peers, json!([[format!("127.0.0.1:{}", site.store_port), 55]]));
        }
    }
    sites[0].clients("leave");
    wait_for_finding(&mut trace, &sites[0], |it| it["ongoing"] == false);
    let top = top_line(&trace.finish());
    let words = "Idle, but 160 requests (GET /db/:id 100, GET /up 50, GET /never 10) ha";
    assert!(top.starts_with(words) && top.contains("sent data and got none back"), "{top}");
}

#[test]
fn the_daemon_the_tui_and_inspect_show_them_too() {
    let (cgroup, mut site) = (Cgroup::new("waiting"), Site::express(&default_node(), &[]));
    cgroup.add(site.pid());
    let daemon = Daemon::start(&cgroup, &[]);
    let stuck = || daemon.value("loopscope_waiting_requests", &[r#"stuck="true""#]);
    wait_until("the metric is there", || stuck() == Some(0.0));
    hang(&mut site);
    wait_until("they are stuck", || stuck() == Some(160.0));

    let terminal = Terminal::open(160, 40, &loopscope(&["attach", &site.pid().to_string()]));
    ["Idle, but 160 requests", "GET /up: 50", " MB"].iter().for_each(|it| terminal.wait_for(it));
    let by_port = run(loopscope(&["inspect", "--port", &site.server.greeting["port"].to_string()]));
    assert!(by_port.stdout.starts_with("Idle, but 160 requests (GET /db/:id 100"), "{by_port:?}");
    let private =
        run(loopscope(&["inspect", "--json", "--requests", "off", &site.pid().to_string()]));
    assert!(
        private.stdout.contains(r#""requests":160"#) && !private.stdout.contains("/db"),
        "{private:?}"
    );
    site.clients("leave");
    wait_until("they are gone", || stuck() == Some(0.0));
}

#[test]
fn koa_and_a_fastify_that_logs_give_their_routes_too() {
    let modules = [npm_modules().to_owned(), program("framework_modules").get_program().into()];
    for framework in ["koa", "fastify"] {
        let mut site = Site::start(|store| {
            let mut command = default_node().command("idle/shop.js");
            command
                .args([store, framework])
                .env("NODE_PATH", std::env::join_paths(&modules).unwrap());
            command
        });
        site.clients("send 30 /never/7");
        wait_until("all are in flight", || {
            routes(&json!({ "routes": snapshot(site.pid())["requests"] }))
                == json!([["GET", "/never/:id", 30]])
        });
    }
}

#[test]
fn promises_that_never_settle_lead_once_their_number_keeps_growing() {
    let mut site = Site::express(&default_node(), &[]);
    let mut trace = Trace::attach(&site.server);
    site.clients("repeat 2 /ok 50").clients("trickle /never 300");
    let first = wait_for_finding(&mut trace, &site, |_| true);
    assert_eq!(first["evidence"], json!([]), "{first}");
    let stuck = wait_for_finding(&mut trace, &site, |it| it["evidence"] != json!([]));
    assert_eq!(
        (&stuck["evidence"], &stuck["routes"][0]["route"]),
        (&json!(["growing_backlog"]), &json!("/never"))
    );
}

#[test]
fn a_full_pool_of_uvicorn_has_its_requests_and_its_40_threads_at_one_line() {
    let mut sites = uvicorn_sites();
    sites.iter_mut().for_each(|it| {
        _ = add_look_alikes(it).clients("get 43 /close").clients("send 100 /total/7")
    });
    let mut trace = attach_to_all(&sites);
    for site in &sites {
        let found =
            wait_for_finding(&mut trace, site, |it| it["requests"] == 100 && has_all_routes(it));
        let seen = snapshot(site.pid());
        for (found, threads) in [(&found, &found["threads"]), (&seen["waiting"], &seen["threads"])]
        {
            assert_eq!(
                routes(found),
                json!([["GET", "/total/{id}", 100]]),
                "{}",
                site.server.greeting
            );
            assert!(list(&found["evidence"]).contains(&json!("full_pool")), "{found}");
            let culprit = &threads[0]["culprit"];
            assert_eq!(
                json!([threads[0]["count"], culprit["function"], culprit["line"]]),
                json!([40, "take_connection", line_of(SHOP, "take_connection")])
            );
        }
        assert_eq!(json!([seen["pool"]["size"], seen["pool"]["queued"]]), json!([40, 60]));
    }
    let top = top_line(&trace.finish());
    assert!(
        top.starts_with("Idle, but 100 requests")
            && top.contains("40 threads are at take_connection"),
        "{top}"
    );
}

/// Traces until each long poll has been answered, and is overdue again.
fn trace_healthy(sites: &[Site]) -> Records {
    let mut trace = attach_to_all(sites);
    let until = now() + 12 * SECOND;
    trace.wait_for("a later interval", |it| it.is("interval") && it.end() > until);
    for site in sites {
        let found = snapshot(site.pid());
        assert!(found["waiting"]["evidence"][0].is_null(), "{found}");
        assert!(list(&found["requests"]).iter().any(|it| it["answering"] == true), "{found}");
    }
    let records = trace.finish();
    assert!(!top_line(&records).contains("no reply"), "{}", top_line(&records));
    records
}

#[test]
fn idle_clients_streams_long_polls_and_an_idle_pool_give_no_finding() {
    let mut sites = express_sites();
    for (index, site) in sites.iter_mut().enumerate() {
        add_look_alikes(site).clients("websocket 10").clients("repeat 10 /poll/7000 0");
        if index % 2 == 0 {
            site.clients("repeat 4 /ok 20");
        }
    }
    // These have no timers of their own. Until one is answered, nothing tells them from ones that hang.
    let mut untimed = Site::express(&default_node(), &[]);
    add_look_alikes(&mut untimed).clients("repeat 20 /news 0");
    let (pid, answered) = (untimed.pid(), now() + 8 * SECOND);
    sites.push(untimed);
    let is_early =
        |it: &Value| it["pid"] == pid && it["evidence"] == json!([]) && it.start() < answered;
    assert_eq!(trace_healthy(&sites).of_type("waiting").find(|it| !is_early(it)), None);
}

#[test]
fn nor_does_uvicorn_idle_or_loaded() {
    let mut sites = uvicorn_sites();
    for (index, site) in sites.iter_mut().enumerate() {
        add_look_alikes(site).clients("repeat 10 /poll/7000 0");
        if index % 2 == 0 {
            site.clients("repeat 4 /ok 50");
        }
    }
    assert_eq!(trace_healthy(&sites).of_type("waiting").next(), None);
}
