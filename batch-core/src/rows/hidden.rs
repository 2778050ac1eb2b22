//! Reading rows of a type that hides its fields. Trials show what each column is wanted as, and its
//! cells are made that before serde buffers them.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::json::Audit;
use super::names::{former_names, misspellings, respellings};
use super::numbers::check_digits;
use super::read::{Give, Reading};
use super::trial::{DECOY, Heard, check_kept, is_at_risk, listen};
use super::{Cell, CellError, Cells, Field, Kind, Mapping, Problem, Shape, find_name};
use crate::engine::other_columns;

/// What has been learnt, for each variant that a tag has named.
#[derive(Debug, Default)]
pub struct Plans(RwLock<Vec<Arc<Plan>>>);

/// More than that are no variants.
const MOST_PLANS: usize = 256;

#[derive(Debug)]
struct Plan {
    /// The cells that a row must have for it to hold.
    tags: Vec<(usize, Cell<'static>)>,
    keys: Vec<String>,
    roles: Vec<Role>,
    /// Whether a column's type may differ from row to row.
    is_untagged: bool,
    /// For what JSON the cells hold.
    audits: Vec<Audit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Unread,
    /// Its type is not hidden.
    Open,
    Hidden {
        kind: Kind,
        takes_null: bool,
    },
}

/// What serde gets for a column.
#[derive(Clone)]
enum Offer {
    /// The row's cell, as any type would get it.
    Own,
    Ready(Cell<'static>),
    Document(String),
    Decoy,
}

struct Trial<'a> {
    mapping: &'a Mapping,
    row: &'a mut dyn Cells,
    /// `None` if it cannot be read.
    cells: Vec<Option<Cell<'static>>>,
    offers: Vec<Offer>,
}

impl Plans {
    pub fn read<T: DeserializeOwned>(
        &self,
        mapping: &Mapping,
        row: &mut dyn Cells,
    ) -> Result<T, CellError> {
        let cells =
            Vec::from_iter((0..row.width()).map(|at| row.cell(at).ok().map(Cell::into_owned)));
        let fits = |plan: &&Arc<Plan>| {
            plan.roles.len() == cells.len()
                && plan.tags.iter().all(|(column, tag)| cells[*column].as_ref() == Some(tag))
        };
        let known = self.0.read().iter().find(fits).cloned();
        let mut trial = Trial { mapping, row, offers: vec![Offer::Own; cells.len()], cells };
        if let Some(plan) = known {
            return trial.read(&plan);
        }
        let plan = trial.learn::<T>();
        // Only a row that fits has let every field speak.
        let item = trial.read(&plan)?;
        trial.check_filled::<T>(&plan)?;
        let mut plans = self.0.write();
        if plans.len() < MOST_PLANS {
            plans.push(plan.into());
        }
        Ok(item)
    }
}

impl Trial<'_> {
    fn run<T: DeserializeOwned>(&mut self, keys: &[String], first: usize) -> Result<T, CellError> {
        let mut reading = Reading::new(self.mapping, self, &[]);
        (reading.keys, reading.first) = (keys, first);
        reading.run()
    }

    /// Whether the row fits with `offer` in `column`, which comes first, and what the type says.
    fn ask<T: DeserializeOwned>(
        &mut self,
        keys: &[String],
        column: usize,
        offer: Offer,
    ) -> (bool, Heard) {
        let usual = std::mem::replace(&mut self.offers[column], offer);
        let outcome = listen(|| self.run::<T>(keys, column).is_ok());
        self.offers[column] = usual;
        outcome
    }

    /// The first of `names` that the type wants and that no column has, tried in `column`.
    fn find_field<T: DeserializeOwned>(
        &mut self,
        keys: &[String],
        column: usize,
        names: impl IntoIterator<Item = String>,
    ) -> Option<String> {
        let mut tried = keys.to_vec();
        names.into_iter().filter(|name| !keys.contains(name)).find(|name| {
            tried[column].clone_from(name);
            self.ask::<T>(&tried, column, Offer::Decoy).1.is_wanted()
        })
    }

