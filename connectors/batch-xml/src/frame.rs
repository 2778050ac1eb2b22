//! Finding the records, and keeping what their ancestors say.

use batch_core::connect::format::{Bounds, Framer, count_line_breaks};
use batch_core::connect::quoted;
use batch_core::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::Xml;
use crate::names::{is_alike, split, uri_of};
use crate::scan::{Extent, Token, element, name, token};
use crate::tree::{MOST_DEPTH, Tree};

/// It is in every checkpoint.
const MOST_CONTEXT_BYTES: usize = 1 << 20;
/// Heads exported rejects, which have lost their ancestors' values.
pub const REJECTS_MARK: &str = "<?batch-rejects?>";
const CUT_OFF: &str = "the file ends before its elements do, so it may have been cut off";

/// A point between records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// The path of the records: each local name, and any namespace.
    steps: Vec<(String, Option<String>)>,
    /// The names that fields want from ancestors. One that follows `..` has the number of those.
    wanted: Vec<(String, usize)>,
    open: Vec<Ancestor>,
    /// Whether a child of the last of those may be a record.
    is_at_parent: bool,
    seen: Seen,
    ignores_namesakes: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    root: bool,
    parent: bool,
    record: bool,
    /// Any element inside the root.
    child: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Ancestor {
    tag: String,
    /// Its children that are wanted, as they were written.
    kept: String,
    /// How far below it the last record was, if any.
    record_depth: Option<usize>,
    is_parent: bool,
}

impl Place {
    /// The start of a file, for a type whose fields have these `paths`.
    pub fn new(xml: &Xml, paths: &[&str]) -> Result<Self> {
        let step = |step: &str| {
            ensure!(
                !split(step).1.is_empty(),
                "{} is no path of elements, such as `payments/payment`",
                quoted(&xml.records)
            );
            Ok((split(step).1.to_owned(), uri_of(step, &xml.namespaces)?.map(String::from)))
        };
        let steps: Vec<_> =
            xml.records.trim_matches('/').split('/').map(step).collect::<Result<_>>()?;
        let mut wanted = Vec::new();
        for path in paths.iter().filter(|path| path.starts_with("..")) {
            let ups = path.split('/').take_while(|step| *step == "..").count();
            let names = path.split('/').skip(ups).map(|step| split(step).1.to_owned());
            wanted.extend(names.zip(std::iter::once(ups).chain(std::iter::repeat(0))));
        }
        Ok(Self {
            is_at_parent: steps.len() == 1,
            steps,
            wanted,
            open: Vec::new(),
            seen: Seen::default(),
            ignores_namesakes: xml.ignores_namesakes,
        })
    }

