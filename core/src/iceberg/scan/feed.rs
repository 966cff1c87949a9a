//! Fetches ahead of decoding. How many requests are in flight does not depend on the core count.

use std::cmp::Ordering;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::compute::SortOptions;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::bounds::RowGroup;
use super::columns::GroupColumns;
use super::prune::Pruner;
use super::select::{DynamicFilter, Selector};
use super::unit::{OpenFile, Unit};
use super::{FileTask, Scan};
use crate::error::{Result, decoding};
use crate::iceberg::read::parquet::{self, Footer};
use crate::runtime;

const MAX_AHEAD: usize = 128;
/// A full window is refilled this many slots at a time. Waking the fetcher for each costs more than a cached file does.
const REFILL_SLOTS: usize = 16;

type Pending<T> = BoxFuture<'static, Result<T>>;

type Queue<T> = mpsc::UnboundedReceiver<Pending<T>>;

pub(super) struct Feed {
    plan: Arc<FeedPlan>,
    running: OnceCell<(Mutex<Queue<Unit>>, AbortOnDropHandle<()>)>,
}

struct FeedPlan {
    scan: Arc<Scan>,
    filters: Arc<[DynamicFilter]>,
    order: Option<(usize, SortOptions)>,
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Feed")
    }
}

impl Feed {
    pub fn new(scan: Arc<Scan>, filters: Arc<[DynamicFilter]>, order: Option<(usize, SortOptions)>) -> Self {
        scan.table.meter.rows_planned.add(scan.files.iter().map(|task| task.file.rows).sum());
        Self { plan: Arc::new(FeedPlan { scan, filters, order }), running: OnceCell::new() }
    }

    /// The first call starts the fetching, by when a join above has built its filter.
    pub async fn next(&self) -> Result<Option<Unit>> {
        let start = || async {
            let (sender, receiver) = mpsc::unbounded_channel();
            (Mutex::new(receiver), AbortOnDropHandle::new(runtime::io().spawn(Arc::clone(&self.plan).run(sender))))
        };
        let pending = self.running.get_or_init(start).await.0.lock().await.recv().await;
        runtime::give_way().await;
        futures::future::OptionFuture::from(pending).await.transpose()
    }
}

/// Bounds how many items, and how many bytes, are fetched but not yet decoded.
struct Window {
    slots: Semaphore,
    first_slots: usize,
    freed: AtomicUsize,
    kibibytes: Arc<Semaphore>,
    max_kibibytes: u64,
}

/// A place in a window, freed when dropped.
pub(super) struct Lease {
    window: Arc<Window>,
    _space: Option<OwnedSemaphorePermit>,
}

impl Window {
    fn new(first_slots: usize, bytes: usize) -> Arc<Self> {
        let max_kibibytes = (bytes >> 10).max(1);
        let (slots, kibibytes) = (Semaphore::new(first_slots), Arc::new(Semaphore::new(max_kibibytes)));
        Arc::new(Self { slots, first_slots, freed: 0.into(), kibibytes, max_kibibytes: max_kibibytes as u64 })
    }

    async fn enter(self: &Arc<Self>, bytes: u64) -> Lease {
        self.slots.acquire().await.into_iter().for_each(SemaphorePermit::forget);
        let space =
            Arc::clone(&self.kibibytes).acquire_many_owned((bytes >> 10).min(self.max_kibibytes) as u32).await.ok();
        Lease { window: Arc::clone(self), _space: space }
    }
}

impl Drop for Lease {
    /// A query that used up one item and wants more gets a wider window.
    fn drop(&mut self) {
        let Window { slots, first_slots, freed, .. } = &*self.window;
        match freed.fetch_add(1, Relaxed) {
            freed if first_slots + 3 * freed < MAX_AHEAD => slots.add_permits(4),
            freed if freed.is_multiple_of(REFILL_SLOTS) => slots.add_permits(REFILL_SLOTS),
            _ => {}
        }
    }
}

impl FeedPlan {
    async fn run(self: Arc<Self>, units: mpsc::UnboundedSender<Pending<Unit>>) {
        let (opened, to_fetch) = mpsc::unbounded_channel();
        let work = async { tokio::try_join!(self.open_files(opened), self.fetch_units(to_fetch, &units)) };
        // Partitions take a closed channel for the end of the table, so a failure must be sent first.
        let outcome = std::panic::AssertUnwindSafe(work)
            .catch_unwind()
            .await
            .unwrap_or_else(|panic| Err(crate::error::Error::from_panic(panic)));
        if let Err(error) = outcome {
            units.send(futures::future::err(error).boxed()).ok();
        }
    }

    fn window(&self) -> Arc<Window> {
        let first_slots = match (self.scan.limit.is_some(), self.order.is_some() && !self.filters.is_empty()) {
            (true, _) if self.scan.filter.is_none() => 1,
            (true, _) | (_, true) => 4,
            _ => MAX_AHEAD,
        };
        Window::new(first_slots, (self.scan.table.memory.limit() / 16).min(256 << 20))
    }