    /// A field speaks only once those before it are content, so this goes round until none does.
    fn learn<T: DeserializeOwned>(&mut self) -> Plan {
        let width = self.cells.len();
        let mut plan = Plan {
            tags: Vec::new(),
            keys: self.mapping.keys.clone(),
            roles: vec![Role::Unread; width],
            is_untagged: false,
            audits: (0..width).map(|_| Audit::default()).collect(),
        };
        // The first cell names the variant.
        if matches!(Shape::of::<T>().kind, Kind::Choice(_)) && self.mapping.variant.is_none() {
            plan.tags.extend(self.cells.first().cloned().flatten().map(|tag| (0, tag)));
        }
        let mut before = Vec::new();
        while before != plan.roles {
            before.clone_from(&plan.roles);
            for column in (0..width).filter(|&column| before[column] == Role::Unread) {
                let _ = self.prepare(&plan);
                self.learn_column::<T>(&mut plan, column);
            }
        }
        plan
    }

    fn learn_column<T: DeserializeOwned>(&mut self, plan: &mut Plan, column: usize) {
        let (_, mut heard) = self.ask::<T>(&plan.keys, column, Offer::Decoy);
        if let Some(name) = plan.keys.get(column).filter(|_| !heard.is_wanted()) {
            let missing = find_name(name, heard.missing.as_slice()).map(String::from);
            let names = missing.into_iter().chain(respellings(name));
            let Some(key) = self.find_field::<T>(&plan.keys, column, names) else { return };
            plan.keys[column] = key;
            (_, heard) = self.ask::<T>(&plan.keys, column, Offer::Decoy);
        }
        plan.is_untagged |= heard.is_untagged || heard.kinds.len() > 1;
        plan.tags
            .extend(self.cells[column].clone().filter(|_| heard.is_tag()).map(|tag| (column, tag)));
        plan.roles[column] = match heard.kinds[..] {
            _ if heard.is_open => Role::Open,
            [] => Role::Unread,
            [first, ref others @ ..] => Role::Hidden {
                kind: if others.iter().all(|&other| other == first) {
                    first
                } else {
                    Kind::Unknown
                },
                takes_null: first != Kind::Map
                    && !self
                        .ask::<T>(&plan.keys, column, Offer::Ready(Cell::Null))
                        .1
                        .refused_null
                        .contains(&first),
            },
        };
    }

    /// Makes each cell what it is wanted as, and returns the first that cannot be.
    fn prepare(&mut self, plan: &Plan) -> Result<(), CellError> {
        let mut outcome = Ok(());
        for (column, (&role, cell)) in plan.roles.iter().zip(&self.cells).enumerate() {
            self.offers[column] = match (role, cell) {
                (Role::Unread, None) => Offer::Ready(Cell::Null),
                (Role::Open, _) | (_, None | Some(Cell::Json(_) | Cell::Bytes(_))) => Offer::Own,
                (Role::Unread, _) if plan.is_untagged => Offer::Own,
                (Role::Unread, Some(Cell::Null)) if self.mapping.spelling.is_some() => Offer::Own,
                (Role::Unread, Some(cell)) => Offer::Ready(cell.clone()),
                (Role::Hidden { kind, takes_null }, Some(cell)) => {
                    convert(self.mapping, cell, kind, takes_null).unwrap_or_else(|error| {
                        outcome =
                            std::mem::replace(&mut outcome, Ok(())).and(Err(error.at(column, "")));
                        Offer::Own
                    })
                }
            };
        }
        outcome
    }

    fn read<T: DeserializeOwned>(&mut self, plan: &Plan) -> Result<T, CellError> {
        self.prepare(plan)?;
        let (item, clean) = listen(|| self.run::<T>(&plan.keys, 0));
        let item = item.map_err(|error| self.blame_null(plan, &clean, error))?;
        for column in 0..self.cells.len() {
            self.check::<T>(plan, column, &clean).map_err(|error| error.at(column, ""))?;
        }
        Ok(item)
    }

