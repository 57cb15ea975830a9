//! A process that only starts the one with the work.

use std::process::Command;

use loopscope_tests::*;

fn first_line(args: &[&str], pid: u32) -> String {
    let mut command = loopscope(args);
    command.arg(pid.to_string());
    let ended = run(command);
    ended.assert_status(0);
    ended.stdout.lines().next().unwrap().into()
}

#[test]
fn a_wrapper_whose_child_has_a_loop_is_not_called_healthy() {
    let node = default_node();
    let (mut shell, mut parent) = (Command::new("sh"), Command::new(&node.path));
    shell.args(["-c", r#""$@"; true"#, "sh"]);
    let spawn = "child_process.spawn(process.argv[1], process.argv.slice(2), { stdio: 'inherit' })";
    parent.args(["-e", spawn]);
    for launcher in [shell, parent] {
        let child = Workload::start(under(launcher, &node.command("service.js")));
        let (wrapper, named) = (child.process.pid(), format!("Child process {} (", child.pid));
        let attach = ["attach", "--quiet", "--duration", "300ms"];
        let verdict = first_line(&attach, wrapper);
        assert!(verdict.starts_with(&format!("loopscope summary: {named}")), "{verdict}");
        assert!(verdict.contains("add --children") && !verdict.contains("Healthy"), "{verdict}");
        assert!(first_line(&["inspect"], wrapper).starts_with(&named));

        // It is in the first Record of the process, and in none once the child is traced too.
        let mut trace = Trace::spawn(Trace::command(&[&wrapper.to_string()]));
        let process = trace.wait_for("the wrapper", |it| it.is("process"));
        assert!(process["limit_kinds"].to_string().contains("untraced_children"), "{process}");
        for also in ["--children", &child.pid.to_string()] {
            let verdict = first_line(&[&attach[..], &[also]].concat(), wrapper);
            assert!(!verdict.contains("Child process"), "{verdict}");
        }
    }
}
