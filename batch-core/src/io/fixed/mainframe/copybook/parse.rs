//! Sentences as a tree, with offsets.

use std::collections::HashMap;
use std::iter::Peekable;
use std::vec;

use anyhow::{Context, Result, bail, ensure};

use super::clauses::{Clauses, Inherited};
use super::words::{Sentence, sentences};
use super::{Content, Item, Occurs, Parsed, key};
use crate::connect::quoted;
use crate::rows::Cell;

const MOST_BYTES: usize = 1 << 24;
/// Levels that name values or other items, and are no part of a record.
const NO_FIELDS: [u8; 4] = [66, 77, 78, 88];

struct Parser {
    rest: Peekable<vec::IntoIter<(u8, Sentence)>>,
    items: Vec<Item>,
}

pub fn parse(text: String) -> Result<Parsed> {
    let mut all = Vec::new();
    for sentence in sentences(&text)? {
        match sentence.words[0].parse() {
            Ok(level @ 1..=49) => all.push((level, sentence)),
            Ok(level) if NO_FIELDS.contains(&level) => {
                let pictures = sentence
                    .words
                    .iter()
                    .filter(|word| ["PIC", "PICTURE"].contains(&&*word.to_ascii_uppercase()));
                ensure!(
                    pictures.count() <= usize::from(level == 77),
                    "line {} of the copybook: its period is missing",
                    sentence.line
                );
            }
            _ => bail!(
                "line {} of the copybook: expected a level number from 01 to 49, found {}",
                sentence.line,
                quoted(&sentence.words[0])
            ),
        }
    }
    ensure!(!all.is_empty(), "the copybook has no fields");
    let has_one_record =
        all[0].0 == 1 && all.len() > 1 && all[1..].iter().all(|(level, _)| *level > 1);
    let mut parser = Parser { rest: all.into_iter().peekable(), items: Vec::new() };
    match parser.rest.next_if(|_| has_one_record) {
        Some((level, sentence)) => parser.add(level, &sentence, 0, 0, Inherited::default())?,
        None => {
            parser.items.push(Item::default());
            parser.add_parts(0, 0, &Inherited::default())?;
        }
    }
    let items = parser.items;
    Ok(Parsed {
        text,
        has_views: items.iter().any(|item| item.is_view),
        has_counters: items[0].varies,
        items,
    })
}

impl Parser {
    /// Adds the item of a `sentence`, which follows the offset `end` unless it is a view, and then its parts.
    fn add(
        &mut self,
        level: u8,
        sentence: &Sentence,
        parent: usize,
        end: usize,
        inherited: Inherited,
    ) -> Result<()> {
        let place = || format!("line {} of the copybook", sentence.line);
        let clauses = Clauses::parse(&sentence.words[1..], inherited).with_context(place)?;
        let (index, item) =
            (self.items.len(), self.begin(level, &clauses, parent, end).with_context(place)?);
        self.items.push(item);
        if self.rest.peek().is_some_and(|(next, _)| *next > level) {
            ensure!(clauses.picture.is_none(), "{}: it has both a PIC and parts", place());
            self.add_parts(index, level, &clauses.inherited)?;
        } else {
            let item = &mut self.items[index];
            (item.content, item.width) = clauses.content().with_context(place)?;
            let is_repeated = clauses.is_repeated && matches!(item.content, Content::Text { .. });
            item.initial = clauses.initial.map(|value| match value {
                Cell::Text(text) if is_repeated => {
                    Cell::Text(text.chars().cycle().take(item.width).collect())
                }
                Cell::Bytes(bytes) if is_repeated => {
                    Cell::Bytes(bytes.iter().copied().cycle().take(item.width).collect())
                }
                once => once,
            });
        }
        let Item { start, width, occurs, .. } = &self.items[index];
        let extent = width.checked_mul(occurs.as_ref().map_or(1, |occurs| occurs.most));
        ensure!(
            extent.is_some_and(|extent| extent <= MOST_BYTES - start),
            "{}: the record is longer than 16 MiB",
            place()
        );
        Ok(())
    }

