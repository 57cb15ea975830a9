//! What `inspect` says that a Node holds, against what Node says itself.

use std::collections::BTreeMap;

use super::*;

fn count<'a>(handles: impl IntoIterator<Item = &'a Value>) -> i64 {
    handles.into_iter().map(|it| it["count"].as_i64().unwrap_or(1)).sum()
}

fn alive(snapshot: &Value) -> impl Iterator<Item = &Value> {
    list(&snapshot["handles"]).iter().filter(|it| it["keeps_alive"] == true)
}

fn timers_of<'a>(snapshot: &'a Value, function: &'a str) -> impl Iterator<Item = &'a Value> {
    alive(snapshot).filter(move |it| it["callback"]["function"] == function)
}

fn has_cut(snapshot: &Value, of: &str) -> bool {
    snapshot["limit_kinds"].to_string().contains("list_cut")
        && snapshot["limits"].to_string().contains(&format!("Some {of}"))
}

/// The kind, the fd, both ends, and whether it keeps the loop alive.
fn sockets_in_report(report: &Value) -> Vec<String> {
    let end = |it: &Value| it["host"].as_str().map(|host| format!("{host}:{}", it["port"]));
    let describe = |it: &Value| {
        let ends = [end(&it["localEndpoint"]), end(&it["remoteEndpoint"])];
        let keeps_alive = it["is_active"] == true && it["is_referenced"] == true;
        json!([it["type"], it["fd"], ends, keeps_alive])
            .to_string()
            .replace("localhost", "127.0.0.1")
    };
    let mut all: Vec<_> =
        list(report).iter().filter(|it| it["fd"].is_u64()).map(describe).collect();
    all.sort();
    all
}

fn sockets_in_snapshot(snapshot: &Value) -> Vec<String> {
    let describe = |it: &Value| {
        let about = &it["detail"];
        json!([it["kind"], about["fd"], [about["local"], about["peer"]], it["keeps_alive"]])
            .to_string()
    };
    let with_fds = list(&snapshot["handles"]).iter().filter(|it| it["detail"]["fd"].is_u64());
    let mut all: Vec<_> = with_fds.map(describe).collect();
    all.sort();
    all
}

#[test]
fn they_agree_with_the_report_and_the_active_resources_of_node() {
    for_each_node(|node| {
        let (mut holder, folder) = (node.start(HOLDER), tempfile::tempdir().unwrap());
        holder.ask("leave");
        let port = holder.ask(&format!("open {}", folder.path().display())).id("port");
        let account = holder.ask("account");
        let found = snapshot_when(holder.pid, "waiting");
        assert!(!has_cut(&found, ""), "{found}");
        assert_eq!(sockets_in_snapshot(&found), sockets_in_report(&account["libuv"]));

        let mut expected = BTreeMap::<_, i64>::new();
        for resource in list(&account["resources"]) {
            let kind = match resource.as_str().unwrap() {
                "TCPSocketWrap" | "TCPServerWrap" => "tcp",
                "UDPWrap" => "udp",
                "PipeWrap" => "pipe",
                "ProcessWrap" => "process",
                "FSEventWrap" => "fs_event",
                "FSReqCallback" => "work",
                "Timeout" => "timer",
                other => panic!("the workload has a {other}"),
            };
            *expected.entry(kind).or_default() += 1;
        }
        let mut listed = BTreeMap::new();
        alive(&found).for_each(|it| *listed.entry(it.text("kind")).or_default() += count([it]));
        // Node also lists a pipe that is referenced and not read, though the loop would end with it.
        let is_at_rest = |it: &&Value| it["type"] == "pipe" && it["is_active"] == false;
        *listed.get_mut("pipe").unwrap() +=
            count(list(&account["libuv"]).iter().filter(is_at_rest));
        assert_eq!(listed, expected);

        let text = inspect_text(holder.pid);
        let lines = [
            format!("1 listener on 127.0.0.1:{port}"),
            format!("onOrder ({}:{}:", workload_path(HOLDER).display(), line_of(HOLDER, "onOrder")),
            format!("1 file watcher on {}", folder.path().display()),
            "1 child (sleep)".into(),
            "1 thread pool job (fs)".into(),
        ];
        lines.iter().for_each(|line| assert!(text.contains(line), "no {line} in {text}"));
    });
}

