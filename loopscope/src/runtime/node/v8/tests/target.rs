//! A Node child process whose stacks a test captures with ptrace, as the probes would.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::sleep;
use std::time::Duration;

use loopscope_common::cpu::Registers;
use loopscope_common::wire::{SAVED_FRAMES, STACK_PAGES, Sample, SavedFrame};
use tempfile::TempDir;

use crate::process::fixtures::{Running, while_stopped};
use crate::process::{Elf, ElfCache, LiveMemory, Memory, Modules};
use crate::record::Pid;
use crate::runtime::{self, ThreadAt};
use crate::stack::Stack;
use crate::stack::capture::Capture;
use crate::stack::reader::StackReader;

/// It shares the script's first line. `ready` prints a line; `pause` then waits for a byte.
const PRELUDE: &str = "globalThis.fs = require('fs'); globalThis.ready = () => fs.writeSync(1, '\\n'); \
    globalThis.pause = () => ready() + fs.readSync(0, Buffer.alloc(1)); ";

pub struct Target {
    process: Running,
    _directory: TempDir,
    first_line: Option<String>,
    pub thread: u32,
    pub modules: Modules,
    pub memory: LiveMemory,
    pub reader: StackReader,
}

impl Target {
    /// Runs the script as `main.js`, until its first line of output.
    pub fn start(node: &Path, flags: &[&str], script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let main = directory.path().join("main.js");
        let prelude = if script.starts_with("//") { "" } else { PRELUDE };
        fs::write(&main, format!("{prelude}{script}")).unwrap();
        let mut process = Running::start(Command::new(node).args(flags).arg(main));
        let first_line = Some(process.line());
        let modules = modules_of(process.pid());
        let memory = LiveMemory::open(process.pid()).unwrap();
        let (reader, thread) =
            (StackReader::new(runtime::of(&modules).interpreter(&modules)), process.pid().0);
        Self { process, _directory: directory, first_line, thread, modules, memory, reader }
    }

    pub fn line(&mut self) -> String {
        self.first_line.take().unwrap_or_else(|| self.process.line())
    }

    pub fn asleep(&self) -> Capture {
        asleep(self.thread, &self.memory)
    }

    /// Of the main thread, which must be asleep.
    pub fn uv_loop(&self) -> u64 {
        let at = ThreadAt { is_main: true, sp: self.asleep().saved.sp, is_waiting: false };
        let position = runtime::of(&self.modules).position(&self.modules, &self.memory, &at);
        position.uv_loop.unwrap().address
    }

    pub fn wake(&self) {
        let input = format!("/proc/{}/fd/0", self.thread);
        fs::File::options().write(true).open(input).unwrap().write_all(b"x").unwrap();
    }

    /// The clock's probe samples only a thread that has a CPU, and ptrace stops any. In `futex`
    /// the thread waits for one of V8's helper threads, or has lost its CPU to one that it woke.
    /// On a busy machine that takes most of the time, nearly all of it inside the collector.
    pub fn running(&self) -> Capture {
        loop {
            sleep(Duration::from_millis(1));
            let capture = capture(self.thread, &self.memory, self.reader.v8_shared());
            if capture.saved.call() != libc::SYS_futex {
                return capture;
            }
        }
    }

    pub fn read(&mut self, capture: &Capture) -> Stack {
        self.reader.read(&self.modules, capture, &self.memory)
    }

    pub fn samples(&mut self, count: usize) -> Vec<Stack> {
        let captures: Vec<_> = (0..count).map(|_| self.running()).collect();
        captures.iter().map(|capture| self.read(capture)).collect()
    }

    pub fn next_pause(&mut self) -> Stack {
        self.line();
        let stack = self.read(&self.asleep());
        self.wake();
        stack
    }
}

/// Binaries are kept open, so that all tests together index each build's symbols once.
fn modules_of(pid: Pid) -> Modules {
    static OPEN: LazyLock<Mutex<(ElfCache, Vec<Arc<Elf>>)>> = LazyLock::new(Mutex::default);
    let (cache, kept) = &mut *OPEN.lock().unwrap();
    let modules = Modules::read(pid, cache).unwrap();
    kept.extend(modules.iter().map(|module| module.elf.clone()));
    modules
}

/// Waits until the thread reads its input.
pub fn asleep(thread: u32, memory: &LiveMemory) -> Capture {
    while !fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap().starts_with("0 0x0 ") {
        sleep(Duration::from_micros(200));
    }
    capture(thread, memory, 0)
}

/// With a `v8_shared`, it saves what the clock's probe does.
pub fn capture(thread: u32, memory: &LiveMemory, v8_shared: u32) -> Capture {
    while_stopped(thread, |registers| match v8_shared {
        0 => Capture::from_memory(registers, memory).unwrap(),
        _ => Capture::from_sample(&sample(registers, memory, v8_shared.into())),
    })
}

fn sample(registers: Registers, memory: &LiveMemory, v8_shared: u64) -> Sample {
    let mut sample: Sample = bytemuck::Zeroable::zeroed();
    sample.head.registers = registers;
    sample.head.stack_base = registers.sp & !(sample.stack[0].len() as u64 - 1);
    for page in 0..STACK_PAGES {
        let size = sample.stack[page].len() as u64;
        let address = (registers.sp / size + page as u64) * size;
        if memory.read(address, &mut sample.stack[page]).is_some() {
            sample.head.stack_len += size as u32;
        }
    }
    let mut fp = registers.fp;
    for frame in sample.frames.iter_mut().take(SAVED_FRAMES) {
        let words = bytemuck::bytes_of_mut(&mut frame.words);
        if memory.read(fp.wrapping_sub(SavedFrame::BELOW), words).is_none() {
            break;
        }
        let [.., function, marker, caller, _, _] = frame.words;
        frame.fp = fp;
        frame.shared = memory.word(function.wrapping_add(v8_shared - 1)).unwrap_or(0);
        sample.head.frames_len += 1;
        let exit = memory.word(fp - 64).filter(|&exit| matches!(marker, 2 | 4) && exit > fp);
        fp = exit.unwrap_or(caller);
        if fp <= frame.fp {
            break;
        }
    }
    sample
}
