//! Where markup ends. This is the serial part of reading, so it checks nothing.

use memchr::{memchr, memmem};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Token {
    Text,
    Start,
    Empty,
    End,
    Doctype,
    /// A comment, a processing instruction or CDATA.
    Other,
}

/// The token at the start of `bytes`, and its length; `None` unless it ends there.
#[inline]
pub fn token(bytes: &[u8]) -> Option<(Token, usize)> {
    let until = |from: usize, end: &[u8]| {
        Some((Token::Other, from + memmem::find(bytes.get(from..)?, end)? + end.len()))
    };
    match bytes {
        [b'<', b'/', ..] => Some((Token::End, bytes.iter().position(|byte| *byte == b'>')? + 1)),
        [b'<', b'?', ..] => until(2, b"?>"),
        [b'<', b'!', b'-', ..] => until(4, b"-->"),
        [b'<', b'!', b'[', ..] => until(9, b"]]>"),
        [b'<', b'!', ..] => Some((Token::Doctype, tag_len(bytes)?)),
        [b'<', ..] => tag_len(bytes)
            .map(|len| (if bytes[len - 2] == b'/' { Token::Empty } else { Token::Start }, len)),
        _ => Some((Token::Text, memchr(b'<', bytes)?)),
    }
}

#[inline]
fn tag_len(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += bytes[at..].iter().position(|byte| matches!(byte, b'>' | b'"' | b'\''))? + 1;
        match bytes[at - 1] {
            b'>' => return Some(at),
            quote => at += memchr(quote, &bytes[at..])? + 1,
        }
    }
}

/// The name in a tag, with any prefix.
#[inline]
pub fn name(tag: &[u8]) -> &str {
    let tag = tag.strip_prefix(b"</").unwrap_or(&tag[1..]);
    let len =
        tag.iter().position(|byte| matches!(byte, b'>' | b'/' | ..=b' ')).unwrap_or(tag.len());
    str::from_utf8(&tag[..len]).unwrap_or_default()
}

/// How far an element goes.
pub enum Extent {
    Whole(usize),
    /// It has a tag in it that the caller has stopped at.
    Stopped,
    Unfinished,
}

/// That of the element at the start of `bytes`.
#[inline]
pub fn element(bytes: &[u8], stops_at: impl Fn(&[u8]) -> bool) -> Extent {
    let (mut at, mut depth) = (0, 0usize);
    while let Some((kind, len)) = token(&bytes[at..]) {
        match kind {
            Token::Start | Token::Empty if at > 0 && stops_at(&bytes[at..]) => {
                return Extent::Stopped;
            }
            Token::Start => depth += 1,
            Token::End => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += len;
        if depth == 0 {
            return Extent::Whole(at);
        }
    }
    Extent::Unfinished
}
