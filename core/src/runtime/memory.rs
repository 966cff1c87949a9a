//! One budget for operators and caches. Caches give way to operators.

use std::any::{Any, TypeId};
use std::fmt;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytesize::ByteSize;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, Gauge, MetricBuilder};
use lru::LruCache;
use parking_lot::Mutex;

use super::Meter;

/// An operator that cannot spill gets this much even when the budget is used up.
const MAX_TRIFLE_BYTES: usize = 1 << 20;

/// 60% of the machine's or the container's memory.
pub(crate) fn default_memory_limit() -> usize {
    const ASSUMED_TOTAL: u64 = 4 << 30;
    let total = sysinfo::System::new().map_or(ASSUMED_TOTAL, |mut system| {
        system.refresh_memory();
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    });
    usize::try_from(total / 5 * 3).unwrap_or(usize::MAX)
}

/// Names something immutable: a file, and a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    pub file: Arc<str>,
    pub part: (u64, u64),
}

type CacheEntry = (Arc<dyn Any + Send + Sync>, usize);

struct Cache {
    entries: LruCache<(TypeId, CacheKey), CacheEntry>,
    bytes: usize,
}

pub(crate) struct Memory {
    limit: usize,
    operators: FairSpillPool,
    cache: Mutex<Cache>,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        let cache = Mutex::new(Cache { entries: LruCache::unbounded(), bytes: 0 });
        Self { limit, operators: FairSpillPool::new(limit), cache }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Part of what operators leave stays free, for bytes in flight and batches between operators.
    pub fn cache_room(&self) -> usize {
        self.limit.saturating_sub(self.operators.reserved()) / 3 * 2
    }

    pub fn cached<T: Any + Send + Sync>(&self, key: &CacheKey) -> Option<Arc<T>> {
        let value = Arc::clone(&self.cache.lock().entries.get(&(TypeId::of::<T>(), key.clone()))?.0);
        value.downcast().ok()
    }

    pub fn cache<T: Any + Send + Sync>(&self, key: CacheKey, value: T, bytes: usize) -> Arc<T> {
        let value = Arc::new(value);
        let bytes = bytes + key.file.len() + size_of::<T>();
        let room = self.cache_room();
        if bytes <= room {
            let mut cache = self.cache.lock();
            let replaced = cache.entries.put((TypeId::of::<T>(), key), (Arc::clone(&value) as _, bytes));
            cache.bytes = cache.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
            drop(cache);
            self.evict_to(room);
        }
        value
    }

    fn evict_to(&self, room: usize) {
        let mut cache = self.cache.lock();
        while cache.bytes > room
            && let Some((_, (_, bytes))) = cache.entries.pop_lru()
        {
            cache.bytes -= bytes;
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({})", ByteSize(self.limit as u64))
    }
}

/// One statement's view of the shared budget, which counts what that statement holds.
#[derive(Debug)]
pub(crate) struct StatementPool {
    pub memory: Arc<Memory>,
    pub meter: Arc<Meter>,
}

impl StatementPool {
    fn grew(&self, bytes: usize) {
        self.meter.hold_memory(bytes as u64);
        self.memory.evict_to(self.memory.cache_room());
    }
}

impl fmt::Display for StatementPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.memory)
    }
}

impl MemoryPool for StatementPool {
    fn name(&self) -> &str {
        "lakelens"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.memory.operators.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.memory.operators.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.memory.operators.grow(reservation, additional);
        self.grew(additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.memory.operators.shrink(reservation, shrink);
        self.meter.memory_bytes.subtract(shrink as u64);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        // Those that can spill may have filled the budget, which must not fail a `min` that holds one value.
        let is_trifle = reservation.size() + additional <= (self.memory.limit / 64).min(MAX_TRIFLE_BYTES);
        if is_trifle && !reservation.consumer().can_spill() {
            self.grow(reservation, additional);
            return Ok(());
        }
        self.memory.operators.try_grow(reservation, additional).map_err(|_| {
            let (operator, limit) = (reservation.consumer().name(), ByteSize(self.memory.limit as u64));
            DataFusionError::ResourcesExhausted(format!(
                "Out of memory: {operator} does not fit in the memory limit of {limit}"
            ))
        })?;
        self.grew(additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.memory.operators.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.memory.limit)
    }
}

pub(super) const MEMORY_METRIC: &str = "memory_bytes";
pub(super) const PEAK_MEMORY_METRIC: &str = "peak_memory_bytes";

/// One operator's view of its statement's pool, which shows in its metrics what it holds.
#[derive(Debug)]
pub(crate) struct OperatorPool {
    statement: Arc<StatementPool>,
    held: Gauge,
    peak: Gauge,
    /// For each reservation.
    cap: usize,
    /// Whether the last request met the cap.
    has_refused: AtomicBool,
}

impl OperatorPool {
    pub fn new(statement: Arc<StatementPool>, metrics: &ExecutionPlanMetricsSet) -> Self {
        let [held, peak] =
            [MEMORY_METRIC, PEAK_MEMORY_METRIC].map(|name| MetricBuilder::new(metrics).global_gauge(name));
        Self { statement, held, peak, cap: usize::MAX, has_refused: false.into() }
    }

