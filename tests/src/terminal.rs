//! A real terminal for the TUI: one pane of a tmux server of the test's own.

use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::{Running, program, run, under, wait_until};

/// Shows how the command ended and whether it left the terminal's modes as it found them.
const SHELL: &str = r#"trap : INT; modes=$(stty -g); "$@"; status=$?
[ "$modes" = "$(stty -g)" ] && echo "modes restored"; echo "exit status $status"; exec sleep 120"#;

pub struct Terminal {
    _server: Running,
    folder: TempDir,
}

fn client(folder: &TempDir) -> Command {
    let mut tmux = program("tmux");
    tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(folder.path().join("socket")).env_remove("TMUX");
    tmux
}

impl Terminal {
    pub fn open(columns: u16, rows: u16, command: &Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = client(&folder);
        server.arg("-D");
        let terminal = Self { _server: Running::spawn(server), folder };
        wait_until("tmux listens", || terminal.folder.path().join("socket").exists());

        let mut session = client(&terminal.folder);
        session.args(["new-session", "-d", "-x", &columns.to_string(), "-y", &rows.to_string()]);
        session.args(["sh", "-c", SHELL, "sh"]);
        run(under(session, command)).assert_status(0);
        terminal
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = client(&self.folder);
        tmux.args(args);
        run(tmux).stdout
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Waits until the screen shows the text, in any case.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.screen().to_lowercase().contains(&text.to_lowercase())
        });
    }

    /// Presses a key, by its tmux name: `q`, `Down`, `C-c`.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// Sends what a terminal does for one notch of the wheel, if the program asked for the mouse.
    pub fn turn_wheel_down(&self) {
        if self.takes_the_mouse() {
            self.tmux(&["send-keys", "-l", "\x1b[<65;5;5M"]);
        }
    }

    fn takes_the_mouse(&self) -> bool {
        self.tmux(&["display-message", "-p", "#{mouse_any_flag}"]).trim() == "1"
    }

    pub fn on_alternate_screen(&self) -> bool {
        self.tmux(&["display-message", "-p", "#{alternate_on}"]).trim() == "1"
    }

    /// Waits for the command to end with status 0, and checks that the terminal is usable again.
    #[track_caller]
    pub fn assert_clean_exit(&self) {
        self.wait_for("exit status ");
        let screen = self.screen();
        assert!(screen.contains("exit status 0"), "the command failed");
        assert!(screen.contains("modes restored"), "the terminal's modes were left changed");
        assert!(!self.on_alternate_screen(), "the alternate screen was left on");
        assert!(!self.takes_the_mouse(), "the mouse was left on");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen());
        }
    }
}
