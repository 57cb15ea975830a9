//! The TUI. `state` is what the Records say, `player` chooses the instant, `focus` is what the user
//! chose to look at, `render` draws them, and `session` joins them to a terminal. This file runs a
//! session beside a live trace.

mod focus;
#[cfg(any(fuzzing, test))]
#[path = "../../../../fuzz/targets/internal/tui.rs"]
pub mod fuzz;
mod picker;
mod player;
mod render;
mod replay;
mod save;
mod screen;
mod session;
mod state;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use super::live::queue::{Ending, Next, Queue, SizedRecord};
use super::{Stop, StopOnDrop};
use crate::failure::Failure;
pub use picker::Picker;
use player::Origin;
pub use replay::replay;
use screen::Screen;
use session::Feed;

/// How long the end of a trace waits for a terminal that takes no output.
const TERMINAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Tui {
    pub queue: Arc<Queue>,
    outcome: Receiver<io::Result<()>>,
}

impl Feed for &Queue {
    fn next(&mut self) -> Next {
        self.pop(Duration::ZERO)
    }
}

impl Tui {
    /// Takes over the terminal, or fails if it cannot show a TUI. Raises `stop` on leaving it.
    pub fn spawn(stop: Stop) -> io::Result<Self> {
        let screen = Screen::enter()?;
        let (queue, (report, outcome)) = (Arc::<Queue>::default(), mpsc::channel());
        let tui = Self { queue: queue.clone(), outcome };
        std::thread::Builder::new().name("tui".into()).spawn(move || {
            let stop = StopOnDrop(stop);
            let result = session::run(screen, &mut &*queue, Origin::Live);
            queue.abandon();
            drop(stop);
            let _ = report.send(result);
        })?;
        Ok(tui)
    }

    /// Returns once the terminal is restored.
    pub fn finish(self, last: &[SizedRecord], ending: Ending) -> Result<(), Failure> {
        self.queue.close(last, ending);
        let error = loop {
            let leaving = ending != Ending::TargetEnded || Screen::is_signalled();
            match self.outcome.recv_timeout(TERMINAL_TIMEOUT) {
                Ok(Err(error)) if !Screen::has_hung_up() => break error,
                Ok(_) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => break io::Error::other("its thread died"),
                Err(RecvTimeoutError::Timeout) if leaving => {
                    Screen::abandon();
                    return Ok(());
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        Err(Failure::Trace(format!("the TUI failed: {error}; pipe to cat for text, or use --json")))
    }
}
