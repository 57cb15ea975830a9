//! Names the code that a JVM generates, from the map that `jcmd <pid> Compiler.perfmap` writes.
//! Each line is a start, a size and a name. The map is a snapshot, so it is read again when it
//! has changed.

use std::time::{Duration, Instant};

use crate::process::files::{Files, Unread};
use crate::process::procfs::status::Status;
use crate::record::{Frame, Language, Limit, LimitKind, Pid};
use crate::stack::Stack;
use crate::stack::interpreter::{Interpreter, MachineFrame, Thread};
use crate::stack::native::{MAX_NAME, mark_cut};
use crate::stack::package::is_java_platform;

const MAX_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 256 << 10;
const READ_GAP: Duration = Duration::from_secs(5);
/// The libraries that Java code runs on.
const PLATFORM: [&str; 10] = [
    "libjvm.",
    "libjava.",
    "libnio.",
    "libnet.",
    "libzip.",
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "[vdso]",
];

pub struct Entry {
    pub start: u64,
    pub size: u64,
    /// Without its types, if it is a Java method.
    pub name: Box<str>,
    is_method: bool,
}

pub struct PerfMap {
    path: String,
    files: Files,
    checked_at: Instant,
    modified: Option<(i64, u64)>,
    /// Sorted by their start.
    entries: Result<Vec<Entry>, Unread>,
}

impl PerfMap {
    pub fn of(pid: Pid) -> Option<Self> {
        let inner_pid = Status::read(pid).ok()?.inner_pid().unwrap_or(pid.0);
        let mut map = Self {
            path: format!("/tmp/perf-{inner_pid}.map"),
            files: Files::of(pid).ok()?,
            checked_at: Instant::now(),
            modified: None,
            entries: Ok(Vec::new()),
        };
        map.refresh();
        Some(map)
    }

    fn refresh(&mut self) {
        let path = self.path.as_ref();
        let modified = self.files.as_user(|root| root.modified(path)).ok().flatten();
        if modified != self.modified || modified.is_none() || self.entries.is_err() {
            self.entries = self.files.read(path, MAX_BYTES).map(|bytes| parse(&bytes));
        }
        (self.modified, self.checked_at) = (modified, Instant::now());
    }

    fn frame(&self, machine: &MachineFrame, is_return_address: bool) -> Frame {
        let pc = machine.at.pc.wrapping_sub(is_return_address.into());
        let entries = self.entries.as_deref().unwrap_or_default();
        match containing(entries, pc).filter(|_| machine.name.is_none()) {
            Some(entry) => Frame {
                function: Some(entry.name.to_string()),
                address: (!entry.is_method).then_some(machine.at.pc),
                language: if entry.is_method { Language::Java } else { Language::Native },
                ..Frame::default()
            },
            None => machine.to_native(),
        }
    }
}

impl Interpreter for PerfMap {
    fn limit(&self) -> Option<Limit> {
        let path = &self.path;
        Some(match &self.entries {
            Ok(_) => LimitKind::PartialStacks.because(format!(
                "Java names are as of when {path} was written; interpreted and inlined methods have none, and callers need -XX:+PreserveFramePointer."
            )),
            Err(why) => LimitKind::NoScriptFrames.because(format!(
                "No Java names: {path} {why}; `jcmd <pid> Compiler.perfmap` writes it."
            )),
        })
    }

    fn interpret(&mut self, thread: &Thread, stack: &mut Stack) {
        if self.checked_at.elapsed() > READ_GAP {
            self.refresh();
        }
        let frames = thread.frames.iter().enumerate();
        stack.frames = frames.map(|(depth, frame)| self.frame(frame, depth > 0)).collect();
        // Generated code with no name may be any method of the user's.
        let first = stack.frames.iter().find(|frame| !is_platform(frame));
        stack.is_partial =
            first.is_some_and(|frame| frame.language == Language::Native && frame.module.is_none());
    }
}

fn is_platform(frame: &Frame) -> bool {
    match &frame.module {
        Some(module) => PLATFORM.iter().any(|prefix| module.starts_with(prefix)),
        None => frame.function.as_deref().is_some_and(is_java_platform),
    }
}

pub fn containing(entries: &[Entry], pc: u64) -> Option<&Entry> {
    let before = &entries[..entries.partition_point(|entry| entry.start <= pc)];
    before.last().filter(|entry| pc - entry.start < entry.size)
}

pub fn parse(bytes: &[u8]) -> Vec<Entry> {
    let lines = bytes.split(|&byte| byte == b'\n');
    let mut entries: Vec<_> = lines.filter_map(entry).take(MAX_ENTRIES).collect();
    // Stable, so that of two entries for one address the later one is found.
    entries.sort_by_key(|entry| entry.start);
    entries
}

fn entry(line: &[u8]) -> Option<Entry> {
    let mut fields = str::from_utf8(line).ok()?.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    let text = fields.next()?.trim();
    // A method reads `int a.b.C.run(long)`, and a stub `Interpreter` or `StubRoutines (1)`.
    let method = text.split_once('(').and_then(|(head, _)| head.rsplit(' ').next());
    let method = method.filter(|name| name.contains('.'));
    let mut name = method.unwrap_or(text).to_owned();
    if name.len() > MAX_NAME {
        mark_cut(&mut name, MAX_NAME);
    }
    Some(Entry { start, size, name: name.into(), is_method: method.is_some() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_latest_name_that_covers_it_and_bad_lines_are_skipped() {
        let entries = parse(
            b"0x2000 0x100 void a.Old.run()\n1000 10 StubRoutines (1)\nzz 1 bad\n\xff\n3000\n\
              0x2000 0x80 java.lang.String a.New.run(long, a.B)\nffffffffffffffff ffffffffffffffff end",
        );
        let found = |pc| containing(&entries, pc).map(|entry| (&*entry.name, entry.is_method));
        assert_eq!(found(0x100f), Some(("StubRoutines (1)", false)));
        assert_eq!(found(0x2000), Some(("a.New.run", true)));
        assert_eq!([0xfff, 0x1010, 0x2080, 0x3000].map(found), [None; 4]);
        assert_eq!(found(u64::MAX), Some(("end", false)));
    }
}
