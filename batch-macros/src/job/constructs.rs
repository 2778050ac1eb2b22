//! Loops and macros in a job's body.
//!
//! `split!`, `partition!`, `stop!` and `pure!` keep their names and get their expansion as their
//! argument, after `@checked`. So they resolve, import and show in an editor like any macro.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprForLoop, ExprLit, Ident, Lit, Macro, Token, parse_quote};

use super::body::{Place, Walker};
use super::calls;
use super::model::{Node, recorded};
use super::syntax::{macro_name, text};
use crate::function::option;

type Arguments = Punctuated<Expr, Token![,]>;

impl Walker<'_> {
    pub fn visit_for(&mut self, each: &mut ExprForLoop) {
        let over = over(each);
        self.visit_expr_mut(&mut each.expr);
        let body = self
            .nested(|place| place.in_loop = true, |walker| walker.visit_block_mut(&mut each.body));
        if !recorded(&body).is_empty() {
            let (pattern, keys, scope) =
                (&each.pat, plan(&each.expr, &body), Ident::new("_scope", Span::mixed_site()));
            *each.pat = parse_quote!((#scope, #pattern));
            *each.expr = parse_quote!(::batch_core::__private::Keys::each(#keys?));
            self.nodes.push(Node::Loop(over, body));
        }
    }

    pub fn visit_construct(&mut self, mac: &mut Macro) {
        let name = macro_name(mac);
        let expansion = match name.as_str() {
            "cfg" | "stringify" => return,
            "pure" => Some(mac.tokens.clone()),
            "split" | "partition" | "stop"
                if !self.allows_steps(&mac.path, &format!("`{name}!` is used"), "") =>
            {
                None
            }
            "split" => self.split(mac),
            "partition" => self.partition(mac),
            "stop" => self.stop(mac),
            _ => return self.foreign_macro(mac, &name),
        };
        let expansion = expansion.unwrap_or_else(|| match name.as_str() {
            "stop" => quote!(()),
            _ => quote!(::batch_core::__private::invalid()),
        });
        mac.tokens = quote!(@checked #expansion);
    }

    fn branch(&mut self, construct: &'static str, visit: impl FnOnce(&mut Self)) -> Vec<Node> {
        self.nested(
            |place| {
                *place =
                    Place { branch: Some(construct), cfgs: place.cfgs.clone(), ..Place::default() }
            },
            visit,
        )
    }

    fn split(&mut self, mac: &Macro) -> Option<TokenStream> {
        let mut branches = self.errors.keep(mac.parse_body_with(Arguments::parse_terminated))?;
        if branches.len() < 2 {
            self.errors
                .on(mac, "`split!` takes two or more branches, as in `split!(a(), { b()?; c() })`");
            return None;
        }
        let nodes = branches
            .iter_mut()
            .map(|branch| self.branch("split!", |walker| walker.visit_expr_mut(branch)))
            .collect();
        self.nodes.push(Node::Split(nodes));
        let slots: Vec<_> = (0..branches.len())
            .map(|n| format_ident!("branch_{n}", span = Span::mixed_site()))
            .collect();
        let bodies = branches
            .iter()
            .map(|body| quote_spanned!(body.span()=> || -> ::batch_core::Result<_> { #body }));
        Some(quote!({
            #(let mut #slots = ::core::option::Option::None;)*
            ::batch_core::__private::split(::std::vec![#(::batch_core::__private::branch(&mut #slots, #bodies)),*])
                .and_then(|()| ::core::result::Result::Ok((#(::batch_core::__private::filled(#slots)?),*)))
        }))
    }

    fn partition(&mut self, mac: &Macro) -> Option<TokenStream> {
        let (mut limit, mut each) = self.errors.keep(mac.parse_body_with(partition_arguments))?;
        let over = over(&each);
        limit.iter_mut().for_each(|limit| self.visit_expr_mut(limit));
        self.visit_expr_mut(&mut each.expr);
        let errors = self.errors.count();
        let nodes = self.branch("partition!", |walker| walker.visit_block_mut(&mut each.body));
        if recorded(&nodes).is_empty() && self.errors.count() == errors {
            self.errors.on(&each.body, "this partition calls no step; for plain work in parallel, use a `WorkManager` inside a step");
        }
        let (limit, keys, ExprForLoop { pat, body, .. }) =
            (option(limit), plan(&each.expr, &nodes), &each);
        self.nodes.push(Node::Partition(over, nodes));
        let closure = quote_spanned!(body.span()=> |#pat| -> ::batch_core::Result<_> #body);
        Some(quote!(::batch_core::__private::partition(#limit, #keys, #closure)))
    }

    fn stop(&mut self, mac: &Macro) -> Option<TokenStream> {
        let mut arguments = self.errors.keep(mac.parse_body_with(Arguments::parse_terminated))?;
        let Some(Expr::Lit(ExprLit { lit: Lit::Str(reason), .. })) = arguments.first().cloned()
        else {
            self.errors.on(mac, r#"`stop!` takes a reason for the operator, as `format!` would: `stop!("check {count} rejects")`"#);
            return None;
        };
        arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
        self.nodes.push(Node::Stop(reason.clone()));
        Some(quote!(::batch_core::__private::stop(#reason, &::std::format!(#arguments))?))
    }

    fn foreign_macro(&mut self, mac: &mut Macro, name: &str) {
        if let Ok(mut arguments) = mac.parse_body_with(Arguments::parse_terminated) {
            arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            mac.tokens = arguments.into_token_stream();
        } else if let Ok(mut parts) =
            mac.parse_body_with(Punctuated::<Expr, Token![;]>::parse_terminated)
        {
            parts.iter_mut().for_each(|part| self.visit_expr_mut(part));
            mac.tokens = parts.into_token_stream();
        } else {
            self.scan(mac.tokens.clone());
        }
        if name == "bail" {
            self.nodes.push(Node::Fail);
        }
    }

    /// Finds calls in tokens that are not a list of expressions, as in `json!({ "a": f() })`.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut is_method) = (TokenStream::new(), false);
        let mut after_colon = false;
        for token in tokens {
            match &token {
                TokenTree::Ident(_) => {
                    if !after_colon || syn::parse2::<syn::Path>(quote!(#path #token)).is_err() {
                        is_method &= path.is_empty();
                        path = TokenStream::new();
                    }
                    path.extend([token.clone()]);
                }
                TokenTree::Punct(punct) if punct.as_char() == ':' => path.extend([token.clone()]),
                other => {
                    // A leading `::` most likely follows generics, as in `Vec::<u8>::new()`.
                    let called = syn::parse2::<syn::Path>(std::mem::take(&mut path))
                        .ok()
                        .filter(|path| path.leading_colon.is_none());
                    if let TokenTree::Group(group) = other {
                        self.scan(group.stream());
                        match called.filter(|_| group.delimiter() == Delimiter::Parenthesis) {
                            Some(called) if is_method => called
                                .get_ident()
                                .into_iter()
                                .for_each(|name| calls::check_method(name, self.errors)),
                            Some(called) => self.call(&called),
                            None => {}
                        }
                    }
                    is_method = matches!(other, TokenTree::Punct(punct) if punct.as_char() == '.');
                }
            }
            after_colon = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
        }
    }
}

fn over(each: &ExprForLoop) -> String {
    format!("{} in {}", text(&each.pat), text(&each.expr))
}

/// An expression that stores or recalls the keys of a loop around `body`.
fn plan(keys: &Expr, body: &[Node]) -> TokenStream {
    let names = recorded(body).into_iter().map(|(name, _)| name);
    let iterator = Ident::new("keys", Span::mixed_site().located_at(keys.span()));
    quote_spanned! {keys.span()=>
        match ::core::iter::IntoIterator::into_iter(#keys) {
            #iterator => {
                #[allow(unused_imports)]
                use ::batch_core::__private::{ProbeBorrowed as _, ProbeOwned as _, ProbeTwiceBorrowed as _};
                #[allow(clippy::needless_borrow)]
                (&&&::batch_core::__private::KeysProbe::of(&#iterator)).kind().plan(&[#(#names),*], #iterator)
            }
        }
    }
}

fn partition_arguments(input: ParseStream) -> syn::Result<(Option<Expr>, ExprForLoop)> {
    let usage =
        "expected `partition!(for key in keys { .. })`, with an optional `limit = N,` first";
    let mut limit = None;
    if input.fork().parse::<Ident>().is_ok_and(|name| name == "limit") {
        input.parse::<Ident>()?;
        input.parse::<Token![=]>()?;
        let value: Expr = input.parse()?;
        if text(&value) == "0" {
            return Err(syn::Error::new_spanned(value, "`limit` must be at least 1"));
        }
        limit = Some(value);
        input.parse::<Token![,]>()?;
    }
    if !input.peek(Token![for]) {
        return Err(input.error(usage));
    }
    let each = input.parse()?;
    input.parse::<Option<Token![,]>>()?;
    Ok((limit, each))
}
