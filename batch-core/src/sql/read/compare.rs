//! Conditions on a key that agree with `ORDER BY`, and that an index can serve.

use crate::sql::driver::{Column, Driver, placeholders};

pub struct KeyColumn {
    pub quoted: String,
    /// An extension's operators are found only on the search path. Without them a `citext` is
    /// compared as text, while `ORDER BY` goes by the type itself.
    schema: Option<String>,
}

impl KeyColumn {
    pub fn new(column: &Column, driver: &dyn Driver) -> Self {
        let schema = column.extension.as_ref().map(|schema| driver.quote(schema));
        Self { quoted: driver.quote(&column.name), schema }
    }

    fn compare(&self, operator: &str, parameter: usize) -> String {
        match &self.schema {
            Some(schema) => format!("{} OPERATOR({schema}.{operator}) ${parameter}", self.quoted),
            None => format!("{} {operator} ${parameter}", self.quoted),
        }
    }
}

/// Whether `key` can be compared as a row, which has one operator for all its columns.
pub fn is_plain(key: &[KeyColumn]) -> bool {
    key.iter().all(|column| column.schema.is_none())
}

/// `key` against the parameters from the number `first` on, by `=`, `<`, `<=` or `>=`.
pub fn compare(key: &[KeyColumn], operator: &str, first: usize) -> String {
    match key {
        [] => "TRUE".into(),
        [only] => only.compare(operator, first),
        [head, rest @ ..] if operator == "=" => {
            format!("{} AND {}", head.compare("=", first), compare(rest, "=", first + 1))
        }
        _ if is_plain(key) => {
            let names: Vec<_> = key.iter().map(|column| &*column.quoted).collect();
            let values = placeholders(first..first + key.len());
            format!("({}) {operator} ({values})", names.join(", "))
        }
        [head, rest @ ..] => format!(
            "{} AND ({} OR {})",
            head.compare(&format!("{}=", &operator[..1]), first),
            head.compare(&operator[..1], first),
            compare(rest, operator, first + 1)
        ),
    }
}
