//! The `deletion-vector-v1` blob: a length, a magic number, a Roaring bitmap and a checksum.

use roaring::RoaringTreemap;

use crate::error::{ErrorKind, Result};

const MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

pub(super) fn decode(blob: &[u8]) -> Result<RoaringTreemap> {
    let checked = || {
        let (length, rest) = blob.split_first_chunk()?;
        let (body, checksum) = rest.split_last_chunk()?;
        let is_whole = u32::from_be_bytes(*length) as usize == body.len()
            && u32::from_be_bytes(*checksum) == crc32fast::hash(body);
        RoaringTreemap::deserialize_from(body.strip_prefix(&MAGIC).filter(|_| is_whole)?).ok()
    };
    checked().ok_or_else(|| ErrorKind::Corrupt.error("a deletion vector fails its checksum"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_or_missing_byte_is_refused() {
        let positions = RoaringTreemap::from_iter([0, 7, 1 << 33]);
        let mut body = MAGIC.to_vec();
        positions.serialize_into(&mut body).unwrap();
        let blob = [&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat();
        assert_eq!(decode(&blob).unwrap(), positions);
        for index in 0..blob.len() {
            let mut damaged = blob.clone();
            damaged[index] ^= 0x10;
            assert!(decode(&damaged).is_err() && decode(&blob[..index]).is_err());
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn a_damaged_bitmap_under_a_right_checksum_is_refused_or_usable(edits in proptest::collection::vec((4..200usize, 0..=255u8), 1..4)) {
        let mut positions = RoaringTreemap::from_iter([0, 7, 1 << 33]);
        positions.insert_range(1 << 16..1 << 17);
        positions.optimize();
        let mut body = MAGIC.to_vec();
        positions.serialize_into(&mut body).unwrap();
        let length = body.len();
        edits.into_iter().for_each(|(place, byte)| body[place % length] = byte);
        let blob = [&(length as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat();
        assert!(decode(&blob).iter().all(|read| read.iter().take(1000).is_sorted()));
    }
}
