//! Lets a job's own thread share out work among the cores. A thread of the runtime must not wait on one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Fork<T>(Receiver<Result<T>>);

impl<T: Send + 'static> Fork<T> {
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, answer) = sync_channel(1);
        super::cpu().spawn(async move {
            sender.send(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(panic)))).ok()
        });
        Self(answer)
    }

    pub fn poll(&self) -> Option<Result<T>> {
        self.0.try_recv().ok()
    }

    /// Blocks.
    pub fn join(self) -> Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(ErrorKind::Internal.error("A task ended without an answer")))
    }
}
