//! The receive or send that keeps failing in a loop, if one does.

use loopscope_common::activity::{self, Counts};
use loopscope_common::cpu::call_name;

use crate::process::kernel::Kernel;
use crate::reader::detail;
use crate::record::{Detail, FailingCall, Figures, Level, Tid};

/// While no probe sees its calls, one is taken to go on failing for as long as the loop is this busy.
const BUSY: f64 = 0.5;

#[derive(Default)]
pub struct Failures {
    current: Option<Box<FailingCall>>,
    was_seen_in_interval: bool,
    /// The last of the whole trace.
    pub last: Option<Box<FailingCall>>,
}

impl Failures {
    /// `recent` is what a thread has done since it was last surveyed.
    pub fn note(
        &mut self,
        kernel: &dyn Kernel,
        tid: Tid,
        call: &activity::FailingCall,
        recent: &Counts,
    ) {
        if recent.repeated_failures > 0 && !std::mem::replace(&mut self.was_seen_in_interval, true)
        {
            let syscall = call_name(call.call.into()).map(Into::into);
            let detail = Detail { syscall, ..detail::of_fd(kernel, tid, call.fd) };
            self.current =
                Some(FailingCall { error: name_of(call.errno.cast_signed()), detail }.into());
            self.last.clone_from(&self.current);
        }
    }

    /// The one that an interval reports.
    pub fn take(&mut self, figures: &Figures) -> Option<Box<FailingCall>> {
        let was_unwatched = figures.level != Level::Full && figures.calls.is_none();
        let goes_on = std::mem::take(&mut self.was_seen_in_interval)
            || (was_unwatched && figures.utilization >= BUSY);
        self.current.take_if(|_| !goes_on);
        self.current.clone()
    }
}

/// The errors with which receives and sends fail.
fn name_of(errno: i32) -> String {
    macro_rules! among {
        ($($name:ident)*) => {
            match errno {
                $(libc::$name => stringify!($name).into(),)*
                other => format!("errno {other}"),
            }
        };
    }
    among! {
        EACCES EBADF ECONNABORTED ECONNREFUSED ECONNRESET EDESTADDRREQ EDQUOT EFAULT EFBIG
        EHOSTUNREACH EINVAL EIO EISDIR EMFILE EMSGSIZE ENETDOWN ENETUNREACH ENFILE ENOBUFS ENOMEM
        ENOSPC ENOTCONN ENOTSOCK EPERM EPIPE ESTALE ETIMEDOUT
    }
}
