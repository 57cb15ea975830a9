//! What a process is known by from one start to the next. Its environment is never read.

pub mod container;
pub mod describe;
pub(super) mod pm2;
pub(super) mod unit;

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use self::describe::describe;
use self::pm2::Managed;
use super::files::{Files, Root};
use super::procfs::{self, status::Status};
use crate::record::{Identity, Pid};

const MAX_CHARACTERS: usize = 100;
const MAX_PACKAGE_JSON: u64 = 256 << 10;

pub fn of(pid: Pid) -> Identity {
    named_by(pid, |managed| Names::read(pid, managed))
}

/// For a process whose files or memory do not answer.
pub fn by_procfs(pid: Pid) -> Identity {
    named_by(pid, |_| Names::default())
}

fn named_by(pid: Pid, read: impl FnOnce(Option<Managed>) -> Names) -> Identity {
    let cgroups = procfs::text(pid, "cgroup").unwrap_or_default();
    let unit = unit::unit_in(&cgroups);
    let of_unit = unit.as_deref().and_then(|unit| unit.strip_suffix(".service"));
    let of_unit = of_unit.map(|name| name.trim_end_matches('@').to_owned());

    let managed = Managed::at_or_above(pid);
    let names = match (&managed, &of_unit) {
        (None, Some(_)) => Names::default(),
        _ => read(managed),
    };
    let service = names.pm2_app.clone().or(of_unit).or(names.package).or(names.program);
    Identity {
        service: bounded(service.unwrap_or_else(|| executable(pid))),
        pm2_app: names.pm2_app.map(bounded),
        unit: unit.map(bounded),
        container_id: container::id_in(&cgroups).map(str::to_owned),
        pod_uid: container::pod_uid_in(&cgroups),
    }
}

/// Whether to ask again soon: a worker of a PM2 cluster writes its pid file only once it is up.
pub fn may_yet_change(pid: Pid, identity: &Identity) -> bool {
    identity.pm2_app.is_none() && Managed::at_or_above(pid).is_some()
}

/// What comes from the target's memory and files, where any read may hang.
#[derive(Default)]
struct Names {
    pm2_app: Option<String>,
    package: Option<String>,
    program: Option<String>,
}

impl Names {
    fn read(pid: Pid, managed: Option<Managed>) -> Self {
        let executable = executable(pid);
        let status = Status::read(pid).ok();
        // It stays in the folder of whichever app was started first.
        if status.as_ref().is_some_and(pm2::is_daemon) {
            return Self { program: Some("PM2".into()), ..Self::default() };
        }
        let own_pid = status.and_then(|it| it.inner_pid()).unwrap_or(pid.0);
        let program = Some(program_and_script(&describe(pid), &executable, own_pid));
        let pm2 = managed.and_then(|managed| Some((managed.home()?, managed)));
        let folder = is_node(&executable).then(|| working_directory(pid)).flatten();
        let read = |root: &Root| {
            let app = pm2.and_then(|(home, managed)| managed.app(&home, root));
            (app, folder.and_then(|folder| package_name(&folder, root)))
        };
        let names = Files::of(pid).ok().and_then(|mut files| files.as_user(read).ok());
        let (pm2_app, package) = names.unwrap_or_default();
        Self { pm2_app, package, program }
    }
}

fn executable(pid: Pid) -> String {
    let path = procfs::executable(pid);
    if path.is_empty() { "unknown" } else { describe::file_name(&path) }.into()
}

fn is_node(executable: &str) -> bool {
    let name = executable.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    matches!(name, "node" | "nodejs")
}

/// As the process itself would spell it.
fn working_directory(pid: Pid) -> Option<PathBuf> {
    let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).ok();
    Some(Path::new("/").join(link("cwd")?.strip_prefix(link("root")?).ok()?))
}

fn package_name(folder: &Path, root: &Root) -> Option<String> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
    }
    let text = root.read(&folder.join("package.json"), MAX_PACKAGE_JSON).ok()?;
    let package: Package = serde_json::from_slice(&text).ok()?;
    Some(package.name).filter(|name| !name.trim().is_empty())
}

