//! The one text, with the rest of a call's target, that may be enough to find its binding.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

use crate::call::{Call, Direction, Target};

/// A text this short lies wholly in its two ends.
const SHORT: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Shortcut<'a> {
    pub(super) text: &'a str,
    pub(super) summary: Summary,
}

/// Three words, which spare most lookups a visit to the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Summary {
    ends: (u64, u64),
    length_and_tag: u64,
}

/// The parts of a target that are not text, in one word.
#[inline(always)]
pub(super) fn tag(target: &Target<'_>) -> u32 {
    let flags = u8::from(target.grpc)
        | u8::from(target.name.is_some()) << 1
        | u8::from(target.template.is_some()) << 2;
    u32::from_le_bytes([target.direction as u8, target.method.0, flags, 0])
}

#[inline(always)]
fn ends(text: &[u8]) -> (u64, u64) {
    if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        (u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
    } else {
        (text.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0)
    }
}

impl<'a> Shortcut<'a> {
    /// `None` for a request that an extractor has named, as its path counts too.
    #[inline(always)]
    pub(super) fn of(
        target: &Target<'a>,
        call: &'a impl Call,
        ignores_paths: bool,
    ) -> Option<Self> {
        let text = match (target.direction, target.name, target.template) {
            (Direction::Internal, Some(name), _) => name,
            (_, Some(_), _) => return None,
            _ if target.grpc => call.path(),
            (_, None, Some(template)) => template,
            (Direction::Inbound, None, None) if ignores_paths => "",
            (_, None, None) => call.path(),
        };
        let length_and_tag = (text.len() as u64) << 32 | u64::from(tag(target));
        Some(Self { text, summary: Summary { ends: ends(text.as_bytes()), length_and_tag } })
    }

    #[inline(always)]
    pub(super) fn hash(&self, state: &RandomState) -> u64 {
        let (Summary { ends: (first, last), length_and_tag }, mut hasher) =
            (self.summary, state.build_hasher());
        if self.text.len() > SHORT {
            hasher.write(self.text.as_bytes());
        }
        hasher.write_u128(u128::from(first) << 64 | u128::from(last ^ length_and_tag));
        hasher.finish()
    }

    #[inline(always)]
    pub(super) fn is(&self, other: Shortcut<'_>) -> bool {
        self.summary == other.summary && (self.text.len() <= SHORT || self.text == other.text)
    }
}
