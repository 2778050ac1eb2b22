//! Rust values as the cells of a statement or a table.

use serde::Serialize;

use crate::rows::{Cell, CellError, CellSink, Label, is_list, write};

/// Gives `each` the fields of a struct, map, tuple or list, or else the one plain value.
#[inline]
pub fn for_each_field<T: Serialize + ?Sized>(
    row: &T,
    each: impl FnMut(Label, &Cell) -> Result<(), CellError>,
) -> Result<(), CellError> {
    struct Each<F>(F);

    impl<F: FnMut(Label, &Cell) -> Result<(), CellError>> CellSink for Each<F> {
        const NESTS: bool = true;

        #[inline]
        fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
            self.0(label, cell)
        }
    }

    write(row, &mut Each(each))
}

/// A statement's parameters.
pub fn parameters<T: Serialize + ?Sized>(values: &T) -> anyhow::Result<Vec<Cell<'static>>> {
    let (mut cells, mut is_unit) = (Vec::new(), false);
    let keep = |label: Label, cell: &Cell| {
        is_unit = cells.is_empty() && label.rust_type.trim_start_matches('&') == "()";
        cells.push(cell.clone().into_owned());
        Ok(())
    };
    if is_list::<T>() { for_each_field(&(values,), keep) } else { for_each_field(values, keep) }?;
    Ok(if is_unit { Vec::new() } else { cells })
}
