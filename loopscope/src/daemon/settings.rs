//! The daemon's settings. Each flag is also a key of its file; a flag wins, and lists add up.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::Deserialize;

use super::listen;
use super::selection::{Cgroup, Facts, Selection, runtime};
use crate::config::{self, Entry, duration, key_parser, keys, rate, share, size};
use crate::failure::Failure;
use crate::record::{Level, RequestDetail, Runtime};
use crate::trace;

/// The probes have room for this many Node processes.
const MOST_PROCESSES: usize = 500;
const MOST_NAME_CHARS: usize = 100;

#[derive(Args, Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Flags {
    /// Processes in this cgroup or below it, as in /proc/PID/cgroup or under /sys/fs/cgroup
    #[arg(long, value_name = "PATH", value_parser = Cgroup::parse)]
    #[serde(deserialize_with = "cgroup_key")]
    cgroup: Vec<Cgroup>,

    /// Processes with this name, or whose executable has it
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[serde(deserialize_with = "keys::texts")]
    comm: Vec<String>,

    /// Processes of this runtime: node, bun, deno, python, nginx, redis, jvm or native
    #[arg(long, value_name = "NAME", value_parser = runtime)]
    #[serde(deserialize_with = "runtime_key")]
    runtime: Vec<Runtime>,

    /// Every process that has a loop
    #[arg(long)]
    all: bool,

    #[arg(skip)]
    service: Vec<Service>,

    /// Read settings from this TOML file, and again on SIGHUP
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    /// Where to serve /metrics and /healthz; :PORT is every IPv4 and IPv6 address [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS", value_parser = listen::parse)]
    #[serde(deserialize_with = "listen_key")]
    listen: Option<String>,

    /// Keep Records in rotating files in this folder
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "keys::path")]
    record_dir: Option<PathBuf>,

    /// The most that those files may take together [default: 512MB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    #[serde(deserialize_with = "keys::size")]
    record_size: Option<u64>,

    /// Trace no more processes than this [default: 500]
    #[arg(long, value_name = "N", value_parser = processes)]
    #[serde(deserialize_with = "processes_key")]
    max_processes: Option<usize>,

    /// Drop a service's series once it has had no process for this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    #[serde(deserialize_with = "keys::time")]
    expire: Option<Duration>,

    /// How often each loop's figures are added up [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration::parse_interval)]
    #[serde(deserialize_with = "keys::interval")]
    interval: Option<Duration>,

    /// How long a loop must go without polling to count as stalled [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    #[serde(deserialize_with = "keys::time")]
    threshold: Option<Duration>,

    /// auto is light with short bursts for phases, one process at a time [default: auto]
    #[arg(long, value_name = "auto|light|full", value_parser = level)]
    #[serde(deserialize_with = "level_key")]
    level: Option<Level>,

    /// The most that tracing may slow any program down by, as estimated [default: 1%]
    #[arg(long, value_name = "PERCENT", value_parser = share::parse_positive)]
    #[serde(deserialize_with = "keys::positive_share")]
    overhead: Option<f64>,

    /// How often to sample a busy loop in a second, at most; less where --overhead needs that [default: 50]
    #[arg(long, value_name = "RATE|off", value_parser = rate::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::rate")]
    profile: Option<rate::Rate>,

    /// What to write of the request behind a stall [default: route]
    #[arg(long)]
    #[serde(deserialize_with = "requests_key")]
    requests: Option<RequestDetail>,

    /// Also look for source maps in this directory; may be repeated
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "keys::paths")]
    source_maps: Vec<PathBuf>,

    /// Leave the source lines around each culprit out of the Records
    #[arg(long)]
    no_source: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub selection: Selection,
    /// Names for services. The first that matches counts.
    services: Vec<Service>,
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
    pub tracing: trace::Settings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "ServiceTable")]
struct Service {
    name: String,
    selection: Selection,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ServiceTable {
    #[serde(deserialize_with = "keys::text")]
    name: Option<String>,
    #[serde(deserialize_with = "cgroup_key")]
    cgroup: Vec<Cgroup>,
    #[serde(deserialize_with = "keys::texts")]
    comm: Vec<String>,
    #[serde(deserialize_with = "runtime_key")]
    runtime: Vec<Runtime>,
}

key_parser!(cgroup_key: Vec<Cgroup> = Cgroup::parse);
key_parser!(runtime_key: Vec<Runtime> = runtime);
key_parser!(listen_key: Option<String> = listen::parse);
key_parser!(processes_key: Option<usize> = processes);
key_parser!(level_key: Option<Level> = level);
key_parser!(requests_key: Option<RequestDetail> = requests);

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

fn requests(text: &str) -> Result<RequestDetail, String> {
    let known = RequestDetail::from_str(text.trim(), false);
    known.map_err(|_| format!("{text:?} is not a choice; use route, path or off"))
}

impl TryFrom<ServiceTable> for Service {
    type Error = &'static str;

    fn try_from(table: ServiceTable) -> Result<Self, Self::Error> {
        let selection = Selection::new(table.cgroup, table.comm, table.runtime);
        if selection.is_empty() {
            return Err("it selects nothing; add cgroup, comm or runtime");
        }
        let name = table.name.ok_or("it has no name; add name = \"shop\"")?;
        Ok(Self { name: name.chars().take(MOST_NAME_CHARS).collect(), selection })
    }
}

impl Flags {
    fn fill_from(&mut self, file: Self) {
        self.cgroup.extend(file.cgroup);
        self.comm.extend(file.comm);
        self.runtime.extend(file.runtime);
        self.service.extend(file.service);
        self.source_maps.extend(file.source_maps);
        self.all |= file.all;
        self.no_source |= file.no_source;
        self.listen = self.listen.take().or(file.listen);
        self.record_dir = self.record_dir.take().or(file.record_dir);
        self.record_size = self.record_size.or(file.record_size);
        self.max_processes = self.max_processes.or(file.max_processes);
        self.expire = self.expire.or(file.expire);
        self.interval = self.interval.or(file.interval);
        self.threshold = self.threshold.or(file.threshold);
        self.level = self.level.or(file.level);
        self.overhead = self.overhead.or(file.overhead);
        self.profile = self.profile.or(file.profile);
        self.requests = self.requests.or(file.requests);
    }
}

impl Settings {
    pub fn read(flags: &Flags) -> Result<Self, Failure> {
        let entries = flags.config.as_deref().map(config::read).transpose()?;
        Self::of(flags.clone(), &entries.unwrap_or_default())
    }

