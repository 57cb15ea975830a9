//! Copies, builds and starts an application, and compares what the tool says of its faults.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use loopscope_tests::*;
use tempfile::TempDir;

pub enum Place {
    /// The line of this file that ends in `planted`.
    Line(&'static str),
    At(&'static str, i64),
    Package(&'static str),
}

pub struct Fault {
    path: &'static str,
    body: Option<String>,
    route: &'static str,
    place: Place,
    cause: &'static str,
}

impl Fault {
    pub fn get(path: &'static str, route: &'static str, place: Place) -> Self {
        Self { path, body: None, route, place, cause: "cpu" }
    }

    pub fn posting(self, body: String) -> Self {
        Self { body: Some(body), ..self }
    }

    pub fn caused_by(self, cause: &'static str) -> Self {
        Self { cause, ..self }
    }

    fn method(&self) -> &'static str {
        if self.body.is_some() { "POST" } else { "GET" }
    }

    /// Gives whether the answer was 200 or 201.
    fn request(&self, port: u16) -> bool {
        let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) else { return false };
        let (method, path, body) = (self.method(), self.path, self.body.as_deref().unwrap_or(""));
        let headers = "Host: 127.0.0.1\r\nConnection: close\r\nContent-Type: application/json";
        let request = format!(
            "{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut answer = Vec::new();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.read_to_end(&mut answer))
            .unwrap();
        answer.starts_with(b"HTTP/1.1 20")
    }
}

pub struct App(TempDir);

fn copy(from: &Path, to: &Path) {
    let mut copy = Command::new("cp");
    copy.arg("-rT").arg(from).arg(to);
    run(copy).assert_status(0);
}

impl App {
    pub fn copy_alone(name: &str) -> Self {
        let app = Self(tempfile::tempdir().unwrap());
        copy(&workload_path("apps").join(name), app.0.path());
        app
    }

    /// With the `node_modules` that was fetched under this name.
    pub fn copy(name: &str, modules: &str) -> Self {
        let app = Self::copy_alone(name);
        copy(program(modules).get_program().as_ref(), &app.path("node_modules"));
        app
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// The Node that was fetched under this name.
    pub fn node(&self, name: &str, args: &[&str]) -> Command {
        let mut node = program(name);
        node.args(args).current_dir(&self.0).env("NEXT_TELEMETRY_DISABLED", "1");
        node
    }

    pub fn build(&self, node: &str, args: &[&str]) {
        run(self.node(node, args)).assert_status(0);
    }

    /// The number of the line that ends in `planted`.
    pub fn planted_line(&self, file: &str) -> i64 {
        let text = fs::read_to_string(self.path(file)).unwrap();
        text.lines().position(|line| line.ends_with(" planted")).unwrap() as i64 + 1
    }

    /// Traces each fault by itself, and gives its longest stall.
    pub fn serve(&self, mut server: Command, snapshot: &str, faults: &[Fault]) -> Vec<Value> {
        // While the disk is writing the copies, one read of Node's symbols can wait for 300 ms.
        rustix::fs::syncfs(fs::File::open(&self.0).unwrap()).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        server.current_dir(&self.0).envs(["PORT", "UVICORN_PORT"].map(|it| (it, port.to_string())));
        let _server = Running::spawn(server);
        faults.iter().for_each(|it| wait_until("the application answers", || it.request(port)));
        let mut stalls = Vec::new();
        again_if_paused(|| {
            let tops: Vec<_>;
            (stalls, tops) = faults.iter().map(|fault| self.trace(fault, port)).unzip();
            assert_snapshot(snapshot, &tops.join("\n"));
        });
        stalls
    }

    fn trace(&self, fault: &Fault, port: u16) -> (Value, String) {
        let recording = self.path("trace.jsonl");
        let (port_text, file) = (port.to_string(), recording.to_str().unwrap());
        let flags = ["--level", "auto", "--port", &port_text, "--record", file, "--force"];
        let mut trace = Trace::spawn(Trace::command(&flags));
        let pid = trace.wait_for("a process", |it| it.is("process")).id("pid");
        // Its symbols are indexed after the first interval.
        (0..3).for_each(|_| _ = trace.next_boundary(pid));
        assert!(fault.request(port));
        trace.next_boundary(pid);
        let records = trace.finish();
        let stall = records.stalls(pid).into_iter().max_by_key(|it| it.int("duration_ns"));
        let stall = stall.unwrap_or_else(|| panic!("{} makes no stall", fault.path)).clone();
        drop(records);
        self.assert_explains(fault, &stall);
        (stall, top_of(&run(loopscope(&["report", file])).stdout, self.0.path()))
    }

    fn assert_explains(&self, fault: &Fault, stall: &Value) {
        let (culprit, request) = (&stall["culprit"], &stall["request"]);
        let said = format!("{}: {culprit} {request} {}", fault.path, stall["causes_ns"]);
        assert_eq!(
            [&request["method"], &request["route"]],
            [fault.method(), fault.route],
            "{said}"
        );
        assert_eq!(stall["cause"], fault.cause, "{said}");
        let (file, line) = match fault.place {
            Place::Package(name) => return assert_eq!(culprit["package"], name, "{said}"),
            Place::Line(file) => (file, self.planted_line(file)),
            Place::At(file, line) => (file, line),
        };
        assert!(culprit.text("file").ends_with(file) && culprit["line"] == line, "{said}");
        assert!(culprit["package"].is_null(), "{said}");
    }
}

/// The verdict, the first culprit and any hint at source maps, without what differs from run to run:
/// times, counts, folders, columns, and the line that a package was at.
fn top_of(summary: &str, folder: &Path) -> String {
    let section = |title| summary.split("\n\n").find_map(|it| it.strip_prefix(title));
    let mut lines = section("Culprits\n").unwrap_or_else(|| panic!("{summary}")).lines();
    let first = lines.next().unwrap();
    let is_package = first.contains(", package ");
    let under = lines
        .take_while(|it| it.starts_with("    "))
        .filter(|it| !(is_package && it.contains(" |")));
    let top = [summary.lines().next().unwrap(), first]
        .into_iter()
        .chain(under)
        .chain(section("Source maps\n"));
    let mut text = top
        .map(|line| format!("{line}\n"))
        .collect::<String>()
        .replace(folder.to_str().unwrap(), "/srv");
    for (varying, fixed) in [
        (r"Stalled (once|\d+ times) in [\d.]+ m?s: (longest )?[\d.]+ m?s( ±\S+ \S+)?", "Stalled …"),
        (
            r" for [\d.]+ m?s of its own, the rest waiting for a CPU| \(main \d+\)|\. \d+% busy: .*",
            "",
        ),
        (r" Other work on the same CPU made it longer\.", ""),
        (r": \d+ stalls?.* during", ": … during"),
        (r"\([^(]*/site-packages/", "(…/"),
        // Several of validator's checks take about the same time.
        (r"\bis(Email|ByteLength|FQDN)", "is…"),
        (r"(:\d+)+, package", ", package"),
        (r"(:\d+):\d+\)", "$1)"),
    ] {
        text = regex_lite::Regex::new(varying).unwrap().replace_all(&text, fixed).into();
    }
    text
}

fn assert_snapshot(name: &str, text: &str) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/e2e/apps/snapshots/{name}.txt"));
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, text).unwrap();
    }
    assert!(text == fs::read_to_string(&path).unwrap(), "{} differs from:\n{text}", path.display());
}
