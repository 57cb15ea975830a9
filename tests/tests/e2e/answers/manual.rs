//! The commands in the README and the manual, run as they are written.

use std::fs;
use std::path::Path;
use std::process::Command;

use loopscope_tests::*;

/// `cargo xtask test-install` runs these, and a test of xtask's own parses its commands.
const RUN_ELSEWHERE: [&str; 7] = [
    "cargo xtask ",
    "LOOPSCOPE_CYCLES=1000 cargo xtask ",
    "cargo install ",
    "sudo dpkg ",
    "sudo tar ",
    "sudo install ",
    "sudo systemctl ",
];

fn commands_in(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines = blocks.flat_map(str::lines);
    lines
        .filter(|line| !RUN_ELSEWHERE.iter().any(|it| line.starts_with(it)))
        .map(Into::into)
        .collect()
}

#[test]
fn each_command_in_the_docs_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        pages.filter(|it| it.extension() == Some("md".as_ref())).chain([root.join("README.md")]);
    let mut count = 0;
    for (page, commands) in pages.map(|page| (page.clone(), commands_in(&page))) {
        let folder = tempfile::tempdir().unwrap();
        // The namespaces keep `list`, the daemon and the fixed ports to what the script starts.
        let mut script = Command::new("unshare");
        script.args(["--net", "bash"]).arg(workload_path("manual/run.sh")).args(&commands);
        script.env("LOOPSCOPE", loopscope(&[]).get_program()).env("NODE", default_node().path);
        let mut script = Namespace::around(&script);
        let ended = script.current_dir(&folder).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success(), "{}:\n{said}", page.display());
        count += said.lines().filter(|line| line.starts_with("$ ")).count();
    }
    assert!(count > 20, "only {count} commands were found");
}
