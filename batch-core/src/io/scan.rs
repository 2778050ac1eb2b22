//! Finding bytes that are too close together to repay a call of `memchr` each.

use wide::u8x16;

use crate::connect::format::{Bounds, end_line};

/// Sets all bits of the bytes that it accepts, of which 0xff is never one.
pub trait Test: Fn(u8x16) -> u8x16 + Copy {}

impl<F: Fn(u8x16) -> u8x16 + Copy> Test for F {}

#[inline(always)]
pub fn any_of<const N: usize>(bytes: [u8; N]) -> impl Test {
    #[inline(always)]
    move |piece: u8x16| {
        let mut found = u8x16::splat(0);
        for byte in bytes {
            found |= piece.simd_eq(u8x16::splat(byte));
        }
        found
    }
}

/// The positions of the bytes that a test accepts, found 64 bytes at a time.
pub struct Marks<'a, F> {
    bytes: &'a [u8],
    test: F,
    /// The marks still ahead in the 64 bytes from `window` on, as bits.
    window: usize,
    ahead: u64,
}

impl<'a, F: Test> Marks<'a, F> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], test: F) -> Self {
        Self { bytes, test, window: 0usize.wrapping_sub(64), ahead: 0 }
    }
}

impl<F: Test> Iterator for Marks<'_, F> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.ahead == 0 {
            let window = Some(self.window.wrapping_add(64)).filter(|&at| at < self.bytes.len())?;
            (self.window, self.ahead) = (window, mask(self.bytes, window, self.test));
        }
        let at = self.window + self.ahead.trailing_zeros() as usize;
        self.ahead &= self.ahead - 1;
        Some(at)
    }
}

/// One bit for each of the 64 bytes from `window` on. Pieces overlap rather than pass the end.
#[inline(always)]
pub fn mask(bytes: &[u8], window: usize, test: impl Test) -> u64 {
    let Some(last) = bytes.len().checked_sub(16) else { return short_mask(bytes, test) };
    let piece = |at: usize| {
        let piece = bytes[at..].first_chunk().copied().unwrap_or_default();
        u64::from(test(u8x16::from_array(piece)).to_bitmask())
    };
    match last.checked_sub(48) {
        Some(latest) => {
            let at = window.min(latest);
            let all =
                piece(at) | piece(at + 16) << 16 | piece(at + 32) << 32 | piece(at + 48) << 48;
            all >> (window - at)
        }
        None => {
            let placed = |at: usize| piece(at.min(last)) << at.min(last);
            placed(0) | placed(16) | placed(32) | placed(48)
        }
    }
}

#[inline]
fn short_mask(bytes: &[u8], test: impl Test) -> u64 {
    let (head, tail, shift) = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(head), Some(tail)) => {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail), bytes.len() - 8)
        }
        _ => (bytes.iter().rev().fold(!0, |word, &byte| word << 8 | u64::from(byte)), !0, 0),
    };
    let both = (u128::from(tail) << 64 | u128::from(head)).to_le_bytes();
    let bits = u64::from(test(u8x16::from_array(both)).to_bitmask());
    bits & 0xff | bits >> 8 << shift
}

/// Whether the test accepts any of `bytes`.
#[inline(always)]
pub fn has_any(bytes: &[u8], test: impl Test) -> bool {
    let Some(last) = bytes.last_chunk() else { return short_mask(bytes, test) != 0 };
    let mut found = test(u8x16::from_array(*last));
    for piece in bytes.as_chunks().0 {
        found |= test(u8x16::from_array(*piece));
    }
    found.to_bitmask() != 0
}

/// The same for three words. Pieces that overlapped would have to go through memory.
#[inline(always)]
pub fn words_have_any(bytes: &[u8; 24], test: impl Test) -> bool {
    let word =
        |at: usize| u128::from(bytes[at..].first_chunk().copied().map_or(0, u64::from_le_bytes));
    let piece = |both: u128| test(u8x16::from_array(both.to_le_bytes()));
    (piece(word(0) | word(8) << 64) | piece(word(16))).to_bitmask() != 0
}

/// How many bytes of `out[start..]` the test accepts. One look at a whole record is cheaper than
/// one at each of its values.
#[inline(always)]
pub fn count(out: &mut Vec<u8>, start: usize, test: impl Test) -> usize {
    let end = out.len();
    out.extend_from_slice(&[0xff; 16]);
    let (mut count, mut rest) = (0, out[start..end + 15].as_chunks().0);
    // So many pieces cannot overflow the sum of their lanes.
    while let Some(run @ [_, ..]) = rest.split_off(..rest.len().min(15)) {
        let lanes =
            run.iter().fold(u8x16::splat(0), |sum, &piece| sum - test(u8x16::from_array(piece)));
        let halves = u128::from_le_bytes(lanes.to_array());
        let bytes = halves as u64 + (halves >> 64) as u64;
        count += (bytes.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize;
    }
    out.truncate(end);
    count
}

/// Gives `take` each whole line at the start of `bytes`, for as long as it wants them.
#[inline(always)]
pub fn frame_lines(
    bytes: &[u8],
    is_blank: impl Fn(&[u8]) -> bool,
    mut take: impl FnMut(Bounds) -> bool,
) {
    let mut start = 0;
    for end in Marks::new(bytes, any_of(*b"\n\r")) {
        // The second half of a CRLF is behind the start.
        let Some(content) = end.checked_sub(start) else { continue };
        let Some(line) = end_line(&bytes[start..], Some(content), false) else { return };
        if !take(Bounds { blank: is_blank(&bytes[start..end]), ..line }) {
            return;
        }
        start += line.len;
    }
}
