//! Python's threads and tasks, its pools, and the GIL.

use super::*;

const PYTHON: &str = "python/holder.py";

/// Each build with asyncio, and one with uvloop.
fn for_each_holder(mut scenario: impl FnMut(Workload)) {
    let mut start = |mut python: Command, arguments: &[&str]| {
        python.arg("-B").arg(workload_path(PYTHON)).args(arguments);
        scenario(Workload::start(python));
    };
    for_each_python(|python| start(python(), &[]));
    start(web_python(), &["uvloop"]);
}

fn is_at(frame: &Value, function: &str) -> bool {
    frame["function"] == function && frame["line"] == line_of(PYTHON, function)
}

fn count(groups: &Value, function: Option<&str>) -> i64 {
    let is_wanted = |it: &&Value| function.is_none_or(|name| is_at(&it["culprit"], name));
    list(groups).iter().filter(is_wanted).map(|it| it.int("count")).sum()
}

#[test]
fn threads_and_tasks_are_grouped_by_where_they_wait() {
    for_each_holder(|mut holder| {
        let own = holder.ask("park 7 300");
        let found = snapshot_when(holder.pid, "waiting");
        let (threads, tasks) = (&found["threads"], &found["tasks"]);
        assert_eq!(
            (count(threads, Some("wait_for_row")), count(tasks, Some("fetch_price"))),
            (7, 300),
            "{found}"
        );
        // One task wakes so often that it may be caught running.
        let is_cut = found["limits"].to_string().contains("changed");
        assert!(
            is_cut
                || (count(threads, None), count(tasks, None))
                    == (own.int("threads"), own.int("tasks")),
            "{found}"
        );
        assert_eq!(found["pool"], Value::Null);
        holder.ask("freeze");
        let found = snapshot_when(holder.pid, "frozen");
        assert!(is_at(&found["culprit"], "rank_forever"), "{found}");
    });
}

#[test]
fn a_full_executor_is_reported_until_it_has_room() {
    for_each_holder(|mut holder| {
        holder.ask("fill 3 10");
        let pool = &snapshot(holder.pid)["pool"];
        let figures = |it: &Value| json!([it["library"], it["size"], it["queued"], it["full"]]);
        assert_eq!(figures(pool), json!(["concurrent.futures", 3, 7, true]));
        if holder.greeting.text("version").starts_with("3.13") {
            let mut trace = Trace::attach(&holder);
            assert_eq!(
                figures(&trace.wait_for("the pool", |it| it.is("threadpool"))),
                figures(pool)
            );
            holder.ask("release");
            trace.wait_for("its end", |it| it.is("threadpool") && it["full"] == false);
            let top = top_line(&trace.finish());
            assert!(top.starts_with("Thread pool full"), "{top}");
        }
        holder.ask("release");
        assert_eq!(snapshot(holder.pid)["pool"], Value::Null);
    });
}

#[test]
fn a_wait_for_the_gil_is_blamed_on_the_function_that_holds_it() {
    for_each_holder(|mut holder| {
        let mut trace = Trace::attach(&holder);
        trace.next_boundary(holder.pid);
        let span = holder.ask("parse");
        trace.next_boundary(holder.pid);
        let records = trace.finish();
        let stall = records.stall_during(holder.pid, &span);
        assert!(is_at(&stall["culprit"], "parse_screen"), "{stall}");
        assert_eq!(stall["detail"]["lock"], "gil", "{stall}");
        // The line at which the loop waited is not to blame.
        assert_eq!(records.summary(holder.pid)["hot"][0]["culprit"]["kind"], "gil");
        let top = top_line(&records);
        assert!(top.contains("parse_screen") && top.contains("waiting for the GIL"), "{top}");

        holder.ask("hog");
        let found = snapshot_when(holder.pid, "frozen");
        assert!(
            is_at(&found["culprit"], "match_forever") && found["detail"]["lock"] == "gil",
            "{found}"
        );
    });
}
