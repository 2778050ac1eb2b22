//! Making and searching token streams.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;
use syn::spanned::Spanned;

pub fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// A `name` at the last of `tokens`. A path from their first to this covers them all, so rustc
/// underlines them whole, and reports a mistake once whichever of the two it blames.
pub fn at_end_of(tokens: impl ToTokens, name: &str) -> Ident {
    let last = tokens.into_token_stream().into_iter().last();
    Ident::new(name, last.map_or_else(Span::call_site, |token| token.span()))
}

/// The path of a `function` of the trait that every return type must have.
pub fn returned(result: &Type, function: &str) -> TokenStream {
    let function = at_end_of(result, function);
    quote_spanned!(result.span()=> <#result as ::batch_core::__private::Returned>::#function)
}

/// Whether any identifier in `tokens` is `wanted`.
pub fn mentions(tokens: TokenStream, wanted: &dyn Fn(&str) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Ident(ident) => wanted(&ident.to_string()),
        proc_macro2::TokenTree::Group(group) => mentions(group.stream(), wanted),
        _ => false,
    })
}