    fn begin(&mut self, level: u8, clauses: &Clauses, parent: usize, end: usize) -> Result<Item> {
        let siblings = self.items.get(parent).map_or(&[][..], |parent| &parent.parts);
        let first_view = siblings
            .iter()
            .rposition(|&part| !self.items[part].redefines)
            .map_or(&[][..], |first| &siblings[first..]);
        if let Some(name) = &clauses.redefines {
            let is_it = |part: &usize| {
                key(self.items[*part].name.as_deref().unwrap_or("FILLER")) == key(name)
            };
            ensure!(
                first_view.iter().any(is_it),
                "it redefines {name}, which is not the item before it"
            );
        }
        // Several records are views of one another.
        let redefined =
            first_view.first().copied().filter(|_| clauses.redefines.is_some() || level == 1);
        redefined.inspect(|&first| self.items[first].is_view = true);
        let counter =
            (!clauses.counter.is_empty()).then(|| self.counter(&clauses.counter)).transpose()?;
        ensure!(
            clauses.occurs.is_none_or(|(least, most)| least <= most && most > 0),
            "OCCURS has no valid count"
        );
        ensure!(clauses.occurs.is_some() || counter.is_none(), "DEPENDING ON needs OCCURS");
        Ok(Item {
            // The fields in a table need a name to be found under.
            name: clauses.name.clone().or_else(|| {
                (clauses.occurs.is_some() && clauses.picture.is_none()).then(|| "FILLER".into())
            }),
            parent,
            start: redefined.map_or(end, |first| self.items[first].start),
            occurs: clauses.occurs.map(|(least, most)| Occurs { least, most, counter }),
            redefines: redefined.is_some(),
            is_view: redefined.is_some(),
            varies: counter.is_some(),
            ..Item::default()
        })
    }

    fn lineage(&self, item: usize) -> impl Iterator<Item = &Item> {
        std::iter::successors(Some(item), |&item| (item > 0).then(|| self.items[item].parent))
            .map(|item| &self.items[item])
    }

    /// The field that has the first of these `names`, and is in groups that have the others.
    fn counter(&self, names: &[String]) -> Result<usize> {
        let has = |item: &Item, name: &String| item.name.as_deref().map(key) == Some(key(name));
        let is_it = |&item: &usize| {
            has(&self.items[item], &names[0])
                && names.iter().all(|name| self.lineage(item).any(|item| has(item, name)))
        };
        let [counter] = Vec::from_iter((0..self.items.len()).filter(is_it))[..] else {
            bail!("it depends on {}, which must be exactly one field before it", names[0]);
        };
        ensure!(
            matches!(self.items[counter].content, Content::Number(..))
                && self.lineage(counter).all(|item| item.occurs.is_none()),
            "its counter {} must be a number that is in no table",
            names[0]
        );
        Ok(counter)
    }

    fn add_parts(&mut self, group: usize, level: u8, inherited: &Inherited) -> Result<()> {
        let mut end = self.items[group].start;
        while let Some((level, sentence)) = self.rest.next_if(|(next, _)| *next > level) {
            let index = self.items.len();
            self.add(level, &sentence, group, end, inherited.clone())?;
            end = end.max(self.items[index].start + self.items[index].extent());
            self.items[group].parts.push(index);
        }
        let parts = || self.items[group].parts.iter().map(|&part| (part, &self.items[part]));
        if let Some((_, view)) = parts().find(|(_, part)| part.varies && part.is_view) {
            bail!(
                "{} has DEPENDING ON and shares its bytes with another item; read it with a copybook of its own",
                view.name.as_deref().unwrap_or("FILLER")
            );
        }
        let deeper = parts()
            .filter(|(_, part)| part.occurs.is_none())
            .flat_map(|(_, part)| part.names.clone());
        let mut names = unique(deeper);
        names.extend(unique(
            parts().filter_map(|(index, part)| Some((key(part.name.as_ref()?), Some(index)))),
        ));
        let varies = parts().any(|(_, part)| part.varies);
        let item = &mut self.items[group];
        (item.width, item.names, item.varies) = (end - item.start, names, item.varies || varies);
        Ok(())
    }
}

fn unique(
    names: impl Iterator<Item = (Vec<u8>, Option<usize>)>,
) -> HashMap<Vec<u8>, Option<usize>> {
    let mut all = HashMap::new();
    for (name, item) in names {
        all.entry(name).and_modify(|known| *known = None).or_insert(item);
    }
    all
}
