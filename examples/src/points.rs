use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

const MOST_POINTS: u32 = 1_000_000;

#[derive(Deserialize, Serialize)]
struct Member {
    id: String,
    kind: String,
    /// 1 if points are due.
    status: String,
    points: u32,
}

fn award(member: Member) -> Result<Member> {
    ensure!(
        member.points <= MOST_POINTS,
        "{} points are more than the limit of {MOST_POINTS}",
        member.points
    );
    if member.status != "1" {
        return Ok(member);
    }
    let gain = match member.kind.as_str() {
        "G" => 100,
        "N" => 10,
        _ => 0,
    };
    Ok(Member { status: "0".into(), points: (member.points + gain).min(MOST_POINTS), ..member })
}

#[chunk(size = 10, skip(limit = 100))]
fn award_points(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input)
        .encoding("Shift_JIS")
        .header(false)
        .try_map(award)
        .write(Csv::create(output).header(false))
}

/// Awards members their points; exits with 200 if it skipped rows.
#[job]
pub fn points(
    /// Rows of id, type, status and points, in Shift_JIS with no header.
    input: PathBuf,
    /// Where to write the updated rows.
    output: PathBuf,
) -> Result<Exit> {
    let counts = award_points(&input, &output)?;
    Ok(if counts.skipped > 0 { Exit::new("SKIPPED", 200) } else { Exit::completed() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awards_caps_and_skips() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("members.csv");
        assert_eq!(points("data/members.csv".into(), output.clone()).unwrap().code, 200);
        assert_eq!(
            std::fs::read_to_string(output).unwrap(),
            "0041,G,0,600\n0042,N,0,35\n0043,G,0,70\n0044,G,0,1000000\n"
        );
    }
}
