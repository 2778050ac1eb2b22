//! Finding bytes that are too close together to repay a call of `memchr` each.

/// The positions of the bytes that a test accepts, found 64 bytes at a time.
pub struct Marks<'a, F> {
    bytes: &'a [u8],
    test: F,
    /// The marks still ahead in the 64 bytes from `window` on, as bits.
    window: usize,
    ahead: u64,
}

impl<'a, F: Fn(u8) -> bool + Copy> Marks<'a, F> {
    /// `test` should have no branches.
    #[inline]
    pub fn new(bytes: &'a [u8], from: usize, test: F) -> Self {
        Self { bytes, test, window: from, ahead: mask(bytes.get(from..).unwrap_or_default(), test) }
    }

    /// Passes over the marks before `at`.
    #[inline]
    pub fn seek(&mut self, at: usize) {
        match u64::MAX.checked_shl(at.saturating_sub(self.window).min(64) as u32) {
            Some(kept) => self.ahead &= kept,
            None => *self = Self::new(self.bytes, at, self.test),
        }
    }

    fn refill(&mut self) -> bool {
        while self.ahead == 0 && self.window + 64 < self.bytes.len() {
            self.window += 64;
            self.ahead = mask(&self.bytes[self.window..], self.test);
        }
        self.ahead != 0
    }
}

impl<F: Fn(u8) -> bool + Copy> Iterator for Marks<'_, F> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        (self.ahead != 0 || self.refill()).then(|| {
            let at = self.window + self.ahead.trailing_zeros() as usize;
            self.ahead &= self.ahead - 1;
            at
        })
    }
}

/// One bit for each of the first 64 bytes. Pieces of fixed size become vector instructions, and two
/// that overlap cover any length without a loop.
#[inline]
fn mask(bytes: &[u8], test: impl Fn(u8) -> bool + Copy) -> u64 {
    #[inline(always)]
    fn piece<const N: usize>(bytes: &[u8; N], test: impl Fn(u8) -> bool) -> u64 {
        // The multiplication gathers the low bit of eight bytes into the top one.
        let gather =
            |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mut flags = [0; N];
        flags.iter_mut().zip(bytes).for_each(|(flag, &byte)| *flag = u8::from(test(byte)));
        flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
    }
    #[inline(always)]
    fn both_ends<const N: usize>(bytes: &[u8], test: impl Fn(u8) -> bool + Copy) -> Option<u64> {
        Some(
            piece::<N>(bytes.first_chunk()?, test)
                | piece::<N>(bytes.last_chunk()?, test) << (bytes.len() - N),
        )
    }
    let bits = match bytes.len() {
        64.. => bytes.first_chunk::<64>().map(|all| piece(all, test)),
        32.. => both_ends::<32>(bytes, test),
        16.. => both_ends::<16>(bytes, test),
        _ => both_ends::<8>(bytes, test),
    };
    bits.unwrap_or_else(|| {
        bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(test(byte)))
    })
}
