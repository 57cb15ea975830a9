//! Why a command could not do its job: one sentence with the fix, and an exit status.

use std::fmt;

#[derive(Debug)]
pub enum Failure {
    /// Bad usage or input.
    Usage(String),
    /// The request was sound, but this host or target could not be traced.
    Trace(String),
}

impl Failure {
    /// For a refusal of the probes: adds what works without them.
    pub fn or_inspect(self) -> Self {
        match self {
            Self::Trace(why) => {
                Self::Trace(why + "; `loopscope inspect <pid>` takes one look without probes")
            }
            usage => usage,
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::Trace(_) => 3,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Trace(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Failure {}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|other| Self::Trace(format!("{other:#}")))
    }
}
