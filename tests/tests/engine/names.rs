//! Names that the attributes' own code must not trip over.

use std::path::PathBuf;
use std::sync::Arc;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};

#[test]
fn a_parameter_may_have_the_name_of_its_function() {
    #[step(retry(limit = 1))]
    fn name(name: PathBuf) -> Result<PathBuf> {
        Ok(name)
    }
    #[job]
    fn dir(dir: PathBuf) -> Result<PathBuf> {
        name(dir)
    }
    let operator = Operator::with_store(Arc::new(MemoryStore::default()), jobs![dir]);
    let run = operator.unwrap().start("dir", &Params::new().with("dir", "/a"), &RunOptions::new());
    assert_eq!(run.unwrap().wait().unwrap().value, Some("/a".into()));
}
