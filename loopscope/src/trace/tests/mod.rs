//! The tracer against a scripted backend, with no root and no real clock. The process is real, and is
//! read as any other; what the probes see of it comes from a file in `scenarios/`.
//!
//! A line of that file is a setting (`level auto`), something that happens at a time in ms
//! (`100 main wakes`), or after `>` the next line that the trace must give. The actions are those of
//! `World::act`.

mod backend;
mod digest;

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::backend::{Scripted, World};
use super::tracer::Tracer;
use super::{Control, Policy, Settings};
use crate::locked;
use crate::process::fixtures::{Running, compile};
use crate::process::{ElfCache, Handle};
use crate::record::Level;

const MS: u64 = 1_000_000;

/// It has an epoll loop's fd, 3, and execs itself under a new name for each line of input.
const PROGRAM: &str = r#"#include <stdio.h>
    #include <sys/epoll.h>
    #include <unistd.h>
    int main(int count, char **words) {
        struct epoll_event event = {EPOLLIN};
        int fd = epoll_create1(EPOLL_CLOEXEC);
        epoll_ctl(fd, EPOLL_CTL_ADD, 0, &event);
        write(1, "\n", 1);
        epoll_wait(fd, &event, 1, -1);
        if (getchar() != EOF) execl("/proc/self/exe", "second", NULL);
    }"#;

fn settings(lines: &[&str]) -> Settings {
    let threshold = Duration::from_millis(50);
    let mut settings = Settings {
        interval: Duration::from_secs(1),
        threshold,
        slow_callback: threshold,
        level: Level::Full,
        overhead: 0.01,
        ..Settings::default()
    };
    for line in lines {
        match *line {
            "level auto" => settings.level = Level::Auto,
            "policy host" => settings.policy = Policy::HOST,
            other => panic!("{other:?} is no setting"),
        }
    }
    settings
}

fn play(scenario: &str) {
    let lines = scenario.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let (expected, lines): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('>'));
    let (actions, set): (Vec<_>, Vec<_>) =
        lines.into_iter().partition(|it| it.starts_with(char::is_numeric));
    let (_folder, program) = compile(PROGRAM, &[]);
    let mut process = Running::start(&mut Command::new(program));
    process.line();

    let world = Arc::new(Mutex::new(World::new(process.pid())));
    let (backend, sink) = (Box::new(Scripted::new(&world)), Box::new(digest::Digest::new(&world)));
    let mut tracer =
        Tracer::new(backend, sink, &settings(&set), &ElfCache::default(), Arc::new(|| ()));
    let mut pause_ns = 0;
    for action in actions {
        let (ms, action) = action.split_once(' ').unwrap();
        let at = backend::START + ms.parse::<u64>().unwrap() * MS;
        while locked(&world).advance(pause_ns, at) {
            pause_ns = tick(&mut tracer);
        }
        match action.trim() {
            "attach" => tracer.adopt(Handle::open(process.pid()).unwrap(), None),
            "count" => {
                let gauges = Control::new(&mut tracer).gauges();
                locked(&world)
                    .log
                    .push(format!("{} threads, {} loops", gauges.threads, gauges.loops));
            }
            "end" => break,
            action => {
                if action == "main execs" {
                    fs::write(format!("/proc/{}/fd/0", process.pid()), "\n").unwrap();
                    process.line();
                }
                locked(&world).act(action);
            }
        }
        pause_ns = tick(&mut tracer);
    }
    tracer.finish(false).unwrap();
    let expected: Vec<_> = expected.iter().map(|line| line[1..].trim()).collect();
    let given = locked(&world).log.join("\n");
    assert!(given == expected.join("\n"), "the trace gave:\n{given}");
}

/// Readers take no time, not even for work that nothing waits for.
fn tick(tracer: &mut Tracer) -> u64 {
    let pause = tracer.tick().unwrap();
    let awaited_answers = tracer.processes.awaits_answers();
    tracer.wait_for_answers();
    while tracer.processes.iter().any(|it| it.target.reader.may_have_answers()) {
        std::thread::yield_now();
        tracer.take_answers();
    }
    if awaited_answers { tick(tracer) } else { (pause.as_nanos() as u64).max(1) }
}

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            play(include_str!(concat!("scenarios/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios! {
    attach_in_mid_stall
    exec
    exec_under_the_daemon
    exit_between_two_tries
    level_change
    lost_events
    quiet_process
    thread_churn
    thread_moves_at_attach
}