/// Leaves out of a description what may differ at the next start: the script's folder, which may
/// be that of a release, and a title with a number in it.
pub(super) fn program_and_script(description: &str, executable: &str, own_pid: u32) -> String {
    let (program, detail) = description.split_once(' ').unwrap_or((description, ""));
    let is_numbered = program.contains(|c: char| c.is_ascii_digit());
    if is_numbered && !executable.starts_with(program) {
        return executable.to_owned();
    }
    let script = detail.rsplit('/').next().unwrap_or_default();
    // Low pids are a container's, which are the same at each start.
    let has_pid = own_pid >= 100
        && script.split(|c: char| !c.is_ascii_digit()).any(|it| it.parse() == Ok(own_pid));
    if script.is_empty() || has_pid || detail.starts_with('(') || program.ends_with(':') {
        return program.trim_end_matches(':').to_owned();
    }
    format!("{program} {script}")
}

fn bounded(text: String) -> String {
    text.chars().take(MAX_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::SystemTime;

    use proptest::prelude::*;

    use super::*;
    use crate::process::fixtures::Running;

    const WAIT: &str = "console.log(process.pid); process.stdin.resume()";

    #[test]
    fn a_program_s_name_holds_nothing_that_changes_at_a_restart() {
        for (description, executable, expected) in [
            ("node /srv/releases/20240101/server.js", "node", "node server.js"),
            ("python3 app.py", "python3.12", "python3 app.py"),
            ("api (node)", "node", "api"),
            ("worker-17 (node)", "node", "node"),
            ("node worker-4711", "node", "node"),
            ("nginx: worker", "nginx", "nginx"),
            ("redis-server", "redis-check-rdb", "redis-server"),
        ] {
            assert_eq!(program_and_script(description, executable, 4711), expected);
        }
    }

    #[test]
    fn node_s_package_is_named_only_by_a_sound_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("server.js"), WAIT).unwrap();
        let mut node = Running::start(Command::new("node").arg("server.js").current_dir(&folder));
        node.line();
        let (pid, file) = (node.pid(), folder.path().join("package.json"));
        let names = || std::thread::spawn(move || Names::read(pid, None)).join().unwrap();
        assert_eq!(names().program.as_deref(), Some("node server.js"));
        for (text, expected) in [
            (r#"{"version": "1", "name": "@shop/api"}"#, Some("@shop/api")),
            (r#"{"name": ""}"#, None),
            (r#"{"name": 7}"#, None),
            ("{", None),
        ] {
            fs::write(&file, text).unwrap();
            assert_eq!(names().package.as_deref(), expected);
        }
    }

    #[test]
    fn the_newest_pid_file_under_the_daemon_s_home_names_the_pm2_app() {
        let home = tempfile::tempdir().unwrap();
        let daemon = format!(
            "process.title = `PM2 v6.0.0: God Daemon (${{process.argv[1]}})`;
             require('child_process').spawn('node', ['-e', '{WAIT}'], {{ stdio: 'inherit' }})"
        );
        let mut daemon =
            Running::start(Command::new("node").args(["-e", &daemon]).arg(home.path()));
        let pid = Pid(daemon.line().parse().unwrap());
        assert!(may_yet_change(pid, &of(pid)));

        let pids = home.path().join("pids");
        fs::create_dir(&pids).unwrap();
        let long = "a-".repeat(60);
        for (name, pid) in [("stale-1", pid.0), (&format!("{long}b-0"), pid.0), ("other-2", 1)] {
            fs::write(pids.join(format!("{name}.pid")), pid.to_string()).unwrap();
        }
        let stale = fs::File::open(pids.join("stale-1.pid")).unwrap();
        stale.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let identity = of(pid);
        assert_eq!(identity.pm2_app.as_deref(), Some(&long[..100]));
        assert_eq!(identity.service, long[..100]);
        assert!(!may_yet_change(pid, &identity));
        assert_eq!(of(daemon.pid()).pm2_app, None);
        let names = std::thread::spawn(move || Names::read(daemon.pid(), None)).join().unwrap();
        assert_eq!((names.package, names.program.as_deref()), (None, Some("PM2")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_cgroup_gives_well_formed_names_or_none(
            cgroups in "0::(/(pod|run-|\\.\\.|é)?[a-f0-9_@:é-]{0,40}(\\.s(ervice|cope|lice))?){0,4}",
        ) {
            let unit = unit::unit_in(&cgroups);
            prop_assert!(unit.is_none_or(|it| it.ends_with(".service") && !it.contains('/')));
            prop_assert!(container::pod_uid_in(&cgroups).is_none_or(|it| it.is_ascii()));
        }
    }
}
