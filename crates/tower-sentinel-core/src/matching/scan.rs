//! Reading a path eight bytes at a time. Segments are too short for `memchr` and `memcmp` to pay.

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The first eight bytes, padded with zeros.
#[inline(always)]
fn first_word(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(chunk) => u64::from_le_bytes(*chunk),
        None => text.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

#[inline(always)]
pub(super) fn position(text: &[u8], wanted: u8) -> Option<usize> {
    let mut at = 0;
    while let Some(rest @ [_, ..]) = text.get(at..) {
        let differences = first_word(rest) ^ (ONES * u64::from(wanted));
        // The lowest bit that is set lies in the first byte with no difference.
        let hits = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if hits != 0 {
            return Some(at + hits.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    None
}

/// A segment, and what follows its slash if it has one.
#[inline(always)]
pub(super) fn split(path: &[u8]) -> (&[u8], Option<&[u8]>) {
    position(path, b'/').map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])))
}

/// A segment of a pattern.
pub(super) struct Literal {
    word: u64,
    mask: u64,
    text: Box<[u8]>,
}

impl Literal {
    pub(super) fn new(text: &[u8]) -> Self {
        // A pattern's `%2F` is part of a segment, so it gets a word that no real slash can match.
        let (word, mask) = match position(text, b'/') {
            Some(_) => (1, 0),
            None => (first_word(text), first_word(&[u8::MAX; 8][..text.len().min(8)])),
        };
        Self { word, mask, text: text.into() }
    }

    /// If `path` begins with this segment, what follows its slash.
    #[inline(always)]
    pub(super) fn strip<'a>(&self, path: &'a [u8]) -> Option<Option<&'a [u8]>> {
        let (start, after) = path.split_at_checked(self.text.len())?;
        let is_same = first_word(path) & self.mask == self.word
            && after.first().is_none_or(|next| *next == b'/')
            && (start.len() <= 8 || *start == *self.text);
        is_same.then(|| after.get(1..))
    }
}

#[cfg(all(test, not(sentinel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn words_find_what_bytes_do() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let bytes = [b'a', b'a', b'a', b'a', b'a', b'/', b'.', b'0', 0, 0xAF];
            let path: Vec<u8> =
                (0..random.usize(0..24)).map(|_| bytes[random.usize(..10)]).collect();
            let (segment, rest) = split(&path);
            assert_eq!(Some(segment), path.split(|byte| *byte == b'/').next());

            let mut text = path[..random.usize(0..=path.len())].to_vec();
            if !text.is_empty() && random.bool() {
                let at = random.usize(..text.len());
                text[at] = bytes[random.usize(..10)];
            }
            assert_eq!(Literal::new(&text).strip(&path), (text == segment).then_some(rest));
        }
    }
}