    /// serde does not say which of its buffered values was null.
    fn blame_null(&self, plan: &Plan, heard: &Heard, error: CellError) -> CellError {
        let is_guilty = |&column: &usize| {
            matches!(plan.roles[column], Role::Hidden { takes_null: false, .. })
                && matches!(self.offers[column], Offer::Ready(Cell::Null))
        };
        match (0..self.cells.len()).find(is_guilty) {
            Some(column) if !heard.refused_null.is_empty() && error.column().is_none() => {
                error.at(column, "")
            }
            _ => error,
        }
    }

    /// Fails if the item lacks any part of the cell in `column`.
    fn check<T: DeserializeOwned>(
        &mut self,
        plan: &Plan,
        column: usize,
        clean: &Heard,
    ) -> Result<(), CellError> {
        let role = plan.roles[column];
        let text = match &self.cells[column] {
            None | Some(Cell::Null) => return Ok(()),
            Some(Cell::Text(text) | Cell::Json(text)) => text,
            Some(_) => "",
        };
        if role != Role::Unread && text.starts_with(['{', '[', '"']) {
            let is_json = matches!(self.cells[column], Some(Cell::Json(_)));
            let (text, keys) = (text.to_owned(), &plan.keys);
            if is_json || (role == Role::Open && self.mapping.spelling.is_none()) {
                let mut ask = |text| self.ask::<T>(keys, column, Offer::Document(text));
                plan.audits[column].check(&text, None, &mut ask)?;
            }
        } else if role != Role::Open
            && matches!(self.offers[column], Offer::Own)
            && let digits = self.mapping.spelling.as_ref().and_then(|_| check_digits(text).err())
            && (digits.is_some() || is_at_risk(text))
        {
            let text = text.to_owned();
            let kinds = self.ask::<T>(&plan.keys, column, Offer::Decoy).1.kinds;
            check_kept(&kinds, &text)?;
            let is_taken = |kind: &&Kind| matches!(kind, Kind::Decimal | Kind::Text);
            if kinds.iter().find(is_taken) == Some(&Kind::Decimal) {
                digits.map_or(Ok(()), Err)?;
            }
        }
        // serde makes `None` of a flattened `Option` that does not fit, and then no value matters.
        if clean.complaints > 0 && !plan.is_untagged && matches!(role, Role::Hidden { .. }) {
            let (fits, heard) = self.ask::<T>(&plan.keys, column, Offer::Decoy);
            match clean.missing {
                _ if !fits || heard.complaints > clean.complaints => {}
                Some(field) => return Err(Problem::Unfilled(field.into()).into()),
                None => {
                    let what = "no value, since the rest of its flattened `Option` does not fit";
                    return Err(CellError::expected(what));
                }
            }
        }
        Ok(())
    }

