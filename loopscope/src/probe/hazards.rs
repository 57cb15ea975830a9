//! Faults of some kernels that the probes could set off. None can be tried without harm, so they are
//! told by the kernel's version. `docs/install.md` describes each.

use std::ops::Range;
use std::{env, fs};

use crate::failure::Failure;

/// Lists the fixes that a kernel has, or with `no-` lacks, where its version does not tell.
pub const OVERRIDE: &str = "LOOPSCOPE_KERNEL_FIXES";

/// Major, minor and patch level, as upstream numbers them.
type Version = [u32; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Hazard {
    /// Reading user memory takes a lock, which the kernel code that a tick interrupted may hold.
    Usercopy,
    /// Under `PREEMPT_RT` a ring buffer's lock may sleep, which the scheduler's probes may not.
    Ringbuf,
    /// A software clock's timer may still be armed when its perf event is freed.
    Hrtimer,
}

impl Hazard {
    const ALL: [Self; 3] = [Self::Usercopy, Self::Ringbuf, Self::Hrtimer];

    fn versions(self) -> &'static [Range<Version>] {
        match self {
            Self::Usercopy => &[[5, 19, 0]..[6, 1, 36], [6, 2, 0]..[6, 3, 10]],
            Self::Ringbuf => &[[0, 0, 0]..[6, 1, 115], [6, 2, 0]..[6, 11, 6]],
            Self::Hrtimer => &[[6, 17, 8]..[6, 18, 0], [6, 18, 0]..[6, 18, 6]],
        }
    }

    /// What it costs, and the fix.
    pub fn sentence(self) -> String {
        let (effect, fixed) = match self {
            Self::Usercopy => (
                "No stacks are taken while a thread runs in the kernel, so a stall that is spent \
                 there may have no culprit: on this kernel that read can hang the host",
                "6.1.36, 6.3.10",
            ),
            Self::Ringbuf => (
                "The probes' ring buffers can hang this real-time kernel, so nothing is traced",
                "6.1.115, 6.11.6",
            ),
            Self::Hrtimer => (
                "This kernel can crash when any profiler's clock is closed (CVE-2026-23014), so \
                 spins are sampled without a clock of their own",
                "6.18.6",
            ),
        };
        format!("{effect}; boot Linux {fixed} or later, or if it is patched set {OVERRIDE}={self}.")
    }
}

/// Those of the running kernel.
pub fn present() -> Result<Vec<Hazard>, Failure> {
    let names = rustix::system::uname();
    let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
    let [release, build] = [names.release(), names.version()].map(|it| it.to_string_lossy());
    of_kernel(&release, &build, &signature, &env::var(OVERRIDE).unwrap_or_default())
}

fn of_kernel(
    release: &str,
    build: &str,
    signature: &str,
    fixes: &str,
) -> Result<Vec<Hazard>, Failure> {
    let version = upstream_version(release, build, signature);
    let applies = |hazard: &Hazard| {
        hazard.versions().iter().any(|range| version.is_some_and(|it| range.contains(&it)))
            && (*hazard != Hazard::Ringbuf || build.contains("PREEMPT_RT"))
    };
    let mut hazards: Vec<_> = Hazard::ALL.into_iter().filter(applies).collect();
    for word in fixes.split([',', ' ']).filter(|word| !word.is_empty()) {
        let name = word.strip_prefix("no-").unwrap_or(word);
        let named = Hazard::ALL.into_iter().find(|it| it.to_string() == name).ok_or_else(|| {
            Failure::Usage(format!(
                "{OVERRIDE} has {word:?}; list usercopy, ringbuf or hrtimer, with no- before a fix \
                 that the kernel lacks"
            ))
        })?;
        hazards.retain(|&it| it != named);
        hazards.extend((name != word).then_some(named));
    }
    Ok(hazards)
}

/// Debian and Ubuntu keep the patch level of their release at 0. Debian gives the true one in the
/// build's description, and Ubuntu at the end of its signature.
fn upstream_version(release: &str, build: &str, signature: &str) -> Option<Version> {
    let own = leading_version(release)?;
    let told = [build.split_once("Debian ").map(|it| it.1), signature.split_whitespace().last()];
    let mut told = told.into_iter().flatten().filter_map(leading_version);
    Some(told.find(|it| it[..2] == own[..2]).unwrap_or(own))
}

fn leading_version(text: &str) -> Option<Version> {
    let digits = text.split(|it: char| !it.is_ascii_digit() && it != '.').next()?;
    let mut numbers = digits.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::Hazard::*;
    use super::*;

    #[test]
    fn a_kernel_has_the_hazards_of_the_upstream_version_that_it_was_built_from() {
        let debian = |version| format!("#1 SMP PREEMPT_DYNAMIC Debian {version} (2023-05-08)");
        for (release, build, signature, expected) in [
            ("5.15.0-142-generic", "#152-Ubuntu SMP", "Ubuntu 5.15.0-142.152 5.15.180", None),
            ("5.18.19", "#1 SMP", "", None),
            ("5.19.0-46-generic", "#47 SMP", "Ubuntu 5.19.0-46.47-generic 5.19.17", Some(Usercopy)),
            ("6.0-rc1", "#1 SMP", "", Some(Usercopy)),
            ("6.1.25-37.47.amzn2023.x86_64", "#1 SMP", "", Some(Usercopy)),
            ("6.1.35", "#1 SMP", "", Some(Usercopy)),
            ("6.1.36", "#1 SMP", "", None),
            ("6.1.0-9-amd64", &debian("6.1.27-1"), "", Some(Usercopy)),
            ("6.1.0-10-amd64", &debian("6.1.37-1"), "", None),
            ("6.1.0-10-amd64", "#1 SMP", "", Some(Usercopy)),
            ("6.2.0-39-generic", "#40 SMP", "Ubuntu 6.2.0-39.40-generic 6.2.16\n", Some(Usercopy)),
            ("6.3.9", "#1 SMP", "", Some(Usercopy)),
            ("6.3.10", "#1 SMP", "", None),
            ("6.1.0-25-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.106-3", "", Some(Ringbuf)),
            ("6.1.0-27-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.115-1", "", None),
            ("6.18.5", "#1 SMP", "", Some(Hrtimer)),
            ("7.3.0", "#1 SMP PREEMPT_RT", "", None),
        ] {
            let found = of_kernel(release, build, signature, "").unwrap();
            assert_eq!(found, Vec::from_iter(expected), "{release} {build}");
        }
    }

    #[test]
    fn the_user_has_the_last_word_either_way() {
        let with = |release, fixes| of_kernel(release, "", "", fixes).map_err(|it| it.to_string());
        assert_eq!(with("6.2.0", "usercopy"), Ok(vec![]));
        assert_eq!(with("5.14.0", "ringbuf, no-usercopy"), Ok(vec![Usercopy]));
        assert!(with("6.2.0", "yes").unwrap_err().contains("list usercopy"));
    }
}