    pub fn wants_ancestors(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The start tags of the open elements, from the root on.
    pub fn tags(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.open.iter().map(|ancestor| ancestor.tag.as_str())
    }

    /// The same, each with what has been kept of it.
    pub fn context(&self) -> String {
        self.open.iter().flat_map(|ancestor| [ancestor.tag.as_str(), &ancestor.kept]).collect()
    }

    /// Whether a `tag` inside so many of the open elements is the step that has `later` ones after it.
    #[inline]
    fn is_step(&self, later: usize, tag: &[u8], depth: usize) -> bool {
        let Some((local, uri)) = self.steps.iter().nth_back(later) else { return false };
        let is_in = |uri: &String| {
            let own = String::from_utf8_lossy(&tag[..token(tag).map_or(0, |(_, len)| len)]);
            let mut tree = Tree::default();
            tree.parse(&String::from_iter(self.tags().take(depth).chain([&*own]))).is_ok()
                && tree.last_element().and_then(|last| tree.uri(last, split(name(tag)).0))
                    == Some(uri)
        };
        is_alike(split(name(tag)).1, local) && uri.as_ref().is_none_or(is_in)
    }

    #[inline]
    fn is_record(&self, tag: &[u8]) -> bool {
        self.is_at_parent && self.is_step(0, tag, self.open.len())
    }

    /// Whether a `tag` that is no record has their name, inside their parent.
    fn is_namesake(&self, tag: &[u8]) -> bool {
        !self.ignores_namesakes
            && self.open.iter().any(|open| open.is_parent)
            && self.is_step(0, tag, self.open.len())
    }

    /// Whether a `tag` has the name of the records or of their parent.
    fn may_matter(&self, tag: &[u8]) -> bool {
        self.steps.iter().rev().take(2).any(|(local, _)| is_alike(split(name(tag)).1, local))
    }

    /// For each time that a `tag` is wanted, how far above the records that is.
    fn wants(&self, tag: &[u8]) -> impl Iterator<Item = usize> {
        self.wanted
            .iter()
            .filter(|(local, _)| is_alike(split(name(tag)).1, local))
            .map(|(_, ups)| *ups)
    }

    /// The length of the frame that starts with a tag of `len` bytes, and is no record.
    fn other_element(&self, bytes: &[u8], len: usize) -> Option<usize> {
        if self.open.is_empty() || self.may_matter(bytes) {
            return Some(len);
        }
        match element(bytes, |tag| self.may_matter(tag)) {
            Extent::Whole(whole) => Some(whole),
            Extent::Unfinished if self.wants(bytes).next().is_some() => None,
            _ => Some(len),
        }
    }

    #[inline]
    fn record(bytes: &[u8]) -> Option<Bounds> {
        let Extent::Whole(content) = element(bytes, |_| false) else { return None };
        let len = content
            + bytes[content..].iter().position(|byte| !byte.is_ascii_whitespace()).unwrap_or(0);
        Some(Bounds { content, len, line_breaks: count_line_breaks(&bytes[..len]), blank: false })
    }

    fn enter(&mut self, tag: &[u8]) -> Result<()> {
        ensure!(
            self.open.len() < MOST_DEPTH,
            "the elements are nested more than {MOST_DEPTH} levels deep"
        );
        self.open.push(Ancestor {
            tag: text(tag)?.into(),
            kept: String::new(),
            record_depth: None,
            is_parent: false,
        });
        self.look_around();
        Ok(())
    }

    fn leave(&mut self, tag: &[u8]) -> Result<()> {
        let open = self.open.pop().context("this end tag closes nothing")?;
        let (expected, found) = (name(open.tag.as_bytes()), name(tag));
        ensure!(
            expected == found,
            "expected the end of {}, found that of {}",
            quoted(expected),
            quoted(found)
        );
        self.look_around();
        Ok(())
    }

    fn look_around(&mut self) {
        let is_parent = |later: usize| {
            self.open
                .len()
                .checked_sub(later)
                .is_some_and(|depth| self.is_step(later, self.open[depth].tag.as_bytes(), depth))
        };
        self.is_at_parent = (1..self.steps.len()).all(is_parent);
        self.seen.parent |= self.is_at_parent;
        self.open.iter_mut().rev().take(1).for_each(|last| last.is_parent = self.is_at_parent);
    }

    fn keep(&mut self, element: &[u8]) -> Result<()> {
        let depth = self.open.last().and_then(|parent| parent.record_depth);
        ensure!(
            self.wants(element).all(|ups| Some(ups) != depth),
            "a field wants this {}, which comes after records that it belongs to; read their parent as the record",
            quoted(name(element))
        );
        self.open
            .iter_mut()
            .last()
            .map_or(Ok(()), |parent| text(element).map(|text| parent.kept += text))
    }
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).ok().context(
        "the text is not UTF-8; name the file's encoding, as in `.encoding(\"windows-1252\")`",
    )
}

