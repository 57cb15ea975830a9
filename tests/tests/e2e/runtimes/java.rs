//! The JVM: Netty, a plain NIO selector, and a thread for each connection.

use std::fs;

use tempfile::TempDir;

use super::*;

/// Debian's jars.
const NETTY: [&str; 4] = ["buffer", "common", "resolver", "transport"];
/// The workload times `planted` alone. A thread that asks for a method to be compiled can wait
/// milliseconds for the compilers' lock, and anywhere else in the callback that would go untimed.
const COMPILE_PLANTED_ONLY: [&str; 2] =
    ["-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Echo::planted"];

/// `Echo.java`, compiled.
pub struct Echo {
    class_path: String,
    _folder: TempDir,
}

impl Echo {
    pub fn compile() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let jars = NETTY.map(|part| format!(":/usr/share/java/netty-{part}.jar")).concat();
        let class_path = format!("{}{jars}", folder.path().display());
        let mut javac = program("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &class_path, "-d"]);
        javac.arg(folder.path()).arg(workload_path("Echo.java"));
        run(javac).assert_status(0);
        Self { class_path, _folder: folder }
    }

    /// Starts a server whose classes are loaded, as loading them is a real stall.
    pub(super) fn start(&self, style: &str, flags: &[&str]) -> (Workload, Clients) {
        let mut java = program("java");
        java.args(["-Xmx128m", "-XX:-UsePerfData"]).args(flags);
        // It picks 1 buffer in 128 by chance, and loads its classes only then.
        java.arg("-Dio.netty.leakDetection.level=disabled");
        java.args(["-cp", &self.class_path, "Echo", style]);
        let mut workload = Workload::start(java);
        let clients = Clients::to(&workload, 12);
        clients.round("hello");
        plant(&mut workload, &clients);
        (workload, clients)
    }
}

fn plant(workload: &mut Workload, clients: &Clients) -> Value {
    Clients(vec![clients.0[0].try_clone().unwrap()]).round("!");
    workload.answer()
}

#[test]
fn netty_and_nio_are_healthy_under_load_and_a_planted_stall_is_measured() {
    let echo = Echo::compile();
    for (style, thread) in [("netty", "nioEventLoopGro"), ("nio", "selector")] {
        again_if_paused(|| {
            let (workload, clients) = echo.start(style, &[]);
            let mut trace = attach(workload.pid, &[]);
            idle(&mut trace);
            clients.load("hello");
            idle(&mut trace);
            let records = trace.finish();
            assert_healthy(&records);
            assert_epoll_loops(&records, 1, style);
            assert_eq!(loops(&records)[0]["name"], thread);
            let process = records.last("process", workload.pid);
            assert_eq!(process["runtime"], "jvm");
            assert_eq!(process["runtime_version"], workload.greeting["java"]);
            assert!(process["limits"].to_string().contains("Compiler.perfmap"), "{process}");
            drop((clients, workload));

            let (mut workload, clients) = echo.start(style, &COMPILE_PLANTED_ONLY);
            let mut trace = attach(workload.pid, &[]);
            let span = plant(&mut workload, &clients);
            idle(&mut trace);
            let records = trace.finish();
            let stall = records.stall_matching(loops(&records)[0].id("tid"), &span);
            // Without a map the method has no name, and the JVM's own code is not to blame.
            assert_eq!((stall.text("cause"), &stall["culprit"]), ("cpu", &Value::Null));
            assert!(stall["stacks"].to_string().contains("libjvm.so"), "{stall}");
        });
    }
}

#[test]
fn a_perf_map_gives_a_stall_its_java_culprit() {
    let flags = ["-XX:+PreserveFramePointer", "-XX:TieredStopAtLevel=1", "-Xbatch"];
    let echo = Echo::compile();
    again_if_paused(|| {
        let (mut workload, clients) =
            echo.start("netty", &[&flags[..], &COMPILE_PLANTED_ONLY].concat());
        let mut jcmd = program("jcmd");
        jcmd.args([&workload.pid.to_string(), "Compiler.perfmap"]);
        run(jcmd).assert_status(0);
        let mut trace = attach(workload.pid, &[]);
        let span = plant(&mut workload, &clients);
        idle(&mut trace);
        let records = trace.finish();
        fs::remove_file(format!("/tmp/perf-{}.map", workload.pid)).unwrap();
        let stall = records.stall_matching(loops(&records)[0].id("tid"), &span);
        assert_eq!(stall.text("culprit.function"), "Echo.planted");
        assert_eq!(stall.text("culprit.language"), "java");
    });
}

#[test]
fn a_thread_for_each_connection_is_one_blocking_row_with_no_stalls() {
    let (mut workload, clients) = Echo::compile().start("blocking", &[]);
    let mut trace = attach(workload.pid, &[]);
    idle(&mut trace);
    clients.load("hello");
    plant(&mut workload, &clients);
    idle(&mut trace);
    let records = trace.finish();
    assert_healthy(&records);
    assert_eq!((loops(&records).first(), records.of_type("stall").next()), (None, None));
    let rows = records.of_type("loop").filter(|row| row.text("name").starts_with("http-exec"));
    let most = rows.max_by_key(|row| row.int("threads")).expect("a row for the threads");
    assert_eq!((most.text("model"), most.int("threads")), ("blocking", 12));
}
