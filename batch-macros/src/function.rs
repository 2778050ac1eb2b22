//! What jobs and steps have in common: an annotated function, and the hidden type beside it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Expr, ExprLit, FnArg, GenericParam, Ident, ItemFn, Lit, Meta, Pat, ReturnType, Safety, Type,
};

use crate::errors::Errors;
use crate::options::{Attribute, Options};
use crate::tokens::mentions;

pub struct Function {
    pub attribute: Attribute,
    pub item: ItemFn,
    pub name: String,
    pub doc: String,
    pub arguments: Vec<Argument>,
    /// `None` if the signature has an error, in which case the body is left unwrapped.
    pub result: Option<Type>,
}

pub struct Argument {
    pub ident: Ident,
    pub ty: Type,
    pub attrs: Vec<syn::Attribute>,
}

impl Function {
    pub fn new(
        attribute: Attribute,
        mut item: ItemFn,
        options: &Options,
        errors: &mut Errors,
    ) -> Self {
        let before = errors.count();
        let signature = &mut item.sig;
        if let Some(token) = signature.asyncness {
            errors.on(token, format!("a `{attribute}` function cannot be async; inside a step, wait for futures with your runtime's `block_on`"));
        }
        if signature.constness.is_some()
            || !matches!(signature.safety, Safety::Default)
            || signature.abi.is_some()
        {
            errors.on(
                signature.fn_token,
                format!("a `{attribute}` function is a plain `fn`; remove the qualifier"),
            );
        }
        let arguments = signature
            .inputs
            .iter_mut()
            .filter_map(|input| argument(attribute, input, errors))
            .collect();
        let result = match &signature.output {
            ReturnType::Type(_, ty) if matches!(**ty, Type::ImplTrait(_)) => {
                errors.on(ty, "the result is stored, so name its type: `Result<T>`");
                None
            }
            ReturnType::Type(_, ty) => Some((**ty).clone()),
            ReturnType::Default => {
                errors.on(
                    &signature.ident,
                    format!("a `{attribute}` function returns a `Result`; add `-> Result<()>`"),
                );
                None
            }
        };
        let name = options.name.clone().unwrap_or_else(|| signature.ident.unraw().to_string());
        let result = result.filter(|_| errors.count() == before);
        Self { attribute, name, doc: doc(&item.attrs), arguments, result, item }
    }

    /// Whether the result may mention a type or lifetime that means nothing outside the function.
    pub fn result_is_generic(&self) -> bool {
        let names: Vec<String> = (self.item.sig.generics.params.iter())
            .filter_map(|param| match param {
                GenericParam::Type(param) => Some(param.ident.to_string()),
                GenericParam::Const(param) => Some(param.ident.to_string()),
                GenericParam::Lifetime(_) => None,
            })
            .collect();
        mentions(self.result.to_token_stream(), &|word| names.iter().any(|name| name == word))
    }

    /// The function with `body` in place of its own, and the type that carries its metadata.
    pub fn emit(&self, body: Option<TokenStream>, impls: &TokenStream) -> TokenStream {
        let ItemFn { attrs, vis, sig, block, .. } = &self.item;
        let (inner, outer): (Vec<_>, Vec<_>) =
            attrs.iter().partition(|attr| matches!(attr.style, syn::AttrStyle::Inner(_)));
        let body =
            body.map_or_else(|| block.to_token_stream(), |body| quote!({ #(#inner)* #body }));
        let ident = &sig.ident;
        // A method has no place beside it for a type.
        let metadata = sig.receiver().is_none().then(|| {
            quote! {
                #[doc(hidden)]
                #[allow(non_camel_case_types, dead_code, missing_debug_implementations)]
                #vis struct #ident {}

                #[allow(dead_code, unused_imports, unused_qualifications, non_local_definitions, clippy::all, clippy::pedantic)]
                const _: () = { #impls };
            }
        });
        quote!(#(#outer)* #vis #sig #body #metadata)
    }
}

fn argument(attribute: Attribute, input: &mut FnArg, errors: &mut Errors) -> Option<Argument> {
    let FnArg::Typed(typed) = input else {
        errors.on(
            input,
            format!(
                "`{attribute}` goes on a free function; pass the value as an ordinary argument"
            ),
        );
        return None;
    };
    let is_ours =
        |attr: &mut syn::Attribute| attr.path().is_ident("param") || attr.path().is_ident("doc");
    let attrs: Vec<_> = typed.attrs.extract_if(.., is_ours).collect();
    if let Some(attr) =
        attrs.iter().find(|attr| attr.path().is_ident("param") && attribute != Attribute::Job)
    {
        errors.on(attr, "`#[param]` goes on a job's parameter; the job passes it to this step");
    }
    let Pat::Ident(pattern) = &*typed.pat else {
        errors.on(&typed.pat, "give this argument a plain name, and take it apart in the body");
        return None;
    };
    Some(Argument { ident: pattern.ident.clone(), ty: (*typed.ty).clone(), attrs })
}

pub fn doc(attrs: &[syn::Attribute]) -> String {
    let line = |attr: &syn::Attribute| match &attr.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    };
    let lines: Vec<String> = attrs.iter().filter_map(line).collect();
    lines
        .iter()
        .map(|line| line.strip_prefix(' ').unwrap_or(line))
        .collect::<Vec<_>>()
        .join("\n")
        .trim()
        .into()
}

pub fn listeners(options: &Options) -> TokenStream {
    let added =
        options.listeners.iter().map(|listener| quote_spanned!(listener.span()=> .with(#listener)));
    quote!(::batch_core::__private::Listeners::default() #(#added)*)
}
