//! Threads, the memory budget, and the figures of a running statement.

mod blocks;
mod fork;
mod memory;
mod meter;
mod steps;
mod stopper;

use std::sync::LazyLock;
use std::task::Poll;

pub(crate) use blocks::{Block, BlockFile, batch_bytes, compact, compact_beyond, rows_within};
pub(crate) use fork::Fork;
pub(crate) use memory::{CacheKey, Memory, OperatorPool, StatementPool, default_memory_limit};
#[cfg(feature = "cluster")]
pub(crate) use meter::Counter;
pub(crate) use meter::Meter;
pub use meter::{Phase, Progress};
pub use steps::PlanStep;
pub(crate) use stopper::Stopper;
use thread_priority::ThreadPriority;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::error::Result;

/// Planning and running a query both recurse over its expressions.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// Each thread that reads files holds megabytes of the allocator's pages, and fresh pages are slow.
const BLOCKING_THREADS: usize = 12;

pub(crate) fn cores() -> usize {
    // On Linux, each answer takes reading several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs requests, so that busy queries cannot starve them.
pub(crate) fn io() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        start(
            Builder::new_multi_thread()
                .worker_threads(cores().div_ceil(4))
                .max_blocking_threads(BLOCKING_THREADS.max(cores()))
                .thread_name("lakelens-io"),
        )
    });
    RUNTIME.handle()
}

/// Runs queries, at a priority below that of requests and the window.
pub(crate) fn cpu() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        start(
            Builder::new_multi_thread()
                .worker_threads(cores())
                .thread_name("lakelens-cpu")
                .on_thread_start(lower_priority),
        )
    });
    RUNTIME.handle()
}

fn start(builder: &mut Builder) -> Runtime {
    builder.thread_stack_size(STACK_BYTES).enable_all().build().expect("the system refused to start threads")
}

pub(crate) fn lower_priority() {
    // Started later by this thread, the threads for requests and readers would inherit its priority.
    io();
    // On this 0 to 99 scale 50 is normal. Where the system refuses, queries still run.
    if let Ok(below_normal) = 35u8.try_into() {
        thread_priority::set_current_thread_priority(ThreadPriority::Crossplatform(below_normal)).ok();
    }
}

/// Starts `work` at once. Dropping the returned future stops it.
pub(crate) fn spawn<T, F>(runtime: &Handle, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let task = AbortOnDropHandle::new(runtime.spawn(work));
    async move { task.await? }
}

/// Lets an idle thread take this task, while this thread runs any that the task has woken.
///
/// Tokio keeps a woken task for the thread that woke it, and one that calls its `yield_now` too, so two busy tasks
/// would share one core.
pub(crate) async fn give_way() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Clean-up on a server, which an exit waits a moment for.
pub(crate) fn tidying() -> &'static TaskTracker {
    static TASKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
    &TASKS
}

/// Starts the reader of one file. Its priority is above that of queries, whose threads would idle if it fell behind.
pub(crate) fn reading(
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> impl Future<Output = Result<()>> + Send + 'static {
    static READERS: LazyLock<Runtime> =
        LazyLock::new(|| start(Builder::new_current_thread().thread_name("lakelens-read")));
    // A new thread inherits the priority of the one that starts it.
    spawn(io(), async { READERS.spawn_blocking(work).await? })
}

/// Runs a call that may wait on a disk, a lock or the user.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    io().spawn_blocking(work).await?
}
