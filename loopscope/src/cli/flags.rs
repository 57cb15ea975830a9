//! The flags and values that several subcommands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::config::{duration, rate, share};
use crate::output::{Options, View};
use crate::record::{Level, Pid, RequestDetail};
use crate::trace::Settings;

/// Where the Records go, and for how long.
#[derive(Args)]
pub struct Stream {
    /// Write Records to stdout, one JSON object a line
    #[arg(long)]
    json: bool,

    /// Also write Records to a file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Overwrite the recording if it exists
    #[arg(long, requires = "record")]
    force: bool,

    /// Stop tracing after this long, such as 10s or 2m
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct Tracing {
    #[command(flatten)]
    pub stream: Stream,

    /// Print only the summary, when the trace ends
    #[arg(long, short, conflicts_with = "json")]
    pub quiet: bool,

    /// How often to report on each loop
    #[arg(long, value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = duration::parse_interval, allow_hyphen_values = true)]
    interval: Duration,

    /// How long a loop must go without polling to count as stalled
    #[arg(long, value_name = "TIME", default_value = "50ms")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    threshold: Duration,

    /// Report each iteration, with its phases in order. Needs level full, and adds about 15 µs to each
    #[arg(long)]
    iterations: bool,

    /// Report file-system calls and waits for children on a loop's thread, however short. Needs level full
    #[arg(long)]
    sync_io: bool,

    /// Which probes to attach [default: auto for attach; full for run and with --iterations or --sync-io]
    #[arg(long)]
    level: Option<LevelFlag>,

    /// The most that tracing may slow any program down by, as estimated, at levels auto and light
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = share::parse_positive, allow_hyphen_values = true)]
    overhead: f64,

    #[command(flatten)]
    explaining: Explaining,

    /// Also look for source maps in this directory; may be repeated
    #[arg(long, value_name = "DIR", value_parser = directory)]
    source_maps: Vec<PathBuf>,

    /// Leave the source lines around each culprit out of the Records and the TUI
    #[arg(long)]
    no_source: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Explaining {
    /// How often to sample a busy loop in a second, at most; less where --overhead needs that
    #[arg(long, value_name = "RATE|off", default_value = "200", value_parser = rate::parse, allow_hyphen_values = true)]
    pub profile: rate::Rate,

    /// What to write of the request behind a stall
    #[arg(long, default_value = "route")]
    pub requests: RequestDetail,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LevelFlag {
    /// Every probe, and exact figures. Slows a busy server by up to about 20%, a spin by far
    /// more, and every system call on the host
    Full,
    /// No system call probes, except for a moment to confirm a spin. Mostly costs a few percent or less
    Light,
    /// Full while that fits --overhead, else light with short bursts of full
    Auto,
}

impl From<LevelFlag> for Level {
    fn from(flag: LevelFlag) -> Self {
        match flag {
            LevelFlag::Full => Self::Full,
            LevelFlag::Light => Self::Light,
            LevelFlag::Auto => Self::Auto,
        }
    }
}

impl Tracing {
    pub fn settings(&self, default_level: Level, children: bool) -> Settings {
        let level = match self.level {
            Some(flag) => flag.into(),
            None if self.iterations || self.sync_io => Level::Full,
            None => default_level,
        };
        Settings {
            interval: self.interval,
            threshold: self.threshold,
            slow_callback: self.threshold,
            duration: self.stream.duration,
            iterations: self.iterations,
            sync_io: self.sync_io,
            children,
            level,
            overhead: self.overhead,
            profile_hz: self.explaining.profile.0,
            requests: self.explaining.requests,
            source_maps: self.source_maps.clone(),
            source: !self.no_source,
            ..Settings::default()
        }
    }
}

impl Stream {
    pub fn outputs(&self, default_view: View, summary_to_stderr: bool) -> Options {
        let view = if self.json { View::Json } else { default_view };
        let (record, force) = (self.record.clone(), self.force);
        Options { view, record, force, summary_to_stderr, ..Options::default() }
    }
}

pub fn directory(text: &str) -> Result<PathBuf, String> {
    match std::fs::read_dir(text) {
        Ok(_) => Ok(text.into()),
        Err(error) => Err(format!("cannot read {text:?}: {error}; give a directory of .map files")),
    }
}

pub fn pid(text: &str) -> Result<Pid, String> {
    text.parse().map(Pid).map_err(|_| {
        format!("{text:?} is not a pid; `loopscope list` shows the processes that can be traced")
    })
}

pub fn port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| format!("{text:?} is not a port; give a number from 1 to 65535"))
}
