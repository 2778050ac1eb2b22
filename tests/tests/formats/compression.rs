//! Compressed files as other tools read and write them.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use batch_core::Status;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

use crate::recorded;

/// As Python's `zlib.decompress` and `zstandard.decompress` read: the first member or frame only,
/// and the latter by the length in its header. Both check the checksum.
#[track_caller]
fn first_member(path: &Path) -> String {
    let (packed, mut text) = (fs::read(path).unwrap(), String::new());
    let mut rest = &packed[..];
    if path.extension().unwrap() == "gz" {
        flate2::bufread::GzDecoder::new(&mut rest).read_to_string(&mut text).unwrap();
    } else {
        let decoder = zstd::Decoder::with_buffer(&mut rest).unwrap();
        decoder.single_frame().read_to_string(&mut text).unwrap();
        let declared = zstd::zstd_safe::get_frame_content_size(&packed).unwrap();
        assert_eq!(declared, Some(text.len() as u64));
    }
    assert!(rest.is_empty(), "{} bytes follow the first member", rest.len());
    text
}

/// Runs that repeat at every short distance, since a piece must not count on those before it.
fn lines(count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(8);
    let line = |number| {
        let word: String = (0..rng.usize(1..10)).map(|_| rng.alphanumeric()).collect();
        format!("{}{number}", word.repeat(rng.usize(1..30)))
    };
    (0..count).map(line).collect()
}

fn joined(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

#[test]
fn output_is_one_member() {
    let folder = Folder::default();
    // The last is larger than a compressor's window.
    for lines in [lines(0), lines(1), lines(30_000), vec![lines(40_000).concat()]] {
        for path in ["out.gz", "out.zst"].map(|name| folder.path(name)) {
            lines
                .clone()
                .write(Lines::create(&path).title("top").footer(|_| "end".into()))
                .unwrap();
            assert!(first_member(&path) == format!("top\n{}end\n", joined(&lines)));
        }
    }
}

#[test]
fn output_is_one_member_after_a_crash_at_any_checkpoint() {
    let lines = lines(9);
    for extension in ["gz", "zst"] {
        for write in 1.. {
            let (folder, mut harness) = (Folder::default(), Harness::new::<recorded>());
            let path = |name| folder.path(format!("{name}.{extension}"));
            let body = || lines.clone().write(Lines::create(path("out")).roll_every(6));
            let first = harness.crash_at(Point::BeforeWrite(write)).run(|| recorded(&body));
            let is_done = first.is_ok_and(|first| first.status == Status::Completed);
            if !is_done {
                let second = harness.run(|| recorded(&body)).unwrap();
                assert_eq!(second.status, Status::Completed, "{:?}", second.error);
            }
            assert_eq!(first_member(&path("out-0001")), joined(&lines[..6]));
            assert_eq!(first_member(&path("out-0002")), joined(&lines[6..]));
            if is_done {
                assert!(write > 6);
                break;
            }
        }
    }
}

#[test]
fn gzip_input_may_have_many_members_and_end_in_zeros() {
    let member = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let read = |parts: &[Vec<u8>]| {
        let (folder, mut lines) = (Folder::default(), Vec::<String>::new());
        Lines::read(folder.write("in.gz", parts.concat())).write(&mut lines).map(|_| lines)
    };
    for zeros in [0, 1, 9, 100_000] {
        let parts = [member("a\n"), member(""), member("b\n"), vec![0; zeros]];
        assert_eq!(read(&parts).unwrap(), ["a", "b"]);
    }
    let holed = read(&[member("a\n"), vec![0; 512], member("b\n")]);
    assert_mentions(holed.unwrap_err(), &["in.gz", "zeros between its parts"]);
    assert_mentions(read(&[member("a\n"), b"and more".into()]).unwrap_err(), &["in.gz"]);
}
