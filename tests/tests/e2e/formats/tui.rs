//! The TUI in a real terminal: on a live stall, on a recording, and as a list to pick from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use loopscope_tests::*;

/// Runs `command` in `folder`, with standard input from a file if one is given.
fn in_folder(folder: &Path, input: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"cd "$1"; [ -z "$2" ] || exec <"$2"; shift 2; exec "$@""#, "sh"]);
    shell.arg(folder).arg(input);
    under(shell, command)
}

fn attach(service: &Workload, folder: &Path) -> Terminal {
    let command = loopscope(&["attach", &service.pid.to_string(), "--level", "full"]);
    let terminal = Terminal::open(80, 24, &in_folder(folder, "", &command));
    terminal.wait_for("poll wait");
    terminal
}

#[track_caller]
fn wait_for_top_line(terminal: &Terminal, words: &[&str]) {
    wait_until(&format!("the top line has {words:?}"), || {
        let screen = terminal.screen();
        words.iter().all(|word| screen.lines().next().unwrap_or_default().contains(word))
    });
}

fn open_the_worst_culprit(terminal: &Terminal) {
    terminal.press("3");
    terminal.wait_for("Stalls by culprit");
    terminal.press("Enter");
    terminal.wait_for("Esc back");
    let file = fs::read_to_string(workload_path("protocol.js")).unwrap();
    wait_until("a line of protocol.js is marked, with its number", || {
        let screen = terminal.screen();
        (1..)
            .zip(file.lines())
            .any(|(number, line)| screen.contains(&format!("> {number} │ {line}\n")))
    });
}

fn only_file_in(folder: &Path) -> PathBuf {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files.remove(0)
}

#[test]
fn a_stall_is_shown_opened_paused_on_saved_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let mut service = default_node().start("service.js");
    let terminal = attach(&service, folder.path());
    service.send("block timer 2500");
    wait_for_top_line(&terminal, &["Blocked", "and counting in", "(protocol.js:"]);
    terminal.press("Space");
    terminal.wait_for("PAUSED");
    service.answer();
    wait_for_top_line(&terminal, &["Blocked"]);
    terminal.press("Space");
    wait_for_top_line(&terminal, &["Stalled", "(protocol.js:"]);
    terminal.press("Home");
    wait_until("the screen is back before the stall", || {
        let screen = terminal.screen();
        screen.contains("PAUSED") && !screen.contains("protocol.js")
    });
    terminal.press("End");
    terminal.wait_for("LIVE");

    open_the_worst_culprit(&terminal);
    terminal.resize(30, 5);
    wait_until("the tabs and the keys are both on the small screen", || {
        let screen = terminal.screen();
        screen.contains("1 Loops") && screen.contains("q quit")
    });
    terminal.resize(140, 50);
    terminal.wait_for("Stack");
    terminal.press("?");
    terminal.wait_for("Save the history");
    terminal.resize(80, 12);
    terminal.wait_for("↓ 14 more");
    terminal.turn_wheel_down();
    terminal.wait_for("↑ 1 ↓ 13 more");
    terminal.press("w");
    terminal.wait_for("Saved");
    service.process.signal(Signal::KILL);
    wait_for_top_line(&terminal, &["was killed by SIGKILL"]);
    terminal.press("q");
    terminal.assert_clean_exit();

    let saved = only_file_in(folder.path());
    assert!(Records::read(&saved).all[0].is("header"));
    let saved = saved.to_str().unwrap();
    for (argument, input) in [(saved, ""), ("-", saved)] {
        let replay = in_folder(folder.path(), input, &loopscope(&["replay", argument]));
        let terminal = Terminal::open(80, 24, &replay);
        terminal.wait_for(" END ");
        open_the_worst_culprit(&terminal);
        for (key, shows) in [("Left", "PAUSED"), ("+", "2x"), ("Space", " END ")] {
            terminal.press(key);
            terminal.wait_for(shows);
        }
        terminal.press("C-c");
        terminal.assert_clean_exit();
    }
}

#[test]
fn a_stall_holds_the_lines_of_its_file_unless_they_are_declined() {
    let file = fs::read_to_string(workload_path("protocol.js")).unwrap();
    let mut service = default_node().start("service.js");
    let mut stall_with = |flags| {
        let trace = Trace::attach_with(&service, flags);
        let span = service.ask("block timer 400");
        trace.finish().stall_during(service.pid, &span).clone()
    };
    let stall = stall_with(&[]);
    let first = stall.int("culprit.line") - 3;
    assert_eq!(stall.int("source.first_line"), first);
    assert_eq!(
        stall["source"]["lines"],
        Value::from_iter(file.lines().skip(first as usize - 1).take(7))
    );

    let stall = stall_with(&["--no-source"]);
    assert!(stall.get("culprit").is_some() && stall.get("source").is_none(), "{stall}");
}

#[test]
fn attach_with_no_pid_offers_a_list_and_traces_what_is_picked() {
    let namespace = Namespace::create();
    let start = || Workload::start(namespace.enter(&default_node().command("service.js")));
    let (first, second) = (start(), start());
    let [first_pid, second_pid] = [&first, &second].map(|it| pids_of(it.pid)[1]);
    let terminal = Terminal::open(80, 24, &namespace.enter(&loopscope(&["attach"])));
    terminal.wait_for("2 found");
    terminal.wait_for(&format!("> {first_pid} "));
    terminal.press("Down");
    terminal.wait_for(&format!("> {second_pid} "));
    terminal.press("Enter");
    terminal.wait_for(&format!("main {second_pid} "));
    terminal.press("q");
    terminal.assert_clean_exit();
}

#[test]
fn replay_refuses_what_is_no_terminal_or_no_recording() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    fs::write(&path, "no recording\nat all\n").unwrap();
    let replay = || loopscope(&["replay", path.to_str().unwrap()]);
    let ended = run(replay());
    ended.assert_status(2);
    assert!(ended.stderr.contains("loopscope report"), "{}", ended.stderr);

    let terminal = Terminal::open(200, 24, &replay());
    for words in ["line 1", "modes restored", "exit status 2"] {
        terminal.wait_for(words);
    }
}
