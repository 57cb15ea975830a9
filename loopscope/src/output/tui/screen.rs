//! Takes over the terminal, and restores it on every exit: a signal, or a panic on any thread.

use std::io::{self, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers, MouseEventKind};
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::output::live::stream::hung_up;
use crate::reader::is_reader_thread;

/// Buttons and the wheel. crossterm's own command would also ask for every motion.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
const KEY_TIMEOUT: Duration = Duration::from_millis(100);

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// One reader serves each screen in turn, so that none takes a key from the next.
static INPUTS: Mutex<Option<Receiver<Input>>> = Mutex::new(None);

pub enum Input {
    /// The wheel counts as the arrow keys.
    Key(KeyCode),
    Resize,
    /// Ctrl-C, a signal, or the terminal is gone.
    Leave,
}

pub struct Screen {
    /// Its `Drop` only shows the cursor, as `restore` does, and panics if the terminal is gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

impl Screen {
    pub fn is_possible() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
    }

    pub fn enter() -> io::Result<Self> {
        if !Self::is_possible() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        if let Ok(mut inputs) = INPUTS.lock()
            && inputs.is_none()
        {
            *inputs = Some(listen()?);
        }
        terminal::enable_raw_mode()?;
        IS_ACTIVE.store(true, SeqCst);
        let screen = Self { terminal };
        let clear = terminal::Clear(terminal::ClearType::All);
        execute!(io::stdout(), EnterAlternateScreen, clear, Print(MOUSE_ON))?;
        Ok(screen)
    }

    pub fn input(&self, timeout: Duration) -> Option<Input> {
        if Self::is_signalled() || Self::has_hung_up() || !IS_ACTIVE.load(SeqCst) {
            return Some(Input::Leave);
        }
        match INPUTS.lock().ok().and_then(|inputs| Some(inputs.as_ref()?.recv_timeout(timeout))) {
            Some(Ok(input)) => Some(input),
            Some(Err(RecvTimeoutError::Timeout)) => None,
            _ => Some(Input::Leave),
        }
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        // With the lock held, a frame cannot land on top of another thread's panic message.
        let _stdout = io::stdout().lock();
        if IS_ACTIVE.load(SeqCst) {
            self.terminal.draw(render)?;
        }
        Ok(())
    }

    pub fn is_signalled() -> bool {
        SIGNALLED.load(SeqCst)
    }

    pub fn has_hung_up() -> bool {
        hung_up(&io::stdout())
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

/// Starts listening for panics, signals and keys. Keys are read on a thread that nobody waits for,
/// because crossterm never returns from reading a terminal that has hung up.
fn listen() -> io::Result<Receiver<Input>> {
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // A panic in a process's reader is caught, and reported among that process's limits.
        if !is_reader_thread() {
            restore();
            report_panic(panic);
        }
    }));
    // The tracer handles some of these too, but not while the last screen stays up.
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, SIGNALLED.clone())?;
    }
    let (sender, inputs) = mpsc::sync_channel(64);
    let forward = move || -> Option<()> {
        loop {
            if !IS_ACTIVE.load(SeqCst) {
                std::thread::sleep(KEY_TIMEOUT / 10);
            } else if event::poll(KEY_TIMEOUT).ok()?
                && let Some(input) = input_of(event::read().ok()?)
            {
                sender.send(input).ok()?;
            }
        }
    };
    std::thread::Builder::new().name("keys".into()).spawn(forward)?;
    Ok(inputs)
}

fn input_of(event: Event) -> Option<Input> {
    match event {
        Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            (key.code == KeyCode::Char('c')).then_some(Input::Leave)
        }
        Event::Key(key) => Some(Input::Key(key.code)),
        Event::Mouse(mouse) => match mouse.kind {
            MouseEventKind::ScrollUp => Some(Input::Key(KeyCode::Up)),
            MouseEventKind::ScrollDown => Some(Input::Key(KeyCode::Down)),
            _ => None,
        },
        Event::Resize(..) => Some(Input::Resize),
        _ => None,
    }
}

fn restore() {
    if IS_ACTIVE.swap(false, SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout().lock(), Print(MOUSE_OFF), LeaveAlternateScreen, cursor::Show);
    }
}
