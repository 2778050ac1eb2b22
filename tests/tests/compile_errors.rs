//! The compiler's words for each kind of misuse. `TRYBUILD=overwrite` records new ones.

/// rustc's wording changes between releases, so this runs only on the one that recorded it.
#[test]
#[ignore = "needs Rust 1.100; .ci/run includes it"]
fn each_mistake_gives_its_message() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
