//! Redis, held to its own `SLOWLOG`.

use tempfile::TempDir;

use super::*;

const ENDLESS_SCRIPT: &str = "EVAL \"while true do end\" 0\r\n";

pub struct Redis {
    server: Running,
    pub port: u16,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = program("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        command.args(["--enable-debug-command", "yes", "--busy-reply-threshold", "100"]);
        command.arg("--dir").arg(folder.path());
        let redis = Self { server: Running::spawn(command), port, _folder: folder };
        wait_for_port(port);
        assert_eq!(redis.ask("PING"), "PONG\n");
        redis
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    fn ask(&self, words: &str) -> String {
        let mut command = program("redis-cli");
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words.split(' '));
        run(command).stdout
    }

    fn start_script(&self) -> Clients {
        let client = Clients::connect(self.port, 1);
        client.send(ENDLESS_SCRIPT);
        wait_until("the script is past its limit", || self.ask("PING").starts_with("BUSY"));
        client
    }

    /// Its one stall is as long as the slowest command that it logged.
    #[track_caller]
    fn stall_in_slowlog<'a>(&self, records: &'a Records) -> &'a Value {
        let logged_us: i64 = self.ask("SLOWLOG GET 1").lines().nth(2).unwrap().parse().unwrap();
        let stalls = records.stalls(self.pid());
        assert_eq!(stalls.len(), 1);
        assert_near("the stall", stalls[0].int("duration_ns"), logged_us * 1000, 2 * MS);
        stalls[0]
    }
}

fn wait_for_end_of_stall(trace: &mut Trace) -> Value {
    trace.wait_for("the end of a stall", |it| it.is("stall") && it["ongoing"] == false)
}

#[test]
fn it_is_recognised_and_healthy_idle_and_under_load() {
    again_if_paused(|| {
        let redis = Redis::start();
        let mut trace = attach(redis.pid(), &[]);
        idle(&mut trace);
        let mut load = program("redis-benchmark");
        load.args(["-h", "127.0.0.1", "-p", &redis.port.to_string()]);
        load.args(["-q", "-n", "20000", "-t", "set,get"]);
        run(load).assert_status(0);
        let records = trace.finish();
        assert_healthy(&records);
        assert_epoll_loops(&records, 1, "ae");
        let process = records.last("process", redis.pid());
        assert_eq!(process["runtime"], "redis");
        let version = format!(" v={} ", process.text("runtime_version"));
        assert!(version_text("redis-server", "--version").contains(&version), "{version}");
    });
}

#[test]
fn a_slow_command_agrees_with_the_slowlog_and_is_the_culprit() {
    again_if_paused(|| {
        let redis = Redis::start();
        let mut trace = attach(redis.pid(), &[]);
        redis.ask("DEBUG SLEEP 0.2");
        wait_for_end_of_stall(&mut trace);
        let records = trace.finish();
        let stall = redis.stall_in_slowlog(&records);
        assert_eq!(
            (stall.text("cause"), stall.text("culprit.function")),
            ("sleep", "debugCommand")
        );
        assert!(functions(stall).contains(&"processCommand"), "{stall}");
    });
}

#[test]
fn a_script_past_its_busy_limit_is_one_whole_stall() {
    again_if_paused(|| {
        let redis = Redis::start();
        let mut trace = attach(redis.pid(), &[]);
        let _client = redis.start_script();
        idle(&mut trace);
        redis.ask("SCRIPT KILL");
        wait_for_end_of_stall(&mut trace);
        let records = trace.finish();
        let stall = redis.stall_in_slowlog(&records);
        assert!(functions(stall).contains(&"evalGenericCommand"), "{stall}");
        assert_eq!(records.of_type("waste").next(), None);
    });
}

#[test]
fn a_script_that_is_busy_at_attach_is_one_stall_until_it_is_killed() {
    again_if_paused(|| {
        let redis = Redis::start();
        let _client = redis.start_script();
        let mut trace = attach(redis.pid(), &[]);
        idle(&mut trace);
        let killed = now();
        redis.ask("SCRIPT KILL");
        let stall = wait_for_end_of_stall(&mut trace);
        idle(&mut trace);
        let records = trace.finish();
        assert_eq!(records.stalls(redis.pid()).len(), 1);
        assert!(stall["began_before_trace"] == true && stall.end() > killed, "{stall}");
        assert!(functions(&stall).contains(&"evalGenericCommand"), "{stall}");
        assert_epoll_loops(&records, 1, "ae");
    });
}

#[test]
fn a_command_that_is_slow_at_attach_is_a_stall_and_a_saving_child_is_no_loop() {
    let redis = Redis::start();
    for words in ["DEBUG POPULATE 100", "CONFIG SET rdb-key-save-delay 1000000", "BGSAVE"] {
        redis.ask(words);
    }
    assert!(redis.ask("INFO persistence").contains("rdb_bgsave_in_progress:1"));
    let client = Clients::connect(redis.port, 1);
    client.round("PING\r\n");
    client.send("DEBUG SLEEP 100\r\n");
    let mut trace = attach(redis.pid(), &["--children"]);
    let stall = trace.wait_for("a stall", |it| it.is("stall") && it["stack"].is_array());
    assert_eq!((stall.id("pid"), stall.text("culprit.function")), (redis.pid(), "debugCommand"));
    assert!(stall["began_before_trace"] == true && stall["startup"] == false, "{stall}");
    idle(&mut trace);
    assert_epoll_loops(&trace.finish(), 1, "ae");
}