#[test]
fn a_process_that_will_not_exit_has_its_socket_and_its_timer_named() {
    for_each_node(|node| {
        let mut holder = node.start(HOLDER);
        let peer = format!("127.0.0.1:{}", holder.ask("leave")["port"]);
        let found = snapshot_when(holder.pid, "waiting");
        let [socket, timer] =
            alive(&found).filter(|it| it["detail"]["fd"] != 0).collect::<Vec<_>>()[..]
        else {
            panic!("two handles keep it alive, beside its stdin: {found}")
        };
        assert_eq!(socket["detail"]["peer"], peer);
        let callback = &timer["callback"];
        assert_eq!(
            json!([timer["period_ns"], timer["repeats"], callback["function"], callback["line"]]),
            json!([60 * SECOND, true, "sweepSessions", line_of(HOLDER, "sweepSessions")])
        );
        for text in [inspect_text(holder.pid), summary_of(&inspect(holder.pid))] {
            assert!(text.contains("1 timer every 60 s: sweepSessions"), "{text}");
        }
    });
}

#[test]
fn a_worker_has_timers_and_a_heap_of_its_own() {
    for_each_node(|node| {
        let mut holder = node.start(HOLDER);
        holder.ask("worker");
        let records = inspect(holder.pid);
        let [main, worker] = records.of_type("snapshot").collect::<Vec<_>>()[..] else {
            panic!("there are two loops")
        };
        assert_eq!((count(timers_of(main, "tend")), count(timers_of(worker, "tend"))), (0, 1));
        assert_eq!(worker.int("heap.limit_bytes"), 64 << 20);
    });
}

#[test]
fn ten_thousand_connections_and_a_hundred_thousand_timers_fold_into_a_few_lines() {
    let mut site = Site::start(|_| default_node().command(HOLDER));
    site.server.greeting["port"] = site.server.ask("crowd 100000 1")["port"].clone();
    site.clients("get 10000 /");
    let found = snapshot_when(site.pid(), "waiting");
    assert_eq!(count(alive(&found).filter(|it| it["accepted"] == true)), 10_000, "{found}");
    // How many are read in the time of one look depends on the machine.
    let timers = count(timers_of(&found, "expire"));
    assert_eq!(timers < 100_000, has_cut(&found, "timers"), "{found}");
    assert!((1000..=100_000).contains(&timers), "{found}");
    let text = inspect_text(site.pid());
    assert!(text.lines().count() < 25, "{text}");
}

#[test]
fn a_list_with_a_circle_gives_a_shorter_answer_that_says_so() {
    for_each_node(|node| {
        let mut holder = node.start(HOLDER);
        holder.ask("circle");
        let found = snapshot_when(holder.pid, "waiting");
        assert_eq!(count(timers_of(&found, "expire")), 5, "{found}");
        assert!(has_cut(&found, "timers"), "{found}");
        assert!(inspect_text(holder.pid).starts_with("Waiting, kept alive by at least"));
    });
}

#[test]
fn a_list_that_keeps_changing_is_whole_or_says_that_it_is_not() {
    let mut holder = default_node().start(HOLDER);
    holder.ask("churn");
    let mut cuts = 0;
    for _ in 0..5 {
        let found = snapshot(holder.pid);
        let sockets = count(list(&found["handles"]).iter().filter(|it| it["kind"] == "udp"));
        assert!(sockets >= 2000 || has_cut(&found, "handles"), "{found}");
        assert!(
            count(timers_of(&found, "expire")) >= 19_999 || has_cut(&found, "timers"),
            "{found}"
        );
        cuts += usize::from(has_cut(&found, ""));
    }
    assert!(cuts > 0, "the lists never changed while they were read");
}
