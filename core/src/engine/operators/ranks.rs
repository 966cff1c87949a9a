//! `row_number`, `rank` and `dense_rank`, from where partitions and ties start.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};

use super::window::{Function, udf_of};

/// Counts on from one batch to the next.
pub(super) struct Ranks {
    pub minds_ties: bool,
    is_dense: bool,
    place: u64,
    rank: u64,
}

impl Ranks {
    pub fn of(function: &Function) -> Option<Self> {
        let name = udf_of(function)?.fun().name();
        let ranks = Self { minds_ties: name != "row_number", is_dense: name == "dense_rank", place: 0, rank: 0 };
        ["row_number", "rank", "dense_rank"].contains(&name).then_some(ranks)
    }

    /// For each row, whether it starts a partition, and whether it starts a tie. Only `rank`s read the second.
    pub fn next(&mut self, starts_partition: &[bool], starts_tie: &[bool]) -> ArrayRef {
        let ranks = starts_partition.iter().enumerate().map(|(row, starts_partition)| {
            if *starts_partition {
                (self.place, self.rank) = (0, 0);
            }
            self.place += 1;
            if !self.minds_ties || self.place == 1 || starts_tie[row] {
                self.rank = if self.is_dense { self.rank + 1 } else { self.place };
            }
            self.rank
        });
        Arc::new(UInt64Array::from(Vec::from_iter(ranks)))
    }
}
