//! Probes that are attached for a while. Closing one blocks for up to 100 ms, so that is done on a
//! thread of its own.

use std::sync::mpsc::{Sender, channel};

use super::Probes;

pub(super) type Link = Box<dyn Send>;

/// Attached for as long as this lives.
pub struct Links {
    links: Vec<Link>,
    detacher: Sender<Link>,
}

impl Links {
    pub(super) fn add(&mut self, link: Link) {
        self.links.push(link);
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        for link in self.links.drain(..) {
            // If the thread is gone, the link comes back in the error and is dropped here.
            let _ = self.detacher.send(link);
        }
    }
}

pub(super) fn spawn_detacher() -> std::io::Result<Sender<Link>> {
    let (sender, links) = channel();
    std::thread::Builder::new().name("detach".into()).spawn(move || links.iter().for_each(drop))?;
    Ok(sender)
}

impl Probes {
    pub(super) fn hold(&self, links: Vec<Link>) -> Links {
        Links { links, detacher: self.detacher.clone() }
    }
}
