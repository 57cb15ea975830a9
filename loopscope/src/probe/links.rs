//! Probes that are attached for a while.

pub(super) type Link = Box<dyn Send>;

/// Attached for as long as this lives. Closing a uprobe blocks for up to 100 ms, so that is done on
/// a thread of its own.
#[derive(Default)]
pub struct Links(pub(super) Vec<Link>);

impl Drop for Links {
    fn drop(&mut self) {
        let links = std::mem::take(&mut self.0);
        if !links.is_empty() {
            // Without a thread the links are dropped here, with the closure.
            let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || drop(links));
        }
    }
}
