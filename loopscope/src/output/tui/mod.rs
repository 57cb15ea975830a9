//! The live screen. `state` is what the Records say, `focus` is what the user chose to look at,
//! and `render` draws the two. This file is the thread that joins them to a terminal.

mod focus;
mod render;
mod screen;
mod state;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::Event;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Stop;
use super::queue::{Ending, Next, Parcel, Queue};
use crate::failure::Failure;
use focus::{Focus, Response};
use render::Theme;
use screen::Screen;
use state::State;

/// How often new Records are taken up. Keys are answered at once.
const TICK: Duration = Duration::from_millis(100);
/// How long the end of a trace waits for a terminal that takes no output.
const TERMINAL_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tui {
    pub queue: Arc<Queue>,
    signalled: Arc<AtomicBool>,
    outcome: Receiver<io::Result<()>>,
}

impl Tui {
    /// Takes over the terminal, or fails if it cannot show a TUI. Raises `stop` on leaving it.
    pub fn spawn(stop: Stop) -> io::Result<Self> {
        let screen = Screen::enter()?;
        let (queue, signalled) = (Arc::<Queue>::default(), Arc::<AtomicBool>::default());
        // The tracer handles these too, but is no longer listening while the last screen stays up.
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, signalled.clone())?;
        }
        let (report, outcome) = mpsc::channel();
        let tui = Self { queue: queue.clone(), signalled: signalled.clone(), outcome };
        std::thread::Builder::new().name("tui".into()).spawn(move || {
            let stop = stop.on_drop();
            let result = show(screen, &queue, &signalled);
            queue.abandon();
            drop(stop);
            let _ = report.send(result);
        })?;
        Ok(tui)
    }

    /// Returns once the terminal is restored.
    pub fn finish(self, last: &[Parcel], ending: Ending) -> Result<(), Failure> {
        self.queue.close(last, ending);
        let error = loop {
            let leaving = ending != Ending::TargetEnded || self.signalled.load(Relaxed);
            match self.outcome.recv_timeout(TERMINAL_PATIENCE) {
                Ok(Err(error)) if !Screen::is_gone() => break error,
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

fn show(mut screen: Screen, queue: &Queue, signalled: &AtomicBool) -> io::Result<()> {
    let events = screen.events()?;
    let (mut state, mut focus, theme) = (State::default(), Focus::default(), Theme::from_env());
    let mut changed = true;
    while !signalled.load(Relaxed) && !Screen::is_gone() {
        // A flood of Records must not keep the screen and the keys waiting.
        let began = Instant::now();
        while !state.ended && began.elapsed() < TICK {
            match queue.pop(Duration::ZERO) {
                Next::Record(record) => changed |= state.apply(&record),
                Next::Empty => break,
                Next::End(Ending::TargetEnded) => (state.ended, changed) = (true, true),
                Next::End(_) => return Ok(()),
            }
        }
        if std::mem::take(&mut changed) {
            screen.draw(|frame| render::draw(frame, &state, &focus, theme))?;
        }
        match events.recv_timeout(TICK.saturating_sub(began.elapsed())) {
            Ok(Event::Key(key)) => match focus.press(key, &state) {
                Response::Quit => break,
                Response::Redraw => changed = true,
                Response::None => {}
            },
            Ok(Event::Resize(..)) => changed = true,
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok(())
}
