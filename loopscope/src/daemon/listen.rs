//! The address of `--listen`, and its socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use crate::failure::Failure;

pub const DEFAULT: &str = "127.0.0.1:9464";
/// As in the standard library.
const BACKLOG: i32 = 128;

/// A port alone is on loopback. `:9464` is on every address, as in Prometheus's own tools.
pub fn parse(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.rsplit_once(':') {
        None if text.parse::<u16>().is_ok() => Ok(format!("127.0.0.1:{text}")),
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err(format!("{text:?} is not an address; write a host and a port, such as {DEFAULT}")),
    }
}

pub fn bind(address: &str) -> Result<TcpListener, Failure> {
    let port = address.strip_prefix(':').and_then(|port| port.parse().ok());
    port.map_or_else(|| TcpListener::bind(address), on_every_address).map_err(|error| {
        Failure::Usage(format!(
            "cannot listen on {address}: {error}; give another --listen, such as 127.0.0.1:9465"
        ))
    })
}

fn on_every_address(port: u16) -> io::Result<TcpListener> {
    // A kernel may lack IPv6, or a sandbox refuse it. One that only has it switched off binds `::`.
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    };
    // The default is that of net.ipv6.bindv6only.
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
