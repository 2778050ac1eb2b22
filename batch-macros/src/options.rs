//! What stands in an attribute's parentheses.

use std::fmt::{self, Display};
use std::str::FromStr;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::{Error, Expr, LitBool, LitInt, LitStr, Result, Token, Type, token};

use crate::duration::Duration;
use crate::errors::Errors;
use crate::schedule::Schedule;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Job,
    Step,
    Chunk,
}

impl Attribute {
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Job => {
                &["name", "repeatable", "restartable", "listener", "schedule", "timezone", "missed"]
            }
            Self::Step => &["name", "retry", "timeout", "always_run", "start_limit", "listener"],
            Self::Chunk => &[
                "size",
                "time_limit",
                "skip",
                "version",
                "name",
                "retry",
                "timeout",
                "always_run",
                "start_limit",
                "listener",
            ],
        }
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Job => "#[job]",
            Self::Step => "#[step]",
            Self::Chunk => "#[chunk]",
        })
    }
}

#[derive(Default)]
pub struct Options {
    pub name: Option<String>,
    pub listeners: Vec<Expr>,
    pub repeatable: bool,
    pub not_restartable: bool,
    pub schedule: Schedule,
    pub always_run: bool,
    pub start_limit: Option<usize>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub size: Option<usize>,
    pub time_limit: Option<Duration>,
    pub skip: Option<Skip>,
    pub version: Option<LitStr>,
}

#[derive(Default)]
pub struct Retry {
    pub limit: u32,
    pub backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
    pub on: Vec<Type>,
}

#[derive(Default)]
pub struct Skip {
    pub limit: u64,
    pub on: Vec<Type>,
    pub drop_text: bool,
}

impl Options {
    pub fn parse(attribute: Attribute, tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut options = Self::default();
        let mut names = Names::new(attribute, attribute.options());
        let parser = syn::meta::parser(|meta| {
            let belongs_to =
                |other: &Attribute| other.options().iter().any(|name| meta.path.is_ident(name));
            match [attribute, Attribute::Step, Attribute::Chunk, Attribute::Job]
                .into_iter()
                .find(belongs_to)
            {
                Some(other) if other != attribute => {
                    let name = meta.path.to_token_stream();
                    Err(meta
                        .error(format!("`{name}` is an option of `{other}`, not of `{attribute}`")))
                }
                _ => options.set(names.check(&meta)?, &meta),
            }
        });
        errors.keep(parser.parse2(tokens));
        options
    }