impl Framer for Place {
    const HAS_ROWS: bool = false;

    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let needs_more = || if at_end { bail!(CUT_OFF) } else { Ok(None) };
        let is_last_text = bytes[0] != b'<' && (at_end || !bytes.ends_with(b"\r"));
        let Some((kind, len)) = token(bytes).or(is_last_text.then_some((Token::Text, bytes.len())))
        else {
            return needs_more();
        };
        let (start, is_outside) = (&bytes[..len], self.open.is_empty());
        let len = match kind {
            Token::Text if is_outside && !start.trim_ascii().is_empty() => {
                bail!(
                    "this is no XML, since text stands outside all elements: {}",
                    quoted(&String::from_utf8_lossy(start))
                )
            }
            Token::Doctype if start.contains(&b'[') || self.seen.root => {
                bail!(
                    "a DTD's declarations are never read, and could change the values; remove the DOCTYPE"
                )
            }
            Token::Other if start == REJECTS_MARK.as_bytes() && self.wants_ancestors() => {
                bail!(
                    "these rejects lack the values of their ancestors; put those in, and remove {REJECTS_MARK}"
                )
            }
            Token::Start | Token::Empty if is_outside && self.seen.root => {
                bail!("a second document starts here; give each a file of its own")
            }
            Token::Start | Token::Empty if self.is_record(bytes) => {
                return Self::record(bytes).map_or_else(needs_more, |record| Ok(Some(record)));
            }
            Token::Start | Token::Empty if self.is_namesake(bytes) => {
                bail!(
                    "this {} is deeper than the records; if it is one, leave their parent out of the path, and otherwise add `.ignore_namesakes()`",
                    quoted(name(bytes))
                )
            }
            Token::Start => match self.other_element(bytes, len) {
                Some(len) => len,
                None => return needs_more(),
            },
            _ => len,
        };
        Ok(Some(Bounds {
            content: 0,
            len,
            line_breaks: count_line_breaks(&bytes[..len]),
            blank: true,
        }))
    }

    fn frame_many(&self, mut bytes: &[u8], mut take: impl FnMut(Bounds) -> bool) {
        if self.open.last().is_none_or(|parent| parent.record_depth != Some(1)) {
            return;
        }
        while matches!(bytes, [b'<', next, ..] if !matches!(next, b'/' | b'!' | b'?'))
            && self.is_record(bytes)
            && let Some(record) = Self::record(bytes)
            && take(record)
        {
            bytes = &bytes[record.len..];
        }
    }

    fn after(&self, frame: &[u8]) -> Result<Option<Self>> {
        let Some((kind @ (Token::Start | Token::Empty | Token::End), len)) = token(frame) else {
            return Ok(None);
        };
        let is_record = kind != Token::End && self.is_record(frame);
        let seen = Seen {
            root: true,
            child: self.seen.child || !self.open.is_empty() && kind != Token::End,
            record: self.seen.record || is_record,
            ..self.seen
        };
        let (is_tag, is_wanted) =
            (len == frame.len() && kind != Token::Empty, self.wants(frame).next().is_some());
        let is_news = match is_record {
            true => self.open.last().is_some_and(|parent| parent.record_depth != Some(1)),
            false => is_tag || is_wanted || self.may_matter(frame),
        };
        if !is_news && seen == self.seen {
            return Ok(None);
        }
        let mut next = Self { seen, ..self.clone() };
        match kind {
            _ if is_record => (1..)
                .zip(next.open.iter_mut().rev())
                .for_each(|(depth, open)| open.record_depth = Some(depth)),
            Token::End => next.leave(frame)?,
            Token::Start if is_tag => next.enter(frame)?,
            _ if is_wanted => next.keep(frame)?,
            // An empty parent counts as one.
            Token::Empty => next.enter(frame).and_then(|()| next.leave(frame))?,
            _ => {}
        }
        let bytes: usize = next.open.iter().map(|open| open.tag.len() + open.kept.len()).sum();
        ensure!(
            bytes <= MOST_CONTEXT_BYTES,
            "the values that fields want from ancestors are more than 1 MiB"
        );
        Ok(Some(next))
    }

    fn check_end(&self) -> Result<()> {
        ensure!(self.open.is_empty(), CUT_OFF);
        ensure!(self.seen.root, "the file has no element, so its transfer may have failed");
        let path = |steps: &[(String, _)]| {
            Vec::from_iter(steps.iter().map(|(local, _)| local.as_str())).join("/")
        };
        match &self.steps[..] {
            _ if self.seen.record => Ok(()),
            [(local, _)] if self.seen.child => {
                bail!(
                    "the file has no `{local}`; if it may well have none, name their parent too, as in `parent/{local}`"
                )
            }
            [parents @ .., _] if !parents.is_empty() && !self.seen.parent => {
                bail!(
                    "the file has no `{}`, so it may be another kind of document, or in another namespace",
                    path(parents)
                )
            }
            _ => Ok(()),
        }
    }
}
