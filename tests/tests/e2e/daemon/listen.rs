//! Which addresses the daemon answers on, each time in a network namespace of the test's own.

use std::net::TcpStream;
use std::{fs, panic, thread};

use loopscope_tests::*;

use super::seccomp;

/// Runs `test` on a thread whose network, and that of its children, has loopback alone.
fn in_own_network(test: impl FnOnce() + Send + 'static) {
    let thread = thread::spawn(|| {
        // SAFETY: the call touches no memory, and changes only this thread's network namespace.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "no network namespace");
        // SIOCSIFFLAGS with IFF_UP.
        let up = "import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))";
        let mut python = program("python3");
        python.args(["-c", up]);
        run(python).assert_status(0);
        test();
    });
    thread.join().unwrap_or_else(|failure| panic::resume_unwind(failure));
}

fn set_ipv6(name: &str, value: &str) {
    fs::write(format!("/proc/sys/net/ipv6/{name}"), value).expect("the tests need IPv6");
}

/// Whether it answers over IPv4, and over IPv6.
fn answers(address: &str, has_ipv6_sockets: bool) -> [bool; 2] {
    let cgroup = Cgroup::new("listen");
    let mut command = loopscope(&["daemon", "--listen", address, "--cgroup"]);
    command.arg(&cgroup.path).env("OTEL_SDK_DISABLED", "true");
    if !has_ipv6_sockets {
        seccomp::fail(
            &mut command,
            libc::SYS_socket,
            Some((0, libc::AF_INET6)),
            libc::EAFNOSUPPORT,
        );
    }
    let mut daemon = Daemon { process: Running::spawn(command), address: String::new() };
    daemon.process.wait_for_diagnostic("listening on");
    ["127.0.0.1:9464", "[::1]:9464"].map(|address| {
        daemon.address = address.into();
        TcpStream::connect(address).is_ok() && daemon.get("/metrics").0 == 200
    })
}

#[test]
fn a_bare_colon_is_both_families_whatever_the_host_s_default() {
    in_own_network(|| {
        for only_v6 in ["0", "1"] {
            set_ipv6("bindv6only", only_v6);
            assert_eq!(answers(":9464", true), [true, true], "bindv6only is {only_v6}");
        }
        assert_eq!(answers("0.0.0.0:9464", true), [true, false]);
    });
}

#[test]
fn a_bare_colon_works_on_a_host_without_ipv6() {
    in_own_network(|| {
        assert_eq!(answers(":9464", false), [true, false]);
        set_ipv6("conf/all/disable_ipv6", "1");
        assert_eq!(answers(":9464", true), [true, false]);
    });
}