    fn set(&mut self, name: &str, meta: &ParseNestedMeta) -> Result<()> {
        match name {
            "name" => self.name = Some(identifier(&value(meta, r#""settle""#)?)?),
            "listener" => self.listeners.push(value(meta, "MyListener")?),
            "repeatable" => self.repeatable = flag(meta)?,
            "restartable" => self.not_restartable = !flag(meta)?,
            "schedule" => self.schedule.cron = Some(value(meta, r#""0 2 * * *""#)?),
            "timezone" => self.schedule.timezone = Some(value(meta, r#""Asia/Tokyo""#)?),
            "missed" => self.schedule.missed = Some(value(meta, r#""all""#)?),
            "always_run" => self.always_run = flag(meta)?,
            "start_limit" => self.start_limit = Some(positive(meta)?),
            "timeout" => self.timeout = Some(nonzero(meta)?),
            "retry" => self.retry = Some(retry(meta)?),
            "size" => self.size = Some(positive(meta)?),
            "time_limit" => self.time_limit = Some(nonzero(meta)?),
            "version" => self.version = Some(value(meta, r#""2""#)?),
            _ => self.skip = Some(skip(meta)?),
        }
        Ok(())
    }
}

/// Rejects unknown and repeated options.
pub struct Names {
    owner: String,
    known: &'static [&'static str],
    seen: Vec<&'static str>,
}

impl Names {
    pub fn new(owner: impl Display, known: &'static [&'static str]) -> Self {
        Self { owner: owner.to_string(), known, seen: Vec::new() }
    }

    pub fn check(&mut self, meta: &ParseNestedMeta) -> Result<&'static str> {
        let Some(&name) = self.known.iter().find(|name| meta.path.is_ident(name)) else {
            let (name, owner, known) =
                (meta.path.to_token_stream(), &self.owner, self.known.join("`, `"));
            return Err(meta.error(format!("unknown option `{name}`; `{owner}` takes `{known}`")));
        };
        if self.seen.contains(&name) && !matches!(name, "listener" | "on") {
            return Err(meta.error(format!("`{name}` is given twice; remove one")));
        }
        self.seen.push(name);
        Ok(name)
    }
}

fn retry(meta: &ParseNestedMeta) -> Result<Retry> {
    let mut retry = Retry::default();
    with_limit(meta, &["limit", "backoff", "max_backoff", "on"], |name, meta| {
        match name {
            "limit" => retry.limit = positive(meta)?,
            "backoff" => retry.backoff = Some(value(meta, r#""1s""#)?),
            "max_backoff" => retry.max_backoff = Some(value(meta, r#""1m""#)?),
            _ => retry.on.push(value(meta, "MyError")?),
        }
        Ok(())
    })?;
    match retry.backoff.zip(retry.max_backoff) {
        Some((first, most)) if most.millis < first.millis => Err(Error::new(
            most.span,
            "`max_backoff` is less than `backoff`; raise it or leave it out",
        )),
        _ => Ok(retry),
    }
}

fn skip(meta: &ParseNestedMeta) -> Result<Skip> {
    let mut skip = Skip::default();
    with_limit(meta, &["limit", "on", "keep_text"], |name, meta| {
        match name {
            // Zero is a way to declare `on` or `keep_text` for when an operator raises the limit.
            "limit" => skip.limit = value::<LitInt>(meta, "10")?.base10_parse()?,
            "keep_text" => skip.drop_text = !flag(meta)?,
            _ => skip.on.push(value(meta, "MyError")?),
        }
        Ok(())
    })?;
    Ok(skip)
}

/// A group of options, among which `limit` is required.
fn with_limit(
    meta: &ParseNestedMeta,
    known: &'static [&'static str],
    mut set: impl FnMut(&str, &ParseNestedMeta) -> Result<()>,
) -> Result<()> {
    let group = meta.path.to_token_stream();
    let mut names = Names::new(&group, known);
    if meta.input.peek(token::Paren) {
        meta.parse_nested_meta(|meta| set(names.check(&meta)?, &meta))?;
    }
    if names.seen.contains(&"limit") {
        return Ok(());
    }
    Err(meta.error(format!("`{group}` needs a limit, as in `{group}(limit = 3)`")))
}

pub fn value<T: Parse>(meta: &ParseNestedMeta, example: &str) -> Result<T> {
    if !meta.input.peek(Token![=]) {
        let name = meta.path.to_token_stream();
        return Err(meta.error(format!("`{name}` needs a value, as in `{name} = {example}`")));
    }
    meta.value()?.parse()
}

pub fn flag(meta: &ParseNestedMeta) -> Result<bool> {
    if meta.input.peek(Token![=]) { Ok(meta.value()?.parse::<LitBool>()?.value) } else { Ok(true) }
}

fn positive<N: FromStr<Err: Display>>(meta: &ParseNestedMeta) -> Result<N> {
    let number: LitInt = value(meta, "3")?;
    if number.base10_digits() == "0" || number.base10_digits().starts_with('-') {
        return Err(Error::new(
            number.span(),
            format!("`{}` must be at least 1", meta.path.to_token_stream()),
        ));
    }
    number.base10_parse()
}

fn nonzero(meta: &ParseNestedMeta) -> Result<Duration> {
    let duration: Duration = value(meta, r#""30s""#)?;
    if duration.millis == 0 {
        return Err(Error::new(
            duration.span,
            "this leaves no time at all; for no limit, leave the option out",
        ));
    }
    Ok(duration)
}

fn identifier(name: &LitStr) -> Result<String> {
    let text = name.value();
    if text.is_empty()
        || text.starts_with('-')
        || !text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
    {
        return Err(Error::new(
            name.span(),
            "a name is made of letters, digits, `_`, `.` and inner `-`",
        ));
    }
    Ok(text)
}
