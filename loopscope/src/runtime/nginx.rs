//! nginx. A worker runs one loop on its main thread. The master has no epoll fd and sleeps in
//! `sigsuspend`, so it is never taken for a loop.

use super::{Library, MainLoop, Profile};
use crate::process::Modules;
use crate::record::Runtime;

/// The `Server` header, in nginx and in the builds that rename it.
const VERSION_MARKS: [&str; 3] = ["Server: nginx/", "Server: openresty/", "nginx/"];

pub fn profile(modules: &Modules) -> Profile {
    let version = modules.executable().and_then(|program| {
        VERSION_MARKS.into_iter().find_map(|mark| program.elf.version_after(mark))
    });
    Profile {
        library: Some(Library { name: "nginx", version: version.clone() }),
        main_loop: MainLoop::Yes,
        ..Profile::plain(Runtime::Nginx, version)
    }
}
