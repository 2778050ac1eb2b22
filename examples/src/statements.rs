use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Transaction {
    id: Text,
    account: Text,
    cents: i64,
}

#[derive(Deserialize, Serialize)]
struct Holder {
    account: Text,
    customer: Text,
    branch: Text,
}

#[derive(Deserialize, Serialize)]
struct Posting {
    branch: Text,
    customer: Text,
    cents: i64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Total {
    count: u64,
    cents: i128,
}

impl Total {
    fn add(&mut self, posting: &Posting) {
        self.count += 1;
        self.cents += i128::from(posting.cents);
    }
}

#[derive(Serialize)]
struct Statement {
    /// It names the file, and is no column.
    #[serde(skip)]
    branch: Text,
    customer: Text,
    count: u64,
    cents: i128,
}

impl From<Group<(Text, Text), Total>> for Statement {
    fn from(Group { key: (branch, customer), total, .. }: Group<(Text, Text), Total>) -> Self {
        Self { branch, customer, count: total.count, cents: total.cents }
    }
}

fn posting(joined: Joined<Transaction, Holder>) -> Option<Posting> {
    let Joined::Both(Transaction { cents, .. }, Holder { branch, customer, .. }) = joined else {
        return None;
    };
    Some(Posting { branch, customer, cents })
}

#[chunk(skip(limit = 100))]
fn write_statements(transactions: &Path, holders: &Path, folder: &Path) -> Result<Counts> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    // Later it would be a bad record that the step skips, with all of a customer's postings.
    let placed = |holder: Holder| {
        ensure!(!holder.branch.is_empty(), "the holder has no branch");
        Ok(holder)
    };
    Csv::read(transactions)
        .rejects_to(Csv::create(folder.join("rejects.csv")))
        .unique_by(|t: &Transaction| t.id.clone())
        .join_by(Csv::read(holders).try_map(placed), |t| t.account.clone(), |h| h.account.clone())
        .flat_map(posting)
        .aggregate(|p| (p.branch.clone(), p.customer.clone()), Total::default(), Total::add)
        .map(Statement::from)
        .write(Csv::create(folder.join("{}.csv")).file_per(|s: &Statement| s.branch.clone()))
}

/// Writes each branch's statement: what has been posted to each of its customers.
#[job]
pub fn statements(
    /// CSV with the columns id, account and cents. Only the first row of an id counts.
    transactions: Location,
    /// CSV with the columns account, customer and branch. Each holder gets the whole amount.
    holders: Location,
    /// The folder for a file for each branch, and rejects.csv.
    output: PathBuf,
) -> Result<()> {
    write_statements(&transactions, &holders, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const TRANSACTIONS: &str = "id,account,cents\n3,A,x\n2,B,5\n3,A,7\n2,B,900\n1,A,-2\n4,none,1\n";
    const HOLDERS: &str =
        "account,customer,branch\nA,Ito,east\nB,Ito,east\nA,Abe,west\nC,Oda,north\n";

    fn run(holders: &str) -> Result<Vec<String>> {
        let folder = tempfile::tempdir()?;
        let path = |name| folder.path().join(name);
        fs::write(path("t.csv"), TRANSACTIONS)?;
        fs::write(path("h.csv"), holders)?;
        write_statements(&path("t.csv"), &path("h.csv"), &path("out"))?;
        assert_eq!(fs::read_dir(path("out"))?.count(), 3);
        let files = ["out/east.csv", "out/west.csv", "out/rejects.csv"];
        files.iter().map(|name| Ok(fs::read_to_string(path(name))?)).collect()
    }

    #[test]
    fn each_holder_gets_the_first_readable_transaction_of_an_id() {
        let files = run(HOLDERS).unwrap();
        assert_eq!(
            files[..2],
            ["customer,count,cents\nIto,3,10\n", "customer,count,cents\nAbe,2,5\n"]
        );
        let rejects: Vec<_> = files[2].lines().collect();
        assert_eq!((rejects[0], rejects.len()), ("file,line,field,reason,text", 2));
        assert!(rejects[1].contains("t.csv,2,cents,") && rejects[1].ends_with(",\"3,A,x\""));
    }

    #[test]
    fn a_bad_holder_or_a_branch_named_rejects_fails() {
        for (row, cause) in
            [("A,Ito", "line 6"), ("A,Ito,", "no branch"), ("A,Ito,rejects", "both be")]
        {
            let error = format!("{:#}", run(&format!("{HOLDERS}{row}\n")).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
