//! What a run knows of the files, queries and loads of its steps.

pub(super) mod answers;
pub(super) mod columns;
pub(super) mod files;
pub(super) mod loads;
pub(super) mod lookup;
pub(super) mod params;
pub(super) mod published;
pub(super) mod receipts;
pub(super) mod seen;
pub(super) mod upserts;
