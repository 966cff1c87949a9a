//! Work on a thread of its own, with an answer to poll for. Dropping the task cancels it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::{Error, ErrorKind, Result};
use crate::runtime;

/// Called from any thread when there is something new to show.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Task<T> {
    answer: Receiver<Result<T>>,
    _cancel: DropGuard,
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn start(wake: &Wake, work: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, answer) = channel();
        let cancel = CancellationToken::new();
        let (wake, cancelled) = (Arc::clone(wake), cancel.clone());
        on_own_thread(async move || {
            if let Some(outcome) = cancelled.run_until_cancelled(catching_panics(work())).await {
                sender.send(outcome).ok();
                wake();
            }
        });
        Self { answer, _cancel: cancel.drop_guard() }
    }

    /// The answer, once.
    pub fn poll(&self) -> Option<Result<T>> {
        self.answer.try_recv().ok()
    }

    pub fn wait(self) -> Result<T> {
        self.answer.recv().unwrap_or_else(|_| Err(ErrorKind::Internal.error("A task ended without an answer")))
    }
}

/// A thread of its own lets `work` block on a file or a pipe, and gives deep plans a deep stack.
pub(super) fn on_own_thread(work: impl AsyncFnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().name("lakelens-job".into()).stack_size(runtime::STACK_BYTES);
    thread.spawn(move || runtime::cpu().block_on(Box::pin(work()))).expect("the system refused to start a thread");
}

/// A panic ends one job, not the process.
pub(super) async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(panic)))
}
