//! The flags, JSON fields and metrics of the release are all still there.

use std::net::TcpListener;

use loopscope_tests::*;

/// Each name of this kind, after the command or the JSON path that it belongs to.
fn released(kind: &str) -> Vec<(&'static str, &'static str)> {
    let lines = include_str!("../../../fixtures/0.1.0-names.txt").lines();
    let lines = lines.filter_map(|line| line.strip_prefix(kind)?.trim_start().split_once(' '));
    let names: Vec<_> =
        lines.flat_map(|(of, names)| names.split(' ').map(move |it| (of, it))).collect();
    assert!(names.len() > 20, "{kind}: {names:?}");
    names
}

#[test]
fn each_command_has_its_flags() {
    for flags in released("flags").chunk_by(|a, b| a.0 == b.0) {
        let help = run(loopscope(&[flags[0].0, "--help"])).stdout;
        let listed: Vec<_> = help.lines().flat_map(|it| it.split_whitespace().take(2)).collect();
        flags.iter().for_each(|flag| assert!(listed.contains(&flag.1), "{flag:?} is gone"));
    }
}

/// The schema of a field of the object that `node` describes, or of the objects in its list.
fn field<'a>(schema: &'a Value, node: &'a Value, name: &str) -> Option<&'a Value> {
    let referred = node["$ref"].as_str().and_then(|it| schema.pointer(&it[1..]));
    let choices = node["anyOf"].as_array().into_iter().flatten();
    let mut others = choices.chain(referred).chain(node.get("items"));
    node["properties"].get(name).or_else(|| others.find_map(|it| field(schema, it, name)))
}

#[test]
fn each_record_has_its_fields() {
    let schema: Value = serde_json::from_str(&run(loopscope(&["schema"])).stdout).unwrap();
    for (path, name) in released("fields") {
        let mut names = path.split('.').chain([name]);
        let (kind, mut types) = (names.next().unwrap(), schema["allOf"].as_array().unwrap().iter());
        let record = types.find(|it| it["if"]["properties"]["type"]["const"] == kind).unwrap();
        let found = names.try_fold(&record["then"], |node, name| field(&schema, node, name));
        assert!(found.is_some(), "{path}.{name} is gone");
    }
}

#[test]
fn the_daemon_has_its_metrics() {
    let (cgroup, collector) = (Cgroup::new("release"), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut service = Workload::start(cgroup.around(&default_node().command("watched.js")));
    let mut command = Daemon::command(&["--cgroup", cgroup.path.to_str().unwrap()]);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    let daemon = Daemon::spawn(command);
    daemon.wait_until_traced(service.pid);
    for (_, name) in released("metrics") {
        wait_until(&format!("the daemon has {name}"), || {
            let is_there = daemon.scrape().contains(&format!("# TYPE {name} "));
            if !is_there {
                service.ask("stat");
                service.ask("block 100");
            }
            is_there
        });
    }
}
