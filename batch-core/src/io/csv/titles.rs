//! Telling titles above a header from records, which must never be dropped.

/// More rows of one width than this are a table.
const MOST_TITLES_ALIKE: usize = 10;

type Cells<'a> = &'a [String];

/// The rows around a header.
pub struct Top<'a> {
    pub above: Vec<Cells<'a>>,
    /// Whether an empty line lies between those and the header.
    pub set_apart: bool,
    pub header: Cells<'a>,
    /// The first records.
    pub below: Vec<Cells<'a>>,
}

impl Top<'_> {
    /// The first row above that may be a record, and why.
    pub fn doubt(&self) -> Option<(usize, &'static str)> {
        let above: Vec<_> = self.above.iter().map(|row| outline(row)).collect();
        let below: Vec<_> = self.below.iter().map(|row| outline(row)).collect();
        let columns = outline(self.header).len();
        let why = |(index, row): (usize, &Vec<Kind>)| {
            let alike = above.iter().filter(|other| other.len() == row.len()).count();
            if row.len() >= columns {
                Some((index, "is as wide as"))
            } else if self.is_like_records(row, columns, &below) {
                Some((index, "looks like a record, and is above"))
            } else {
                (alike > MOST_TITLES_ALIKE).then_some((index, "starts a table above"))
            }
        };
        above.iter().enumerate().find_map(why)
    }

    /// Whether `row` is like a record that lacks some columns. Titles are often a name and a value,
    /// so one that starts with words must have most of the columns.
    fn is_like_records(&self, row: &[Kind], columns: usize, records: &[Vec<Kind>]) -> bool {
        let is_wide = match row.first() {
            Some(Kind::Figures) => row.len() > 1 || columns == 2,
            Some(Kind::Words) => row.len() > 1 && row.len() * 2 > columns,
            Some(Kind::Label) | None => false,
        };
        let is_part_of = |record: &Vec<Kind>| {
            let mut kinds = record.iter();
            row.iter().all(|kind| kinds.any(|other| other == kind))
                && (!self.set_apart || record.first() == row.first())
        };
        is_wide && (records.is_empty() || records.iter().any(is_part_of))
    }
}

#[derive(PartialEq)]
enum Kind {
    /// A number, a date or a time.
    Figures,
    /// As in `Account:`.
    Label,
    Words,
}

/// The kinds of the cells that hold anything.
fn outline(row: Cells) -> Vec<Kind> {
    let kind = |cell: &str| match cell {
        _ if cell.ends_with([':', '：']) => Kind::Label,
        _ if cell.contains(char::is_alphabetic) => Kind::Words,
        _ => Kind::Figures,
    };
    row.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty()).map(kind).collect()
}
