//! Compression of a whole file. Each kind allows several members in a row, so parts can be packed in parallel.

use std::io::{self, BufRead, BufReader, Read, Write};

use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Lz4,
}

impl Compression {
    /// `None` for no compression.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name.to_lowercase().as_str() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "bz2" | "bzip2" => Self::Bzip2,
            "xz" => Self::Xz,
            "lz4" => Self::Lz4,
            "none" | "uncompressed" => return Ok(None),
            _ => {
                return Err(ErrorKind::Unsupported
                    .error(format!("There is no compression {name}"))
                    .hint("There are gzip, zstd, bzip2, xz, lz4 and none."));
            }
        }))
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Xz => "xz",
            Self::Lz4 => "lz4",
        }
    }

    pub fn of_path(path: &str) -> Option<Self> {
        Self::named(path.rsplit_once('.')?.1).ok()?
    }

    pub(super) fn unpacking(self, packed: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
        let packed = BufReader::with_capacity(256 << 10, packed);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(packed)),
            Self::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(MustGoOn { packed, is_over: false }))),
        })
    }

    pub fn pack(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        fn through<W: Write>(mut packer: W, plain: &[u8]) -> io::Result<W> {
            packer.write_all(plain).map(|()| packer)
        }
        let out = Vec::with_capacity(plain.len() / 3);
        match self {
            Self::Gzip => through(flate2::write::GzEncoder::new(out, flate2::Compression::new(4)), plain)?.finish(),
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL),
            Self::Bzip2 => through(bzip2::write::BzEncoder::new(out, bzip2::Compression::default()), plain)?.finish(),
            Self::Xz => through(liblzma::write::XzEncoder::new(out, 2), plain)?.finish(),
            Self::Lz4 => Ok(through(lz4_flex::frame::FrameEncoder::new(out), plain)?.finish()?),
        }
    }
}

/// The decoder stops at the end of each frame, and takes a file that is cut between blocks for whole.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<MustGoOn<R>>);

struct MustGoOn<R> {
    packed: R,
    is_over: bool,
}

impl<R: Read> Read for MustGoOn<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.packed.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("the file is cut short")),
            count => Ok(count),
        }
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.0.get_ref().is_over && !buffer.is_empty() {
            match self.0.read(buffer)? {
                0 => self.0.get_mut().is_over = self.0.get_mut().packed.fill_buf()?.is_empty(),
                count => return Ok(count),
            }
        }
        Ok(0)
    }
}