    pub fn of(mut flags: Flags, entries: &[Entry]) -> Result<Self, Failure> {
        // One at a time, as a key may be there in two spellings.
        for entry in entries.chunks(1) {
            flags.fill_from(config::deserialize(entry)?);
        }
        let selection = Selection::new(flags.cgroup, flags.comm, flags.runtime);
        if selection.is_empty() && !flags.all {
            return Err(Failure::Usage("nothing is selected; give --cgroup, --comm, --runtime or --all, or their keys in --config".into()));
        }
        let threshold = flags.threshold.unwrap_or(Duration::from_millis(50));
        let tracing = trace::Settings {
            interval: flags.interval.unwrap_or(Duration::from_secs(1)),
            threshold,
            slow_callback: threshold,
            level: flags.level.unwrap_or(Level::Auto),
            overhead: flags.overhead.unwrap_or(0.01),
            profile_hz: flags.profile.map_or(Some(50), |rate| rate.0),
            requests: flags.requests.unwrap_or_default(),
            source_maps: flags.source_maps,
            source: !flags.no_source,
            policy: trace::Policy::HOST,
            ..trace::Settings::default()
        };
        Ok(Self {
            selection,
            services: flags.service,
            max_processes: flags.max_processes.unwrap_or(MOST_PROCESSES),
            expire: flags.expire.unwrap_or(Duration::from_secs(300)),
            fixed: Fixed {
                listen: flags.listen.unwrap_or(listen::DEFAULT.into()),
                record_dir: flags.record_dir,
                record_size: flags.record_size.unwrap_or(512_000_000),
                tracing,
            },
        })
    }

    pub fn needs_runtime(&self) -> bool {
        self.selection.needs_runtime()
            || self.services.iter().any(|it| it.selection.needs_runtime())
    }

    pub fn has_cgroups(&self) -> bool {
        self.selection.has_cgroups() || self.services.iter().any(|it| it.selection.has_cgroups())
    }

    pub fn service_of(&self, facts: &Facts) -> Option<&str> {
        self.services.iter().find(|it| it.selection.matches(facts)).map(|it| it.name.as_str())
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
    fn each_key_means_what_its_flag_does() {
        let settings = "cgroup='/a' comm='b\u{a0}c' runtime='jvm' listen=1 record-dir='/d\u{a0}e' \
                        record-size='2\u{a0}MB' max-processes=3 expire=4s interval=5s threshold=6s \
                        level='full' overhead=7% requests='path' source-maps='/f'";
        let flags = settings.split(' ').map(|it| format!("--{}", it.replace('\'', "")));
        let command = Flags::augment_args(clap::Command::new("").no_binary_name(true));
        let matches = command.get_matches_from(flags.chain(["--no-source".into()]));
        let flags = clap::FromArgMatches::from_arg_matches(&matches).unwrap();
        let file = read(&(settings.replace(' ', "\n") + "\nno-source = true")).unwrap();
        assert_eq!(format!("{file:?}"), format!("{:?}", Settings::of(flags, &[]).unwrap()));
    }

    #[test]
    fn of_a_key_in_two_spellings_the_first_counts_and_lists_add_up() {
        let text = "all = true\nrecord_dir = 'a'\nrecord-dir = 'b'\n\
                    source_maps = 'c'\nSource-Maps = ['d']";
        let fixed = read(text).unwrap().fixed;
        assert_eq!(fixed.record_dir, Some("a".into()));
        assert_eq!(fixed.tracing.source_maps, ["c", "d"].map(PathBuf::from));
    }

    #[test]
    fn in_a_service_the_last_name_counts_and_lists_add_up() {
        let services = |keys| read(&format!("all = true\n[[service]]\n{keys}")).unwrap().services;
        let twice = services("Name = 'a'\ncomm = 'b'\nname = 'c'\nComm = ['d', 'e']");
        let once = services("name = 'c'\ncomm = ['b', 'd', 'e']");
        assert_eq!(format!("{twice:?}"), format!("{once:?}"));
    }

    #[test]
    fn a_mistake_gets_its_line_and_its_fix() {
        let fixed = read("all = true\r\nrecord_size = 1.5 GB").unwrap().fixed;
        assert_eq!(fixed.record_size, 1_500_000_000);
        for (text, fix) in [
            ("listen = 1", "nothing is selected"),
            ("all = true\nrecord-size = 512", "line 2: record-size: \"512\" has no unit"),
            ("cgroups = \"/a\"", "line 1: cgroups: there is no such key; did you mean cgroup?"),
            ("runtime = [\n\"node\",\n\"ruby\"]", "line 3: runtime: \"ruby\" is not a runtime"),
            ("all = true\n[[service]]\ncomm = \"a\"", "line 2: service: it has no name"),
            ("[[service]]\nname = 'a'\nall = true", "line 3: all: it stands inside [[service]]"),
            ("config = 'other.toml'", "line 1: config: there is no such key"),
        ] {
            assert!(read(text).unwrap_err().contains(fix), "{:?}", read(text));
        }
    }
}
