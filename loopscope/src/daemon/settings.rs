//! The daemon's settings. Each flag is also a key of its file; a flag wins, and lists add up.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::listen;
use super::selection::{Facts, Selection};
use crate::config::{self, Entry, duration, share, size};
use crate::failure::Failure;
use crate::record::Level;
use crate::trace;

const KEYS: [&str; 16] = [
    "cgroup",
    "comm",
    "runtime",
    "all",
    "service",
    "listen",
    "record-dir",
    "record-size",
    "max-processes",
    "expire",
    "interval",
    "threshold",
    "level",
    "overhead",
    "source-maps",
    "no-source",
];
/// The probes have room for this many Node processes.
const MOST_PROCESSES: usize = 500;
const MOST_NAME_CHARS: usize = 100;

#[derive(Args, Clone, Debug, Default)]
pub struct Flags {
    #[command(flatten)]
    selection: Selection,

    /// Every process that has a loop
    #[arg(long)]
    all: bool,

    /// Read settings from this TOML file, and again on SIGHUP
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to serve /metrics and /healthz; :PORT is every IPv4 and IPv6 address [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS", value_parser = listen::parse)]
    listen: Option<String>,

    /// Keep Records in rotating files in this folder
    #[arg(long, value_name = "DIR")]
    record_dir: Option<PathBuf>,

    /// The most that those files may take together [default: 512MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    record_size: Option<u64>,

    /// Trace no more processes than this [default: 500]
    #[arg(long, value_name = "N", value_parser = processes)]
    max_processes: Option<usize>,

    /// Drop a service's series once it has had no process for this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    expire: Option<Duration>,

    /// How often each loop's figures are added up [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration::parse_interval)]
    interval: Option<Duration>,

    /// How long a loop must go without polling to count as stalled [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    threshold: Option<Duration>,

    /// auto is light with short bursts for phases, one process at a time [default: auto]
    #[arg(long, value_name = "auto|light|full", value_parser = level)]
    level: Option<Level>,

    /// The most that tracing may slow any program down by, as estimated [default: 1%]
    #[arg(long, value_name = "PERCENT", value_parser = share::parse_positive)]
    overhead: Option<f64>,

    /// Also look for source maps in this directory; may be repeated
    #[arg(long, value_name = "DIR")]
    source_maps: Vec<PathBuf>,

    /// Leave the source lines around each culprit out of the Records
    #[arg(long)]
    no_source: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub selection: Selection,
    /// Names for services. The first that matches counts.
    services: Vec<(String, Selection)>,
    pub max_processes: usize,
    pub expire: Duration,
    pub fixed: Fixed,
}

/// What a reload cannot change.
#[derive(Clone, Debug, PartialEq)]
pub struct Fixed {
    pub listen: String,
    pub record_dir: Option<PathBuf>,
    pub record_size: u64,
    interval: Duration,
    threshold: Duration,
    level: Level,
    overhead: f64,
    source_maps: Vec<PathBuf>,
    source: bool,
}

fn processes(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| {
        format!("{text:?} is not a number of processes; give a whole number, such as 200")
    })
}

fn level(text: &str) -> Result<Level, String> {
    let known = [Level::Auto, Level::Light, Level::Full]
        .into_iter()
        .find(|it| it.to_string() == text.trim());
    known.ok_or_else(|| format!("{text:?} is not a level; use auto, light or full"))
}

fn service(table: &Entry) -> Result<(String, Selection), Failure> {
    let (mut name, mut selection) = (None, Selection::default());
    for entry in table.table()? {
        match entry.key.as_str() {
            "name" => name = Some(entry.text()?.chars().take(MOST_NAME_CHARS).collect()),
            _ if selection.add(entry)? => {}
            key if KEYS.contains(&key) => {
                return Err(entry
                    .refuse("it stands inside [[service]]; move it above the first [[service]]"));
            }
            _ => return Err(entry.unknown(&["name", "cgroup", "comm", "runtime"])),
        }
    }
    if selection.is_empty() {
        return Err(table.refuse("it selects nothing; add cgroup, comm or runtime"));
    }
    Ok((name.ok_or_else(|| table.refuse("it has no name; add name = \"shop\""))?, selection))
}

impl Settings {
    pub fn read(flags: &Flags) -> Result<Self, Failure> {
        let entries = flags.config.as_deref().map(config::read).transpose()?;
        Self::of(flags.clone(), &entries.unwrap_or_default())
    }

