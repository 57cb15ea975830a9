//! The request behind a stall, the callers that await it, and what each route costs.

mod accuracy;
mod explained;
mod privacy;
mod shares;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use loopscope_tests::*;
use tempfile::TempDir;

/// A key and a certificate for the servers.
static TLS: LazyLock<TempDir> = LazyLock::new(|| {
    let (folder, mut openssl) = (tempfile::tempdir().unwrap(), program("openssl"));
    openssl.args([
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]);
    openssl
        .args(["-subj", "/CN=test", "-keyout", "key.pem", "-out", "cert.pem"])
        .current_dir(&folder);
    run(openssl).assert_status(0);
    folder
});

/// `requests/servers.js`, with Node flags and its own arguments.
fn node_servers(node: &Path, flags: &[&str], arguments: &[&str]) -> Command {
    let modules =
        [program("framework_modules").get_program().as_ref(), npm_modules()].map(Path::to_owned);
    let mut command = Command::new(node);
    command.args(flags).arg(workload_path("requests/servers.js")).args(arguments);
    command.env("NODE_PATH", std::env::join_paths(modules).unwrap());
    command.env("EXPRESS_4", npm_modules()).env("TLS", TLS.path());
    command
}

fn python_servers(mut python: Command, arguments: &[&str]) -> Command {
    python.arg("-B").arg(workload_path("python/asgi.py")).args(arguments);
    python
}

/// Servers in one loop, and a client for them in another process.
struct Site {
    /// It ends first, as the servers' end would be an error to it.
    client: Workload,
    server: Workload,
    /// By name: the `route` that each has, and the shapes that it `lacks`.
    servers: Value,
    tid: u32,
}

impl Site {
    fn start(command: Command) -> Self {
        let mut server = Workload::start(command);
        let about = server.ask("about");
        let mut client = default_node().command("requests/client.js");
        client.arg(about["servers"].to_string());
        Self {
            client: Workload::start(client),
            server,
            servers: about["servers"].clone(),
            tid: about.id("tid"),
        }
    }

    /// Attaches, once each server has answered.
    fn attach(&mut self, flags: &[&str]) -> Trace {
        self.client.ask("load 0 0 await");
        let mut trace = Trace::attach_with(&self.server, flags);
        // Its symbols are indexed after the first interval.
        (0..3).for_each(|_| _ = trace.next_boundary(self.tid));
        trace
    }

    fn finish(&self, mut trace: Trace) -> Records {
        trace.next_boundary(self.tid);
        trace.finish()
    }
}
