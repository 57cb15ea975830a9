//! The CPython builds, and running a scenario against each of them.

use std::process::Command;
use std::sync::LazyLock;

use crate::programs::fetched;
use crate::{again_if_paused, compile, program, run};

const WEB: &str = "python-web";

/// Runs the scenario against the distribution's static build, its shared library, and each build
/// that was fetched. It is given a way to make the command.
pub fn for_each_python(mut scenario: impl FnMut(&dyn Fn() -> Command)) {
    let mut ask = program("python3");
    ask.args(["-c", "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))"]);
    let shared = compile("python_host.c", "gcc", &[&format!("-l:{}", run(ask).stdout.trim())]);
    let mut paths = vec![program("python3").get_program().to_owned(), shared.get_program().into()];
    let builds = fetched()["python"].as_object().into_iter().flatten();
    paths
        .extend(builds.filter(|(name, _)| *name != WEB).map(|(_, it)| it.as_str().unwrap().into()));
    for path in paths {
        eprintln!("=== Python build {}", path.display());
        again_if_paused(|| scenario(&|| Command::new(&path)));
    }
}

/// The Python that has FastAPI, uvicorn, uvloop and `opentelemetry-proto`.
pub fn web_python() -> Command {
    let path = fetched()["python"][WEB].as_str();
    Command::new(path.expect("no Python has FastAPI; run `cargo xtask fetch`"))
}

/// The folder of its packages. Those without compiled parts run on the other builds too.
pub fn web_packages() -> &'static str {
    static FOLDER: LazyLock<String> = LazyLock::new(|| {
        let mut ask = web_python();
        ask.args(["-c", "import site; print(site.getsitepackages()[0])"]);
        run(ask).stdout.trim().into()
    });
    &FOLDER
}
