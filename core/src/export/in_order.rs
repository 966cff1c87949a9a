//! Bytes that are made on many cores and written in order.

use std::collections::VecDeque;
use std::io::{self, Write};

use crate::error::Result;
use crate::files::Compression;
use crate::runtime::{self, Fork};

const MEMBER_BYTES: usize = 2 << 20;

pub(super) struct InOrder<W> {
    out: W,
    pending: VecDeque<Fork<Vec<u8>>>,
}

impl<W: Write> InOrder<W> {
    pub fn new(out: W) -> Self {
        Self { out, pending: VecDeque::new() }
    }

    pub fn submit(&mut self, make: impl FnOnce() -> Result<Vec<u8>> + Send + 'static) -> Result<()> {
        self.pending.push_back(Fork::start(make));
        while let Some(bytes) = self.pending.front().and_then(Fork::poll) {
            self.pending.pop_front();
            self.out.write_all(&bytes?)?;
        }
        self.write_down_to(2 * runtime::cores())
    }

    fn write_down_to(&mut self, count: usize) -> Result<()> {
        let excess = self.pending.len().saturating_sub(count);
        self.pending.drain(..excess).try_for_each(|part| Ok(self.out.write_all(&part.join()?)?))
    }

    /// Writes all that is pending.
    pub fn drain(&mut self) -> Result<&mut W> {
        self.write_down_to(0).map(|()| &mut self.out)
    }
}

/// Compresses what is written to it, if asked to. A flush ends a member.
pub(super) struct Packer<W> {
    compression: Option<Compression>,
    plain: Vec<u8>,
    has_member: bool,
    out: InOrder<W>,
}

impl<W: Write> Packer<W> {
    pub fn new(compression: Option<Compression>, out: W) -> Self {
        Self { compression, plain: Vec::new(), has_member: false, out: InOrder::new(out) }
    }

    fn pack(&mut self, compression: Compression) -> io::Result<()> {
        let plain = std::mem::take(&mut self.plain);
        self.has_member = true;
        self.out.submit(move || Ok(compression.pack(&plain)?)).map_err(io::Error::other)
    }
}

impl<W: Write> Write for Packer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(compression) = self.compression else { return self.out.out.write(bytes) };
        self.plain.extend_from_slice(bytes);
        if self.plain.len() >= MEMBER_BYTES {
            self.pack(compression)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(compression) = self.compression.filter(|_| !self.plain.is_empty() || !self.has_member) {
            self.pack(compression)?;
        }
        self.out.drain().map_err(io::Error::other)?.flush()
    }
}
