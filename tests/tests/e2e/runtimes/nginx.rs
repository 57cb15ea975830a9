//! nginx: a master, and its workers across a reload.

use std::fs;

use tempfile::TempDir;

use super::*;

pub struct Nginx {
    master: Running,
    pub port: u16,
    folder: TempDir,
    _upstream: TcpListener,
}

impl Nginx {
    /// A request for `/stuck` blocks its worker, which opens a FIFO for its passwords. One for
    /// `/silent` goes to an upstream that never answers.
    pub fn start(workers: u32) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let (root, _upstream) =
            (folder.path().display(), TcpListener::bind("127.0.0.1:0").unwrap());
        let upstream = _upstream.local_addr().unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root};"))
            .concat();
        let config = format!(
            "daemon off; user root; worker_processes {workers}; pid {root}/pid; events {{}}
             http {{ access_log off; {temporary} server {{
                 listen 127.0.0.1:{port};
                 location / {{ return 200 ok; }}
                 location /silent {{ proxy_pass http://{upstream}; }}
                 location /stuck {{ auth_basic on; auth_basic_user_file {root}/fifo; }}
             }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = program("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let nginx = Self { master: Running::spawn(command), port, folder, _upstream };
        wait_until("the workers run", || nginx.workers().len() == workers as usize);
        Clients::connect(port, 1).round("GET / HTTP/1.0\r\n\r\n");
        nginx
    }

    pub fn workers(&self) -> Vec<u32> {
        let pid = self.master.pid();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn load(&self) {
        let mut wrk = program("wrk");
        wrk.args(["-t1", "-c16", "-d1s", &format!("http://127.0.0.1:{}/", self.port)]);
        run(wrk).assert_status(0);
    }
}

#[test]
fn workers_are_healthy_loops_across_a_reload_and_the_master_is_none() {
    again_if_paused(|| {
        let nginx = Nginx::start(2);
        let mut trace = attach(nginx.master.pid(), &["--children"]);
        idle(&mut trace);
        nginx.load();
        let old = nginx.workers();
        nginx.master.signal(Signal::HUP);
        for &pid in &old {
            trace.wait_for("an old worker's exit", |it| it.is("exit") && it["pid"] == pid);
        }
        nginx.load();
        let new = nginx.workers();
        let records = trace.finish();

        assert_healthy(&records);
        assert_epoll_loops(&records, 4, "nginx");
        assert_eq!(records.of_thread("loop", nginx.master.pid()).next(), None);
        let version = version_text("nginx", "-v");
        for pid in [old, new].concat() {
            let process = records.last("process", pid);
            assert_eq!(process["runtime"], "nginx");
            let version = version.split_whitespace().nth(2).unwrap();
            assert_eq!(version, format!("nginx/{}", process.text("runtime_version")));
            assert_eq!(records.summary(pid)["model"], "epoll");
        }
    });
}

#[test]
fn a_worker_that_is_stuck_at_attach_is_a_provisional_loop_in_a_stall() {
    let nginx = Nginx::start(1);
    let (fifo, worker) = (nginx.folder.path().join("fifo"), nginx.workers()[0]);
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RUSR).unwrap();
    let client = Clients::connect(nginx.port, 1);
    client.send("GET /stuck HTTP/1.0\r\nAuthorization: Basic YTpi\r\n\r\n");
    wait_until("the worker opens the FIFO", || {
        let call = fs::read_to_string(format!("/proc/{worker}/syscall")).unwrap();
        call.starts_with(&format!("{} ", libc::SYS_openat))
    });
    let mut trace = attach(nginx.master.pid(), &["--children"]);
    let stall = trace.wait_for("a stall", |it| it.is("stall") && it["stack"].is_array());
    assert_eq!((stall.id("pid"), stall.text("cause")), (worker, "io"));
    assert_eq!((&stall["ongoing"], &stall["startup"]), (&true.into(), &false.into()));
    assert!(functions(&stall).contains(&"ngx_http_core_run_phases"), "{stall}");
    assert_eq!(trace.wait_for_loop(worker)["provisional"], true);
    assert_epoll_loops(&trace.finish(), 1, "nginx");
}
