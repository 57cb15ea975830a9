//! An echo server on four tokio workers. A message that starts with `!` blocks its worker for
//! 200 ms, and the span is printed; one with `#` says so first, and blocks it for good. The
//! main thread is parked throughout.

use std::io::{self, ErrorKind};
use std::time::Duration;

use loopscope_tests::now;
use tokio::net::{TcpListener, TcpStream};

#[inline(never)]
fn planted(ms: u64) {
    let start = now();
    std::thread::sleep(Duration::from_millis(ms));
    println!(r#"{{"start_ns": {start}, "duration_ns": {}}}"#, now() - start);
}

async fn echo(stream: TcpStream) -> io::Result<()> {
    let mut message = [0; 64];
    loop {
        stream.readable().await?;
        let len = match stream.try_read(&mut message) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            read => read?,
        };
        if message[0] == b'!' {
            planted(200);
        } else if message[0] == b'#' {
            println!("{{}}");
            planted(100_000);
        }
        stream.writable().await?;
        stream.try_write(&message[..len])?;
    }
}

async fn serve() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!(r#"{{"pid": {}, "port": {}}}"#, std::process::id(), listener.local_addr()?.port());
    loop {
        tokio::spawn(echo(listener.accept().await?.0));
    }
}

fn main() -> io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    runtime.spawn(serve());
    runtime.block_on(async { tokio::time::sleep(Duration::from_secs(120)).await });
    Ok(())
}