    pub fn of(mut flags: Flags, entries: &[Entry]) -> Result<Self, Failure> {
        let mut services = Vec::new();
        for entry in entries {
            let time = || entry.parse(duration::parse);
            match entry.key.as_str() {
                _ if flags.selection.add(entry)? => {}
                "all" => flags.all |= entry.switch()?,
                "service" => services.extend(entry.each(service)?),
                "listen" => _ = flags.listen.get_or_insert(entry.parse(listen::parse)?),
                "record-dir" => _ = flags.record_dir.get_or_insert(entry.text()?.into()),
                "record-size" => _ = flags.record_size.get_or_insert(entry.parse(size::parse)?),
                "max-processes" => _ = flags.max_processes.get_or_insert(entry.parse(processes)?),
                "expire" => _ = flags.expire.get_or_insert(time()?),
                "interval" => {
                    _ = flags.interval.get_or_insert(entry.parse(duration::parse_interval)?)
                }
                "threshold" => _ = flags.threshold.get_or_insert(time()?),
                "level" => _ = flags.level.get_or_insert(entry.parse(level)?),
                "overhead" => _ = flags.overhead.get_or_insert(entry.parse(share::parse_positive)?),
                "source-maps" => {
                    flags.source_maps.extend(entry.each(|it| it.text().map(PathBuf::from))?)
                }
                "no-source" => flags.no_source |= entry.switch()?,
                _ => return Err(entry.unknown(&KEYS)),
            }
        }
        if flags.selection.is_empty() && !flags.all {
            return Err(Failure::Usage("nothing is selected; give --cgroup, --comm, --runtime or --all, or their keys in --config".into()));
        }
        Ok(Self {
            selection: flags.selection,
            services,
            max_processes: flags.max_processes.unwrap_or(MOST_PROCESSES),
            expire: flags.expire.unwrap_or(Duration::from_secs(300)),
            fixed: Fixed {
                listen: flags.listen.unwrap_or(listen::DEFAULT.into()),
                record_dir: flags.record_dir,
                record_size: flags.record_size.unwrap_or(512_000_000),
                interval: flags.interval.unwrap_or(Duration::from_secs(1)),
                threshold: flags.threshold.unwrap_or(Duration::from_millis(50)),
                level: flags.level.unwrap_or(Level::Auto),
                overhead: flags.overhead.unwrap_or(0.01),
                source_maps: flags.source_maps,
                source: !flags.no_source,
            },
        })
    }

    pub fn needs_runtime(&self) -> bool {
        self.selection.needs_runtime() || self.services.iter().any(|(_, it)| it.needs_runtime())
    }

    pub fn has_cgroups(&self) -> bool {
        self.selection.has_cgroups() || self.services.iter().any(|(_, it)| it.has_cgroups())
    }

    pub fn service_of(&self, facts: &Facts) -> Option<&str> {
        self.services.iter().find(|(_, it)| it.matches(facts)).map(|(name, _)| name.as_str())
    }
}

impl Fixed {
    pub fn tracing(&self) -> trace::Settings {
        trace::Settings {
            interval: self.interval,
            threshold: self.threshold,
            slow_callback: self.threshold,
            level: self.level,
            overhead: self.overhead,
            source_maps: self.source_maps.clone(),
            source: self.source,
            is_daemon: true,
            ..trace::Settings::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Settings, String> {
        config::parse(text, "daemon.toml")
            .and_then(|it| Settings::of(Flags::default(), &it))
            .map_err(|it| it.to_string())
    }

    #[test]
    fn it_listens_on_loopback_unless_told_otherwise() {
        for (line, address) in [
            ("", "127.0.0.1:9464"),
            ("listen = 9000", "127.0.0.1:9000"),
            ("listen = \":9000\"", ":9000"),
            ("listen = \"[::1]:1\"", "[::1]:1"),
        ] {
            assert_eq!(read(&format!("all = true\n{line}")).unwrap().fixed.listen, address);
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_its_fix() {
        assert_eq!(
            read("all = true\r\nrecord_size = 1.5 GB").unwrap().fixed.record_size,
            1_500_000_000
        );
        for (text, fix) in [
            ("listen = 1", "nothing is selected"),
            ("all = true\nrecord-size = 512", "line 2: record-size: \"512\" has no unit"),
            ("cgroups = \"/a\"", "line 1: cgroups: there is no such key; did you mean cgroup?"),
            ("runtime = [\n\"node\",\n\"ruby\"]", "line 3: runtime: \"ruby\" is not a runtime"),
            ("all = true\n[[service]]\ncomm = \"a\"", "line 2: service: it has no name"),
        ] {
            assert!(read(text).unwrap_err().contains(fix), "{:?}", read(text));
        }
    }
}
