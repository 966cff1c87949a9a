//! Stops work on a server when nobody waits for it any more.

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Runs `stop` when it is dropped, unless it was disarmed.
pub(crate) struct Stopper {
    stop: Option<BoxFuture<'static, ()>>,
    _exit_waits: TaskTrackerToken,
}

impl Stopper {
    pub fn new(stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stop: Some(stop.boxed()), _exit_waits: super::tidying().token() }
    }

    pub fn disarm(mut self) {
        self.stop = None;
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        self.stop.take().into_iter().for_each(|stop| drop(super::tidying().spawn_on(stop, super::io())));
    }
}
