//! Unanswered requests, where only the sockets tell of them.

use super::java::Echo;
use super::nginx::Nginx;
use super::redis::Redis;
use super::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";

#[test]
fn a_proxy_with_a_silent_upstream_has_a_finding_and_healthy_servers_idle_or_loaded_have_none() {
    let (nginx, proxy, redis, echo) =
        (Nginx::start(1), Nginx::start(1), Redis::start(), Echo::compile());
    let (netty, of_netty) = echo.start("netty", &[]);
    let resting = [(nginx.port, GET), (redis.port, "PING\r\n")].map(|(port, request)| {
        let clients = Clients::connect(port, 10);
        clients.round(request);
        clients
    });
    let (blocked, hanging) = (Clients::connect(redis.port, 10), Clients::connect(proxy.port, 20));
    blocked.send("BLPOP jobs 0\r\n");
    hanging.send(&GET.replace("GET /", "GET /silent"));

    let pids = [proxy.workers()[0], nginx.workers()[0], redis.pid(), netty.pid];
    let mut command = Trace::command(&[]);
    command.args(pids.map(|it| it.to_string()));
    let mut trace = Trace::spawn(command);
    let found = trace.wait_for("a finding", |it| it.is("waiting"));
    assert_eq!((found.id("pid"), found.int("requests")), (pids[0], 20), "{found}");
    assert_eq!(
        (&found["evidence"][0], &found["peers"][0]["connections"]),
        (&"silent_upstream".into(), &20.into())
    );

    // Half of the clients stay idle, as all have been for 5 s.
    trace.wait_for("a later look", |it| it.is("waiting") && it.start() > found.start());
    let half =
        |all: &Clients| Clients(all.0[..5].iter().map(|it| it.try_clone().unwrap()).collect());
    half(&resting[1]).load("PING\r\n");
    half(&of_netty).load("hello");
    nginx.load();
    let loaded = now();
    trace.wait_for("a last look", |it| it.is("waiting") && it.start() > loaded);
    let records = trace.finish();
    assert_eq!(records.of_type("waiting").find(|it| it["pid"] != pids[0]), None);
    pids.iter().for_each(|&pid| _ = records.last("summary", pid));
}
