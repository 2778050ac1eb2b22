//! Chunks that would not fit in memory: wide records, and items that become many.

use std::path::Path;

use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::Folder;

use crate::stream::*;

/// Rows from 1 on, each with this many kilobytes of padding.
fn padded(kilobytes: &[usize]) -> String {
    (1..).zip(kilobytes).map(|(id, width)| format!("{id},x{}\n", "x".repeat(width << 10))).collect()
}

#[test]
fn a_chunk_of_wide_records_ends_early_and_is_cut_the_same_again() {
    #[chunk(size = 4)]
    fn copy(input: &Path, stream: &Stream) -> Result<Counts> {
        Csv::read(input).map(|(id, _): (u32, String)| id).write(stream.sink::<false>())
    }
    #[job]
    fn job(
        #[param(from = (Path::new(""), &Stream::default()))] with: (&Path, &Stream),
    ) -> Result<Counts> {
        copy(with.0, with.1)
    }
    let (folder, stream) = (Folder::default(), Stream::of(10).flaky(WRITE, &[5, 7]));
    let mut harness = Harness::new::<job>();
    // The records of a chunk that has failed may shrink or grow.
    for widths in [
        [0, 0, 0, 0, 1100, 1100, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 3000, 0, 0, 0],
    ] {
        let input = folder.write("in.csv", padded(&widths));
        harness.run(|| job((&input, &stream))).unwrap();
    }
    assert_eq!(stream.write_starts(), [1, 5, 5, 7, 7]);
    stream.assert_written_except(&[]);
}

#[test]
fn a_joined_record_is_as_wide_as_both_of_its_sides() {
    let (folder, stream) = (Folder::default(), Stream::of(5));
    let input = folder.write("in.csv", padded(&[600; 5]));
    let side = || Csv::read::<(u32, String)>(&input);
    let id = |joined| if let Joined::Both((id, _), _) = joined { id } else { 0 };
    let joined = side().merge_join(side(), |row| row.0, |row| row.0);
    joined.map(id).write(stream.sink::<false>()).unwrap();
    assert_eq!(stream.write_starts(), [1, 3, 5]);
    stream.assert_written_except(&[]);
}
