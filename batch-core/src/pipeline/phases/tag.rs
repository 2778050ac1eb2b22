//! Where an item comes from, in the eight bytes that go with it through a spill: a file's number, from
//! 1, whether the file has lines, and the number of the line or record.

use std::sync::Arc;

use batch_store::FileName;
use parking_lot::Mutex;

use crate::pipeline::parts::{Delivery, Files, Opening, Spot};
use crate::pipeline::spill::{Spills, Tag};

/// Of an item that sums up others.
pub const SUMMARY: Tag = 0;

const IS_LINE: Tag = 1 << 40;
const FILE_SHIFT: u32 = 41;

pub fn spot(tag: Tag, files: &[FileName]) -> Option<Spot<'_>> {
    let file = files.get(((tag >> FILE_SHIFT) as usize).checked_sub(1)?)?;
    Some(Spot { file: &file.0, number: tag % IS_LINE, is_line: tag & IS_LINE != 0 })
}

pub struct Tagger {
    spills: Arc<Spills>,
    unrecorded: Arc<Mutex<Files>>,
    /// The file of the last item, and its part of the tag.
    last: Option<(FileName, Tag)>,
}

impl Tagger {
    pub fn new(opening: &Opening) -> Self {
        Self { spills: opening.spills.clone(), unrecorded: opening.files.clone(), last: None }
    }

    #[inline]
    pub fn tag(&mut self, delivery: &Delivery, item: usize) -> Tag {
        let (origin, records) = (delivery.origins[item], delivery.records);
        if origin.summary {
            return SUMMARY;
        }
        if let Some(tag) = records.tag(origin.record) {
            return tag;
        }
        let Some(Spot { file, number, is_line }) = records.spot(origin.record) else {
            return delivery.tracker.number(origin) % IS_LINE;
        };
        let file = match &self.last {
            Some((last, part)) if last.0.as_os_str() == file.as_os_str() => *part,
            _ => self.turn_to(FileName(file.into())),
        };
        file | (IS_LINE * Tag::from(is_line)) | (number % IS_LINE)
    }

    #[cold]
    fn turn_to(&mut self, file: FileName) -> Tag {
        let number = self.spills.number_file(&file, &mut self.unrecorded.lock()) as Tag;
        self.last.insert((file, number << FILE_SHIFT)).1
    }
}