    pub fn capped(&self, cap: usize) -> Self {
        Self {
            statement: Arc::clone(&self.statement),
            held: self.held.clone(),
            peak: self.peak.clone(),
            cap,
            has_refused: false.into(),
        }
    }

    fn grew(&self, bytes: usize) {
        self.held.add(bytes);
        self.peak.set_max(self.held.value());
    }
}

impl fmt::Display for OperatorPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statement.fmt(f)
    }
}

impl MemoryPool for OperatorPool {
    fn name(&self) -> &str {
        self.statement.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.statement.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.statement.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.statement.grow(reservation, additional);
        self.grew(additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.statement.shrink(reservation, shrink);
        self.held.sub(shrink);
        self.has_refused.store(false, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        // The operator cannot give up what a table takes when it is new, or has just been emptied for a refusal.
        let is_empty = self.has_refused.swap(false, Relaxed) || reservation.size() == 0;
        if !is_empty && reservation.size() + additional > self.cap {
            self.has_refused.store(true, Relaxed);
            return Err(DataFusionError::ResourcesExhausted(format!(
                "{} is beyond its share",
                reservation.consumer().name()
            )));
        }
        self.statement.try_grow(reservation, additional).inspect(|()| self.grew(additional))
    }

    fn reserved(&self) -> usize {
        self.statement.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.statement.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_give_way_to_operators() {
        let memory = Arc::new(Memory::new(3000));
        let key = |part| CacheKey { file: "f".into(), part: (part, 0) };
        memory.cache(key(0), 0u8, 900);
        memory.cache(key(1), 1u8, 900);
        let pool: Arc<dyn MemoryPool> = Arc::new(StatementPool { memory: Arc::clone(&memory), meter: Arc::default() });
        let reservation = MemoryConsumer::new("sort").register(&pool);
        reservation.try_grow(1500).unwrap();
        assert_eq!((memory.cached::<u8>(&key(0)), memory.cached::<u8>(&key(1))), (None, Some(Arc::new(1))));
        assert!(reservation.try_grow(2000).unwrap_err().to_string().contains("memory limit of 2.9 KiB"));
    }

    #[test]
    fn a_full_budget_still_grants_a_trifle_to_what_cannot_spill() {
        let (memory, meter) = (Arc::new(Memory::new(6400)), Arc::default());
        let pool: Arc<dyn MemoryPool> = Arc::new(StatementPool { memory, meter });
        let slices = MemoryConsumer::new("slices").with_can_spill(true).register(&pool);
        slices.try_grow(6400).unwrap();
        let least = MemoryConsumer::new("min").register(&pool);
        assert_eq!([60, 40, 1].map(|bytes| least.try_grow(bytes).is_ok()), [true, true, false]);
    }

    #[test]
    fn a_cap_grants_what_is_left_after_a_refusal() {
        let statement = Arc::new(StatementPool { memory: Arc::new(Memory::new(3000)), meter: Arc::default() });
        let pool: Arc<dyn MemoryPool> = Arc::new(OperatorPool::new(statement, &Default::default()).capped(100));
        let table = MemoryConsumer::new("table").register(&pool);
        let granted = [10, 900, 200, 300, 50, 300, 4000].map(|bytes| table.try_resize(bytes).is_ok());
        assert_eq!(granted, [true, false, true, false, true, false, false]);
    }
}
