//! The budgets and options of a check. Each flag is also a key of `loopscope.toml`.

use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use crate::config::{self, Entry, duration, key_parser, keys, share};
use crate::failure::Failure;

const MOST_RUNS: u64 = 1000;
const THRESHOLD: Duration = Duration::from_millis(50);
/// Stretches this long get a Record and a culprit, so that small regressions are named too.
const KEPT_FROM: Duration = Duration::from_millis(10);

#[derive(Args, Clone, Debug, Default, Deserialize, PartialEq)]
#[command(next_help_heading = "Budgets")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Rules {
    /// The longest that any stall may be, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = duration::parse_interval, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::interval")]
    pub max_stall: Option<Duration>,

    /// How many stalls of --threshold or more a run may have
    #[arg(long, value_name = "N", value_parser = count, allow_hyphen_values = true)]
    #[serde(deserialize_with = "count_key")]
    pub max_stalls: Option<u64>,

    /// The highest median lag of any loop
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::time")]
    pub max_lag_p50: Option<Duration>,

    /// The highest 99th percentile of lag of any loop
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::time")]
    pub max_lag_p99: Option<Duration>,

    /// The highest utilization of any loop, such as 80%
    #[arg(long, value_name = "PERCENT", value_parser = share::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::share")]
    pub max_utilization: Option<f64>,

    /// The most of its time that any loop may waste, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::share")]
    pub max_waste: Option<f64>,

    /// The highest 99th percentile of the wait for libuv's thread pool
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    #[serde(deserialize_with = "keys::time")]
    pub max_pool_wait: Option<Duration>,

    /// Fail on any synchronous file I/O or wait for a child on a loop, however short
    #[arg(long)]
    pub no_sync_io: bool,

    /// The length from which --max-stalls counts a stall [default: 50ms]
    #[arg(long, value_name = "TIME", value_parser = duration::parse_interval, allow_hyphen_values = true)]
    #[arg(help_heading = "What is judged")]
    #[serde(deserialize_with = "keys::interval")]
    pub threshold: Option<Duration>,

    /// Skip this much of the start of each loop, or of the load
    #[arg(long, value_name = "TIME", value_parser = duration::parse_or_zero, allow_hyphen_values = true)]
    #[arg(help_heading = "What is judged")]
    #[serde(deserialize_with = "keys::time_or_zero")]
    pub warmup: Option<Duration>,

    /// Also judge time that is set apart by default
    #[arg(long, value_name = "KINDS", value_delimiter = ',', help_heading = "What is judged")]
    #[serde(deserialize_with = "include_key")]
    pub include: Vec<Included>,

    /// Do not judge processes whose name, as `list` shows it, holds this; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "What is judged")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[serde(deserialize_with = "keys::texts")]
    pub ignore: Vec<String>,

    /// End a run that takes longer, and show the stack that hung it
    #[arg(long, value_name = "TIME", value_parser = duration::parse, allow_hyphen_values = true)]
    #[arg(help_heading = "What is run")]
    #[serde(deserialize_with = "keys::time")]
    pub timeout: Option<Duration>,

    /// How many times to run it [default: 1, or 5 with --baseline or --save-baseline]
    #[arg(long, value_name = "N", value_parser = runs, allow_hyphen_values = true)]
    #[arg(help_heading = "What is run")]
    #[serde(deserialize_with = "runs_key")]
    pub runs: Option<u64>,

    #[arg(skip)]
    pub allow: Vec<Allowance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Included {
    /// Before a loop's first poll, and after its last
    Startup,
    /// Loading and transforming modules
    Loading,
    /// The package manager and the test runner
    Tooling,
    /// Time for which the thread was preempted, throttled or stopped
    Held,
}

key_parser!(count_key: Option<u64> = count);
key_parser!(runs_key: Option<u64> = runs);
key_parser!(include_key: Vec<Included> = included);

fn count(text: &str) -> Result<u64, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a count; give a whole number, such as 3"))
}

fn runs(text: &str) -> Result<u64, String> {
    let runs = count(text).ok().filter(|runs| (1..=MOST_RUNS).contains(runs));
    runs.ok_or_else(|| format!("{text:?} is not a number of runs; give 1 to {MOST_RUNS}"))
}

impl Rules {
    /// Fills in from a file what the flags left open. Lists add up.
    pub fn fill_from(&mut self, entries: &[Entry]) -> Result<(), Failure> {
        let is_section = |entry: &Entry| ["check", "budgets"].contains(&entry.key.as_str());
        for run in entries.chunk_by(|a, b| !is_section(a) && !is_section(b)) {
            match run {
                [section] if is_section(section) => self.fill_from(section.table()?)?,
                keys => self.add(config::deserialize(keys)?),
            }
        }
        Ok(())
    }

    fn add(&mut self, file: Self) {
        self.max_stall = self.max_stall.or(file.max_stall);
        self.max_stalls = self.max_stalls.or(file.max_stalls);
        self.max_lag_p50 = self.max_lag_p50.or(file.max_lag_p50);
        self.max_lag_p99 = self.max_lag_p99.or(file.max_lag_p99);
        self.max_utilization = self.max_utilization.or(file.max_utilization);
        self.max_waste = self.max_waste.or(file.max_waste);
        self.max_pool_wait = self.max_pool_wait.or(file.max_pool_wait);
        self.threshold = self.threshold.or(file.threshold);
        self.warmup = self.warmup.or(file.warmup);
        self.timeout = self.timeout.or(file.timeout);
        self.runs = self.runs.or(file.runs);
        self.no_sync_io |= file.no_sync_io;
        self.include.extend(file.include);
        self.ignore.extend(file.ignore);
        self.allow.extend(file.allow);
    }