    /// serde cannot list the fields. So an `Option` with no column is looked for under the names that
    /// earlier runs have read, and those that an unread column may have had.
    fn check_filled<T: DeserializeOwned>(&mut self, plan: &Plan) -> Result<(), CellError> {
        let clean = self.hear_with::<T>(&plan.keys, &[]);
        let (mut read, mut names) = (Vec::new(), Vec::new());
        for (key, role) in plan.keys.iter().zip(&plan.roles) {
            if *role == Role::Unread {
                // One reading shows whether the type wants any of them.
                let all = [former_names(key), misspellings(key)].concat();
                let heard =
                    self.hear_with::<T>(&plan.keys, &Vec::from_iter(all.iter().chain(&all)));
                let is_heard =
                    heard.complaints != clean.complaints || heard.doubled != clean.doubled;
                names
                    .extend(all.into_iter().filter(|name| is_heard || clean.missing == Some(name)));
            // Unlike a map, a field objects to a second value.
            } else if self.hear_with::<T>(&plan.keys, &[key]).doubled > clean.doubled {
                read.push(key.as_str());
            }
        }
        // A query's columns are the program's own choice.
        if self.mapping.spelling.is_some() {
            names.extend(other_columns(&read).map_err(|error| Problem::Unfit(error.to_string()))?);
        }
        names.retain(|name| !self.mapping.optional.contains(name) && !plan.keys.contains(name));
        let is_unfilled = |name: &String| {
            let once = self.hear_with::<T>(&plan.keys, &[name]);
            let takes_null =
                once.doubled == clean.doubled && once.refused_null == clean.refused_null;
            (clean.missing == Some(name) && !plan.is_untagged)
                || (takes_null
                    && self.hear_with::<T>(&plan.keys, &[name, name]).doubled > clean.doubled)
        };
        names
            .into_iter()
            .find(is_unfilled)
            .map_or(Ok(()), |name| Err(Problem::Unfilled(name).into()))
    }

    /// What the type says of the row with `more` columns, which are null.
    fn hear_with<T: DeserializeOwned>(&mut self, keys: &[String], more: &[&String]) -> Heard {
        let keys = Vec::from_iter(keys.iter().chain(more.iter().copied()).cloned());
        let width = self.cells.len();
        self.cells.resize(width + more.len(), None);
        self.offers.resize(width + more.len(), Offer::Ready(Cell::Null));
        let (_, heard) = listen(|| self.run::<T>(&keys, 0));
        self.cells.truncate(width);
        self.offers.truncate(width);
        heard
    }
}

fn convert(
    mapping: &Mapping,
    cell: &Cell,
    kind: Kind,
    takes_null: bool,
) -> Result<Offer, CellError> {
    let is_text = matches!(kind, Kind::Text | Kind::Path | Kind::Map | Kind::Unknown);
    let standard = |field: Field| {
        Ok(Offer::Ready(match kind {
            Kind::Bool => Cell::Bool(bool::deserialize(field)?),
            Kind::Integer { .. } => Cell::from_integer(i128::deserialize(field)?),
            Kind::Float { .. } => Cell::Float(f64::deserialize(field)?),
            Kind::Text | Kind::Path => Cell::Text(field.0.to_owned().into()),
            Kind::Decimal | Kind::Date | Kind::DateTime | Kind::Time | Kind::Timestamp => {
                Cell::Text(field.standard(kind)?.into_owned().into())
            }
            _ => return Ok(Offer::Own),
        }))
    };
    match (cell, &mapping.spelling) {
        (Cell::Null, Some(_)) if is_text && !takes_null => Ok(Offer::Own),
        (Cell::Null, _) => Ok(Offer::Ready(Cell::Null)),
        (Cell::Text(text), Some(_)) if !is_text && text.trim().is_empty() => {
            Ok(Offer::Ready(Cell::Null))
        }
        (Cell::Text(text), Some(spelling)) => standard(Field(text, spelling)),
        _ => cell.as_field(standard),
    }
}

impl Give for &mut Trial<'_> {
    fn width(&self) -> usize {
        self.cells.len()
    }

    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError> {
        match &self.offers[column] {
            Offer::Own => self.mapping.give_cell(self.row, column, seed),
            Offer::Ready(cell) => seed.deserialize(Ready(cell)),
            Offer::Document(text) => seed.deserialize(Cell::Json(text.into())),
            Offer::Decoy => seed.deserialize(DECOY),
        }
    }
}

/// A cell that needs no more checks.
struct Ready<'a>(&'a Cell<'a>);

impl<'de> Deserializer<'de> for Ready<'_> {
    type Error = CellError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match self.0 {
            Cell::Decimal(text) if let Ok(value) = text.parse() => visitor.visit_u64(value),
            Cell::Decimal(text) | Cell::Text(text) => visitor.visit_str(text),
            other => other.clone().deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if *self.0 == Cell::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }
}