    /// Best bound first under a top-N sort, whose filter then rules out the rest early.
    fn files_in_order(&self) -> Vec<&FileTask> {
        let Some((column, options)) = self.order else { return self.scan.files.iter().collect() };
        let files: Vec<_> = self.scan.files.iter().map(|task| Arc::clone(&task.file)).collect();
        let pruner = Pruner::new(&self.scan, &files);
        let mut ranked: Vec<_> = self.scan.files.iter().zip(pruner.bounds(column)).collect();
        ranked.sort_by(|(_, a), (_, b)| {
            let order = if options.descending { b.upper.partial_cmp(&a.upper) } else { a.lower.partial_cmp(&b.lower) };
            order.unwrap_or(Ordering::Equal)
        });
        ranked.into_iter().map(|(task, _)| task).collect()
    }

    fn rule_out(&self, tasks: &mut Vec<&FileTask>) {
        let files: Vec<_> = tasks.iter().map(|task| Arc::clone(&task.file)).collect();
        let mut may_match =
            DynamicFilter::may_match(&self.filters, &Pruner::new(&self.scan, &files), files.len()).into_iter();
        for task in tasks.extract_if(.., |_| may_match.next() == Some(false)) {
            self.scan.table.meter.files_pruned.add(1);
            self.scan.table.meter.rows_planned.subtract(task.file.rows);
        }
    }

    async fn open_files(&self, opened: mpsc::UnboundedSender<(Pending<OpenFile>, Lease)>) -> Result<()> {
        let window = self.window();
        let mut remaining = self.files_in_order();
        remaining.reverse();
        let (mut started, mut next_check, mut checked_generation) = (0, 0, 0);
        while let Some(next) = remaining.last() {
            let lease = window
                .enter(if next.file.format == "PARQUET" {
                    Footer::first_read_bytes(&next.file)
                } else {
                    next.file.size
                })
                .await;
            // Checking at growing intervals keeps the total cost near linear in the files.
            let generation = DynamicFilter::generation(&self.filters);
            if generation != checked_generation && started >= next_check {
                (checked_generation, next_check) = (generation, started + started / 2);
                self.rule_out(&mut remaining);
            }
            let Some(task) = remaining.pop() else { break };
            started += 1;
            let mut open = OpenFile::open(Arc::clone(&self.scan), task.clone(), Arc::clone(&self.filters)).boxed();
            // One whose footer is in memory needs no task.
            let open = match (&mut open).now_or_never() {
                Some(opened) => futures::future::ready(opened).boxed(),
                None => runtime::spawn(runtime::io(), open).boxed(),
            };
            opened.send((open, lease)).ok();
        }
        Ok(())
    }

    async fn fetch_units(
        &self,
        mut opened: mpsc::UnboundedReceiver<(Pending<OpenFile>, Lease)>,
        units: &mpsc::UnboundedSender<Pending<Unit>>,
    ) -> Result<()> {
        let window = self.window();
        while let Some((file, file_lease)) = opened.recv().await {
            let (file, file_lease) = (Arc::new(file.await?), Arc::new(file_lease));
            let Some(footer) = file.footer() else {
                units.send(futures::future::ok(Unit::whole(file, vec![file_lease])).boxed()).ok();
                continue;
            };
            let (part, parts) = file.selector.task.part;
            for index in self.row_groups(&file.selector, footer).into_iter().filter(|index| index % parts == part) {
                let columns = decoding(&file.location, || GroupColumns::locate(&file, Some((footer, index))))?;
                let is_enough = columns.is_head;
                let ranges =
                    decoding(&file.location, || Ok(parquet::ranges(&footer.reader, index, &columns.roots(|_| true))))?;
                let leases = vec![
                    Arc::clone(&file_lease),
                    Arc::new(window.enter(ranges.iter().map(|range| range.end - range.start).sum()).await),
                ];
                let file = Arc::clone(&file);
                let unit = match file.at_hand(&ranges) {
                    Some(chunks) => futures::future::ok(Unit::row_group(file, columns, chunks, leases)).boxed(),
                    None => runtime::spawn(runtime::io(), Unit::fetch(file, columns, ranges, leases)).boxed(),
                };
                units.send(unit).ok();
                if is_enough {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn row_groups(&self, selector: &Selector, footer: &Footer) -> Vec<usize> {
        let mut indices: Vec<_> = (0..footer.row_groups().len()).collect();
        if indices.len() < 2 || !self.scan.uses_statistics {
            return indices;
        }
        let groups: Vec<_> =
            indices.iter().map(|&index| RowGroup { file: &selector.task.file, footer, index }).collect();
        let pruner = Pruner::new(&self.scan, &groups);
        let by_dynamic = DynamicFilter::may_match(&self.filters, &pruner, groups.len());
        let by_filter = selector.filter().map(|filter| pruner.may_match(filter));
        for index in
            indices.extract_if(.., |index| !by_dynamic[*index] || by_filter.as_ref().is_some_and(|keep| !keep[*index]))
        {
            self.scan.table.meter.rows_planned.subtract(footer.row_groups()[index].num_rows() as u64);
        }
        if self.order.is_some_and(|(_, options)| options.descending) {
            indices.reverse();
        }
        indices
    }
}