    pub fn has_budget(&self) -> bool {
        let times = [self.max_stall, self.max_lag_p50, self.max_lag_p99, self.max_pool_wait];
        times.iter().any(Option::is_some)
            || self.max_stalls.is_some()
            || self.max_utilization.or(self.max_waste).is_some()
            || self.no_sync_io
    }

    pub fn includes(&self, kind: Included) -> bool {
        self.include.contains(&kind)
    }

    pub fn threshold(&self) -> Duration {
        self.threshold.unwrap_or(THRESHOLD)
    }

    /// The tracer's threshold.
    pub fn kept_from(&self) -> Duration {
        KEPT_FROM.min(self.threshold()).min(self.max_stall.unwrap_or(KEPT_FROM))
    }

    /// A stall with a callback this long has a culprit, and is not saturated.
    pub fn slow_callback(&self) -> Duration {
        self.threshold().min(self.max_stall.unwrap_or(Duration::MAX))
    }

    pub fn warmup_ns(&self) -> u64 {
        self.warmup.unwrap_or_default().as_nanos() as u64
    }
}

fn included(text: &str) -> Result<Included, String> {
    Included::from_str(text.trim(), true)
        .map_err(|_| format!("{text:?} is not known; use startup, loading, tooling or held"))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn rules(text: &str) -> Result<Rules, String> {
        let mut rules = Rules::default();
        let read = config::parse(text, "loopscope.toml").and_then(|it| rules.fill_from(&it));
        read.map(|()| rules).map_err(|failure| failure.to_string())
    }

    #[test]
    fn a_file_means_the_same_however_it_is_typed() {
        let clean = Rules {
            max_stall: Some(Duration::from_millis(100)),
            max_utilization: Some(0.8),
            ..Rules::default()
        };
        for text in [
            "max-stall = \"100ms\"\nmax-utilization = \"80%\"\n",
            "max_stall = '100 ms'\r\nmax_utilization = '80 %'\r\n",
            "max-stall\u{a0}= 100\u{a0}ms\nmax-utilization = \"80\u{202f}%\"",
            "max-stall=0.1s # why\n\n  max-utilization = 80%",
            "max-stall = \"100\u{a0}ms\"\n[budgets]\nmax-utilization = 80%\nmax-stall = 1s",
            "check.max-stall = '100ms'\nmax-stall = 1s\nmax-utilization = 80%",
            "[check]\nMax-Stall = 100 ms\nmax-utilization = \" 80.0% \"",
        ] {
            assert_eq!(rules(text), Ok(clean.clone()), "{text}");
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_its_fix() {
        for (text, line, fix) in [
            ("\nmax-stall = 100", 2, "write 100s or 100ms"),
            ("max-utilization = 0.8", 1, "percent sign"),
            ("# a\r\n\r\nmax-stal = \"1s\"", 3, "did you mean max-stall?"),
            ("colour = 1", 1, "use one of max-stall"),
            ("max-stall = 1,5s", 1, "such as 100ms"),
            ("max-stall = \"1s\"\nmax_stall = \"2s\"", 2, "set twice"),
            ("runs = 3\nmax-stall: 1s", 2, "key = \"value\""),
            ("no-sync-io = \"yes\"", 1, "true or false"),
            (
                "[[allow]]\nfile = \"a\"\nreason = \"b\"\n[[allow]]\nfile = \"a.js\"",
                4,
                "add reason",
            ),
            ("[[allow]]\nfile = \"a\"\nreason = \"b\"\nmax-stall = \"1s\"", 4, "move it above"),
        ] {
            let message = rules(text).unwrap_err();
            assert!(message.contains(&format!("line {line}:")), "{message}");
            assert!(message.contains(fix), "{message}");
        }
    }

    #[test]
    fn each_key_means_what_its_flag_does() {
        let settings = "max-stall=1s max-stalls=2 max-lag-p50=3s max-lag-p99=4s max-utilization=5% \
                        max-waste=6% max-pool-wait=7s threshold=8s warmup=0s include='held' \
                        ignore='a' timeout=9s runs=10";
        let flags = settings.split(' ').map(|it| format!("--{}", it.replace('\'', "")));
        let command = Rules::augment_args(clap::Command::new("").no_binary_name(true));
        let matches = command.get_matches_from(flags.chain(["--no-sync-io".into()]));
        let expected = clap::FromArgMatches::from_arg_matches(&matches).unwrap();
        assert_eq!(rules(&(settings.replace(' ', "\n") + "\nno-sync-io = true")), Ok(expected));
    }

    #[test]
    fn a_flag_wins_over_the_file_whose_mistakes_are_still_told() {
        let mut flags = Rules { max_stall: Some(Duration::from_secs(1)), ..Rules::default() };
        flags.fill_from(&config::parse("max-stall = \"5ms\"", "").unwrap()).unwrap();
        assert_eq!(flags.max_stall, Some(Duration::from_secs(1)));
        assert!(flags.fill_from(&config::parse("max-stall = 5", "").unwrap()).is_err());
    }
}
