//! The flight recorder.

use std::fs;
use std::path::{Path, PathBuf};

use loopscope_tests::*;

use super::watched;

fn recordings(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| !path.ends_with("notes.jsonl")).collect();
    files.sort();
    files
}

fn report(file: &Path) -> String {
    let ended = run(loopscope(&["report", file.to_str().unwrap()]));
    ended.assert_status(0);
    ended.stdout + &ended.stderr
}

#[test]
fn files_rotate_under_their_cap_and_each_is_whole() {
    let (cgroup, folder) = (Cgroup::new("rotation"), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("notes.jsonl"), "mine").unwrap();
    let _node = watched(&cgroup);
    let flags = [
        "--interval",
        "5ms",
        "--record-size",
        "100kB",
        "--record-dir",
        folder.path().to_str().unwrap(),
    ];
    let daemon = Daemon::start(&cgroup, &flags);
    wait_until("a file is begun", || !recordings(folder.path()).is_empty());
    let first = recordings(folder.path()).remove(0);
    wait_until("the first is removed", || !first.exists());
    daemon.stop();

    let files = recordings(folder.path());
    let size: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((50_000..=100_000).contains(&size), "{size} bytes");
    for file in files {
        let text = report(&file);
        assert!(text.contains("watched.js") && !text.contains("missing"), "{text}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("notes.jsonl")).unwrap(), "mine");
}

#[test]
fn the_hang_that_got_a_process_killed_outlives_it_and_the_daemon() {
    let (cgroup, folder) = (Cgroup::new("killed"), tempfile::tempdir().unwrap());
    let mut node = watched(&cgroup);
    let daemon = Daemon::start(&cgroup, &["--record-dir", folder.path().to_str().unwrap()]);
    daemon.wait_until_traced(node.pid);
    node.send("hang");
    wait_until("it hangs", || daemon.value("loopscope_stall_in_progress_seconds", &[]) > Some(0.3));
    node.process.signal(Signal::KILL);
    let file = recordings(folder.path()).remove(0);
    wait_until("its end is on disk", || {
        fs::read_to_string(&file).unwrap().contains("\"type\":\"summary\"")
    });
    drop(daemon);

    let text = report(&file);
    assert!(text.contains("hog (") && text.contains("SIGKILL"), "{text}");
    let records = Records::read(&file);
    let stall = records.of_type("stall").last().unwrap();
    assert!(
        stall["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == "hang"),
        "{stall}"
    );
}
