use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Lit};

const DAY: u64 = 86_400_000;
const UNITS: [(&str, u64); 5] =
    [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];

/// A duration such as `"1m30s"`.
#[derive(Clone, Copy)]
pub struct Duration {
    pub millis: u64,
    pub span: Span,
}

impl Parse for Duration {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let span = input.span();
        let millis = match input.parse() {
            Ok(Lit::Str(text)) => millis(&text.value()),
            _ => None,
        };
        match millis {
            Some(millis) if millis <= 366 * DAY => Ok(Self { millis, span }),
            Some(_) => Err(Error::new(span, "this is more than a year; check the unit")),
            None => Err(Error::new(
                span,
                r#"expected a duration such as "500ms", "30s" or "1h30m": whole numbers, each with ms, s, m, h or d"#,
            )),
        }
    }
}

fn millis(mut text: &str) -> Option<u64> {
    let mut total = None;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, factor) = UNITS.iter().find(|(name, _)| *name == unit.trim())?;
        total = Some(
            number.parse::<u64>().ok()?.saturating_mul(*factor).saturating_add(total.unwrap_or(0)),
        );
        text = rest;
    }
    total
}

impl ToTokens for Duration {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let millis = self.millis;
        tokens.extend(quote!(::core::time::Duration::from_millis(#millis)));
    }
}
