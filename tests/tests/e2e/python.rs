//! Python: frames on every build, asyncio and uvloop, and what is no stall.

use std::process::Command;

use loopscope_tests::*;

const LIBRARIES: [&str; 2] = ["asyncio", "uvloop"];

fn running(mut python: Command, script: &str, args: &[&str]) -> Command {
    python.arg("-B").arg(workload_path("python").join(script)).args(args);
    python
}

fn service(python: Command, args: &[&str]) -> Workload {
    Workload::start(running(python, "service.py", args))
}

/// asyncio needs no package.
fn python_for(library: &str) -> Command {
    if library == "uvloop" { web_python() } else { program("python3") }
}

fn place(frame: &Value) -> String {
    format!("{} {}:{}", frame["function"], frame["file"], frame["line"])
}

fn frames(stack: &Value) -> impl Iterator<Item = &Value> {
    stack.as_array().into_iter().flatten()
}

/// The culprit and all Python frames from it outwards are those that `sys._getframe` gave.
#[track_caller]
fn assert_names(stall: &Value, cause: &str, truth: &Value) {
    let sites: Vec<_> = frames(&truth["sites"]).map(place).collect();
    assert_eq!(stall["cause"], cause);
    assert_eq!(place(&stall["culprit"]), sites[0]);
    assert_eq!(stall["culprit"]["language"], "python");
    let python = frames(&stall["stack"]).filter(|frame| frame["language"] == "python");
    assert_eq!(python.map(place).skip_while(|it| *it != sites[0]).collect::<Vec<_>>(), sites);
    let plumbing = frames(&stall["stack"]).find(|it| place(it).contains("_PyEval_"));
    assert_eq!(plumbing, None);
}

#[test]
fn stalls_and_spins_name_the_function_file_and_line_on_every_build() {
    for_each_python(|python| {
        let mut service = service(python(), &["asyncio", "serve"]);
        let mut trace = Trace::attach(&service);
        let [compute, recurse, sleep, child, spin] =
            ["compute", "recurse", "sleep", "child", "spin"].map(|command| service.ask(command));
        let waste = trace.wait_for("a spin", |it| it.is("waste") && !it["culprit"].is_null());
        let (records, pid) = (trace.finish(), service.pid);

        let process = records.last("process", pid);
        assert_eq!(process["runtime"], "python");
        assert_eq!(process["runtime_version"], service.greeting["version"]);
        assert_eq!(records.last("loop", pid)["library"], "asyncio");
        assert_names(records.stall_during(pid, &compute), "cpu", &compute);
        assert_names(records.stall_during(pid, &sleep), "sleep", &sleep);
        assert_names(records.stall_during(pid, &child), "child_process", &child);
        assert_eq!(records.stall_during(pid, &recurse)["culprit"]["function"], "fibonacci");
        assert_eq!(waste["kind"], "eagain");
        assert_eq!(place(&waste["culprit"]), place(&spin["sites"][0]));
    });
}

#[test]
fn a_sleeping_thread_in_another_pid_namespace_is_not_taken_for_the_one_with_the_gil() {
    for_each_python(|python| {
        let command = running(python(), "service.py", &["asyncio", "thread"]);
        let mut service = Workload::start(Namespace::around(&command));
        let mut trace = Trace::spawn(Trace::command(&[&service.pid.to_string()]));
        let tid = trace.wait_for("the loop", |it| it["library"] == "asyncio").id("tid");
        let sleep = service.ask("sleep");
        let records = trace.finish();

        assert_eq!(pids_of(tid).last(), Some(&service.greeting.id("tid")));
        assert_names(records.stall_during(tid, &sleep), "sleep", &sleep);
        assert!(records.stalls(service.pid).is_empty());
    });
}

#[test]
fn a_collection_is_gc() {
    again_if_paused(|| {
        let mut service = service(web_python(), &["asyncio", "serve"]);
        let trace = Trace::attach(&service);
        let collect = service.ask("collect");
        let records = trace.finish();

        let stall = records.stall_during(service.pid, &collect);
        assert_eq!((stall.text("cause"), stall.text("culprit.function")), ("gc", "collect"));
    });
}

#[test]
fn a_loop_that_is_hung_at_attach_is_a_stall() {
    let cases = [
        ("compute", "cpu", "Größe.__init__"),
        ("child", "child_process", "child"),
        ("receive", "io", "receive"),
    ];
    for library in LIBRARIES {
        for (how, cause, function) in cases {
            again_if_paused(|| {
                let hung = service(python_for(library), &[library, "hang", how]);
                if how != "compute" {
                    hung.wait_until_asleep();
                }
                let mut trace = Trace::attach(&hung);
                let stall = trace.wait_for("a stall", |it| it.is("stall"));
                let records = trace.finish();

                assert_eq!(stall["cause"], cause, "{how} on {library}");
                assert_eq!(stall["culprit"]["function"], function);
                assert_eq!(stall["began_before_trace"], true);
                assert_eq!(stall["startup"], false);
                assert_eq!(records.last("loop", hung.pid)["library"], library);
            });
        }
    }
}

#[test]
fn time_outside_any_loop_is_no_stall() {
    for library in LIBRARIES {
        again_if_paused(|| {
            let mut script = service(python_for(library), &[library, "script"]);
            let mut trace = Trace::spawn(Trace::command(&[&script.pid.to_string()]));
            trace.wait_for("the process", |it| it.is("process"));
            let sleep = script.ask("go");
            let records = trace.finish();

            let stalls = records.stalls(script.pid);
            assert_eq!(stalls.len(), 1, "on {library}");
            assert_names(stalls[0], "sleep", &sleep);
            assert_eq!(stalls[0]["ongoing"], false);
            assert_near(
                "the stall",
                stalls[0].int("duration_ns"),
                sleep.int("duration_ns"),
                20 * MS,
            );
            assert_eq!(records.of_type("waste").count(), 0);
        });
    }
}

#[test]
fn uvicorn_is_blamed_for_a_sleep_in_a_route_and_not_when_idle_or_under_load() {
    for library in LIBRARIES {
        let mut server = Workload::start(running(web_python(), "web.py", &[library]));
        again_if_paused(|| {
            let mut trace = Trace::attach(&server);
            trace.next_boundary(server.pid);
            trace.next_boundary(server.pid);
            let idle_until = now();
            let mut wrk = program("wrk");
            wrk.args(["-t1", "-c200", "-d1s", server.greeting.text("url")]);
            run(wrk).assert_status(0);
            server.ask("/");
            let report = server.ask("/report");
            let (records, pid) = (trace.finish(), server.pid);

            assert_eq!(records.of_thread("loop", pid).last().unwrap()["library"], library);
            let stall = records.stall_during(pid, &report);
            assert_names(stall, "sleep", &report);
            assert_eq!(stall["phase"].is_null(), library == "asyncio");
            assert_eq!(records.of_type("waste").count(), 0);
            for other in records.stalls(pid).into_iter().filter(|it| it["id"] != stall["id"]) {
                assert!(other.start() > idle_until);
                assert!(other["culprit"].is_null(), "{:.1500}", other.to_string());
            }
        });
    }
}
