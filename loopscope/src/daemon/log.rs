//! The daemon's messages. They go to stderr from a thread of their own, so that a journal that has
//! stopped reading holds up nothing.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use crate::output::words::clean;

const MOST_WAITING: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

enum Message {
    Line(String),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub struct Log(SyncSender<Message>);

impl Log {
    pub fn start() -> anyhow::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(MOST_WAITING);
        std::thread::Builder::new().name("log".into()).spawn(move || {
            for message in messages {
                match message {
                    Message::Line(line) => {
                        _ = io::stderr()
                            .write_all(format!("loopscope: {}\n", clean(&line)).as_bytes())
                    }
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// What does not fit is dropped; the metrics count all that is worth a warning.
    pub fn say(&self, line: String) {
        let _ = self.0.try_send(Message::Line(line));
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.0.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}
