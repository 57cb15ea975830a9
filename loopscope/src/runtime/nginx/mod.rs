//! nginx. A worker runs one loop on its main thread. The master has no epoll fd and sleeps in
//! `sigsuspend`, so it is never taken for a loop.

use super::{Facts, Library, MainLoop, Runtime};
use crate::process::{Memory, Modules};
use crate::record;

/// The `Server` header, in nginx and in the builds that rename it.
const VERSION_MARKS: [&str; 3] = ["Server: nginx/", "Server: openresty/", "nginx/"];

pub struct Nginx;

impl Runtime for Nginx {
    fn name(&self) -> record::Runtime {
        record::Runtime::Nginx
    }

    fn recognises(&self, modules: &Modules) -> bool {
        modules.find_symbol("ngx_cycle").is_some()
    }

    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        let version = modules.executable().and_then(|program| {
            VERSION_MARKS.into_iter().find_map(|mark| program.elf.version_after(mark))
        });
        let library = Some(Library { name: "nginx", version: version.clone() });
        Facts { version, library, main_loop: MainLoop::Yes, ..Facts::default() }
    }
}
