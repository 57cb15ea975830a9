//! loopscope shows what an event loop is doing, from outside the process.
//!
//! The product is the `loopscope` command. This library exists so that the fuzzers can link it, and
//! offers no API.

mod analysis;
mod check;
mod cli;
mod config;
mod cpu;
mod daemon;
mod doctor;
mod failure;
mod fd;
mod file_url;
#[cfg(any(fuzzing, test))]
#[path = "../../fuzz/targets/mod.rs"]
pub mod fuzz;
mod inspect;
mod output;
mod probe;
mod process;
mod reader;
mod record;
mod runtime;
mod stack;
mod text;
mod trace;

#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_only_built_in_name_services();
    cli::execute()
}

/// A static glibc would load the modules that the host's `nsswitch.conf` names. They are built for
/// the host's own glibc, and crash with another.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_only_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    let files = [c"passwd", c"group", c"initgroups", c"services"].map(|name| (name, c"files"));
    for (database, services) in files.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both are C strings, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// What a mutex guards, even if a thread has panicked while it held that.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Property tests draw the same cases on every run, and leave no files.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
