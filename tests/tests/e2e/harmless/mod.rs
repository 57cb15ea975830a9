//! Nothing that happens to the tool reaches its target.

mod cycles;
mod mishaps;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use loopscope_tests::{Node, program};

/// Node 22 or later, which the machine's own may not be.
fn later_node() -> Node {
    Node { name: "later".into(), path: program("suite_node").get_program().into() }
}

/// One keep-alive connection to a server that answers with the path.
struct Client(BufReader<TcpStream>, u64);

impl Client {
    fn connect(port: u32) -> Self {
        let socket = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        Self(BufReader::new(socket), 0)
    }

    #[track_caller]
    fn request(&mut self) {
        self.1 += 1;
        let path = format!("/{}", self.1);
        self.0
            .get_mut()
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .unwrap();
        let mut lines = (&mut self.0).lines().map(Result::unwrap);
        assert_eq!(lines.next().as_deref(), Some("HTTP/1.1 200 OK"));
        assert_eq!(lines.skip_while(|line| !line.is_empty()).nth(1), Some(path));
    }
}
