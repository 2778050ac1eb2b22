//! The attributes of `batch-core`, which documents and re-exports them.
//!
//! Each one parses, builds a model, validates it and expands to short calls into
//! `batch_core::__private`. Errors are collected, and the function is emitted all the same, so
//! that one mistake gives one message.

mod duration;
mod errors;
mod function;
mod job;
mod options;
mod pipelines;
mod schedule;
mod step;
mod tallies;
mod tokens;

use proc_macro::TokenStream;

use crate::errors::Errors;
use crate::function::Function;
use crate::options::{Attribute, Options};

/// Makes a function a job, whose body is its graph.
#[proc_macro_attribute]
pub fn job(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Job, options, item)
}

/// Makes a function a step, whose result a job records.
#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Step, options, item)
}

/// Makes a function a step that runs one checkpointed pipeline.
#[proc_macro_attribute]
pub fn chunk(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Chunk, options, item)
}

fn expand(attribute: Attribute, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let options = Options::parse(attribute, options.into(), &mut errors);
    let mut expansion = match syn::parse::<syn::Item>(item.clone()) {
        Ok(syn::Item::Fn(item)) => {
            let function = Function::new(attribute, item, &options, &mut errors);
            match attribute {
                Attribute::Job => job::expand(function, &options, &mut errors),
                Attribute::Step | Attribute::Chunk => step::expand(function, &options, &mut errors),
            }
        }
        Ok(_) => {
            errors.at(
                proc_macro2::Span::call_site(),
                format!("`{attribute}` goes on a free function"),
            );
            item.into()
        }
        // rustc reports the syntax error itself, and better.
        Err(_) => item.into(),
    };
    expansion.extend(errors.into_tokens());
    expansion.into()
}
