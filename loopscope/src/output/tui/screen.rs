//! Borrows the terminal, and gives it back on every way out, a panic on any thread included.

use std::io::{self, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};

use crate::output::stream::hung_up;

static BORROWED: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Its `Drop` only shows the cursor, as `restore` does, and panics if the terminal is gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|it| it == "dumb") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        terminal::enable_raw_mode()?;
        BORROWED.store(true, SeqCst);
        let screen = Self { terminal };
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        execute!(io::stdout(), EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
        Ok(screen)
    }

    /// Keys and resizes. They are read on a thread that nobody waits for, because crossterm never
    /// returns from reading a terminal that has hung up.
    pub fn events(&self) -> io::Result<Receiver<Event>> {
        let (sender, events) = mpsc::sync_channel(64);
        let forward = move || {
            while BORROWED.load(SeqCst) {
                if event::poll(Duration::from_millis(500)).ok()? {
                    sender.send(event::read().ok()?).ok()?;
                }
            }
            Some(())
        };
        std::thread::Builder::new().name("keys".into()).spawn(forward)?;
        Ok(events)
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        // With the lock held, a frame cannot land on top of another thread's panic message.
        let _stdout = io::stdout().lock();
        if BORROWED.load(SeqCst) {
            self.terminal.draw(render)?;
        }
        Ok(())
    }

    /// The terminal hung up, or a panic took it back.
    pub fn is_gone() -> bool {
        hung_up(&io::stdout()) || !BORROWED.load(SeqCst)
    }

    /// Restores what can be restored without writing, for a terminal that takes no output.
    pub fn abandon() {
        let _ = terminal::disable_raw_mode();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if BORROWED.swap(false, SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout().lock(), LeaveAlternateScreen, cursor::Show);
    }
}
