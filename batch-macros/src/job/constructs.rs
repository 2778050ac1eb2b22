//! Loops and macros in a job's body.
//!
//! `split!`, `partition!`, `stop!` and `pure!` keep their names and get their expansion as their
//! argument, after `@checked`. So they resolve, import and show in an editor like any macro.

use std::mem;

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
use super::results::Sources;
use super::syntax::{macro_name, overwritten, text};
use crate::tokens::option;

type Arguments = Punctuated<Expr, Token![,]>;

impl Walker<'_> {
    pub fn visit_for(&mut self, each: &mut ExprForLoop) {
        let over = over(each);
        let (failed, scope) = self.visit_keys(each);
        let (before, overwritten) = (self.results.way.open.clone(), overwritten(&each.body));
        self.advance();
        let change = |place: &mut Place| {
            (place.in_loop, place.overwritten) = (true, overwritten);
            place.failed.extend(failed);
        };
        let body = self.nested(change, |walker| {
            walker.value_of(|walker| walker.visit_block_mut(&mut each.body));
        });
        self.results.locals.truncate(scope);
        if recorded(&body).is_empty() {
            self.results.way.open = before;
        } else {
            // A handler after the loop would find only the last turn's failure.
            self.advance();
            let (pattern, keys, scope) =
                (&each.pat, plan(&each.expr, &body), Ident::new("_scope", Span::mixed_site()));
            *each.pat = parse_quote!((#scope, #pattern));
            *each.expr = parse_quote!(::batch_core::__private::Keys::each(#keys?));
            self.nodes.push(Node::Loop(over, body));
        }
    }

    /// Returns the sources that the keys depend on, and where the scope of their names begins.
    fn visit_keys(&mut self, each: &mut ExprForLoop) -> (Sources, usize) {
        let (keys, scope) = (self.evaluate(&mut each.expr), self.results.locals.len());
        self.results.look_at(&keys);
        self.results.bind(&mut each.pat, keys.clone());
        (keys.sources(), scope)
    }

    pub fn visit_construct(&mut self, mac: &mut Macro) {
        let name = macro_name(mac);
        let expansion = match name.as_str() {
            "cfg" | "stringify" => return,
            "pure" => {
                let value = self.results.read_all(mac.tokens.clone(), false);
                self.results.look_at(&value);
                self.results.value.add(value);
                Some(mac.tokens.clone())
            }
            "split" | "partition" | "stop"
                if !self.allows_steps(&mac.path, &format!("`{name}!` is used"), "") =>
            {
                None
            }
            "split" => self.fan_out(mac, Self::split),
            "partition" => self.fan_out(mac, Self::partition),
            "stop" => self.stop(mac),
            _ => return self.foreign_macro(mac, &name),
        };
        let expansion = expansion.unwrap_or_else(|| match name.as_str() {
            "stop" => quote!(()),
            _ => quote!(::batch_core::__private::invalid()),
        });
        mac.tokens = quote!(@checked #expansion);
    }

    fn fan_out(
        &mut self,
        mac: &Macro,
        visit: fn(&mut Self, &Macro) -> Option<TokenStream>,
    ) -> Option<TokenStream> {
        let errors = self.errors.count();
        let expansion = visit(self, mac);
        self.advance();
        let source = self.results.produce(format!("{}!", macro_name(mac)));
        if self.errors.count() == errors {
            self.fan_outs.push((source, mac.to_token_stream()));
        }
        expansion
    }

    fn branch(
        &mut self,
        construct: &'static str,
        failed: &Sources,
        visit: impl FnOnce(&mut Self),
    ) -> Vec<Node> {
        let change = |place: &mut Place| {
            let Place { cfgs, failed: outer, handled, .. } = mem::take(place);
            (place.cfgs, place.failed, place.handled) = (cfgs, &outer | failed, handled);
            place.branch = Some(construct);
        };
        self.advance();
        self.nested(change, |walker| {
            let result = walker.value_of(visit);
            let value = walker.results.pass_on(&result, walker.errors);
            walker.results.value.add(value.wrapped());
        })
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
            .map(|branch| {
                self.branch("split!", &Sources::new(), |walker| walker.visit_expr_mut(branch))
            })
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
        let (failed, scope) = self.visit_keys(&mut each);
        let errors = self.errors.count();
        let nodes =
            self.branch("partition!", &failed, |walker| walker.visit_block_mut(&mut each.body));
        self.results.locals.truncate(scope);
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
        let mut shown = self.evaluate_all(&mut arguments);
        shown.add(self.results.read_all(mac.tokens.clone(), true));
        self.results.look_at(&shown);
        self.advance();
        self.nodes.push(Node::Stop(reason.clone()));
        Some(quote!(::batch_core::__private::stop(#reason, &::std::format!(#arguments))?))
    }

    fn foreign_macro(&mut self, mac: &mut Macro, name: &str) {
        let mut value = self.results.read_all(mac.tokens.clone(), true);
        if let Ok(mut arguments) = mac.parse_body_with(Arguments::parse_terminated) {
            value.add(self.evaluate_all(&mut arguments));
            mac.tokens = arguments.into_token_stream();
        } else if let Ok(mut parts) =
            mac.parse_body_with(Punctuated::<Expr, Token![;]>::parse_terminated)
        {
            value.add(self.evaluate_all(&mut parts));
            mac.tokens = parts.into_token_stream();
        } else {
            value.add(self.results.read_all(mac.tokens.clone(), false));
            value.add(self.value_of(|walker| walker.scan(mac.tokens.clone())));
        }
        match name {
            "vec" | "anyhow" | "dbg" => {}
            "format" | "matches" => value = value.without_errors(),
            "bail" | "ensure" => {
                self.results.look_at(&value);
                self.results.pass_on(&mem::take(&mut value), self.errors);
            }
            _ => self.results.look_at(&value),
        }
        self.results.value.add(value);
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
                    let called = syn::parse2::<syn::Path>(mem::take(&mut path))
                        .ok()
                        .filter(|path| path.leading_colon.is_none());
                    if let TokenTree::Group(group) = other {
                        self.scan(group.stream());
                        match called.filter(|_| group.delimiter() == Delimiter::Parenthesis) {
                            Some(called) if is_method => called
                                .get_ident()
                                .into_iter()
                                .for_each(|name| calls::check_method(name, self.errors)),
                            Some(called) => _ = self.call(&called),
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
