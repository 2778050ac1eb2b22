//! A job's parameters: their `#[param]` options, their descriptions, and the code that passes them.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Type};

use crate::errors::Errors;
use crate::function::{Argument, doc};
use crate::options::{Names, flag, value};
use crate::tokens::{option, returned};

/// The flags that `run` takes beside a job's own.
const BUILT_IN: [&str; 15] = [
    "again",
    "ok_if_completed",
    "chunk_size",
    "threads",
    "skip_limit",
    "until",
    "launcher",
    "launcher_option",
    "launcher_pod",
    "launcher_workers",
    "launcher_timeout",
    "store",
    "spill_folder",
    "json",
    "help",
];

pub struct Params(Vec<Param>);

struct Param {
    ident: Ident,
    ty: Type,
    name: String,
    doc: String,
    identifying: bool,
    scheduled: bool,
    default: Option<Expr>,
    env: Option<LitStr>,
    from: Option<Expr>,
}

impl Params {
    pub fn new(arguments: &[Argument], errors: &mut Errors) -> Self {
        Self(arguments.iter().map(|argument| Param::new(argument, errors)).collect())
    }

    fn given(&self) -> impl Iterator<Item = &Param> {
        self.0.iter().filter(|param| param.from.is_none())
    }

    /// Those that get the scheduled time, each with its name.
    pub fn scheduled(&self) -> Vec<(&Ident, &str)> {
        self.0
            .iter()
            .filter(|param| param.scheduled)
            .map(|param| (&param.ident, &*param.name))
            .collect()
    }

    pub fn specs(&self) -> TokenStream {
        let specs = self.given().map(|param| {
            let (Param { name, doc, identifying, .. }, env, owned) = (param, param.env(), param.owned_type());
            let default = option(param.default.as_ref().map(|default| {
                // A bare number must take the parameter's type, which `into` would leave open.
                let value = match default {
                    Expr::Lit(ExprLit { lit: Lit::Int(_) | Lit::Float(_), .. }) | Expr::Unary(_) | Expr::Binary(_) => quote!(#default),
                    _ => quote_spanned!(default.span()=> ::core::convert::Into::into(#default)),
                };
                quote_spanned!(default.span()=> || ::batch_core::__private::default_value::<#owned>(#value))
            }));
            let constant_default = matches!(param.default, Some(Expr::Lit(_) | Expr::Path(_) | Expr::Unary(_)));
            let source = param.item("source");
            quote! {
                ::batch_core::__private::ParameterSpec {
                    name: #name,
                    doc: #doc,
                    identifying: #identifying,
                    default: #default,
                    constant_default: #constant_default,
                    env: #env,
                    source: #source(),
                }
            }
        });
        quote!(|| ::std::vec![#(#specs),*])
    }

    /// An expression that collects the arguments of a call.
    pub fn arguments(&self) -> TokenStream {
        let all = Ident::new("arguments", Span::mixed_site());
        let (idents, names): (Vec<_>, Vec<_>) =
            self.given().map(|param| (&param.ident, &param.name)).unzip();
        quote!({
            #[allow(unused_imports)]
            use ::batch_core::__private::{DataArgument as _, ServiceArgument as _};
            #[allow(unused_mut)]
            let mut #all = ::batch_core::__private::JobArguments::begin();
            #(
                #[allow(clippy::used_underscore_binding)]
                (&::batch_core::__private::Argument(&#idents)).digest(#names, &mut #all);
            )*
            #all
        })
    }

    /// Services come last, so that they can be built from the other parameters.
    pub fn launch(&self, job: &Ident, result: &Type) -> TokenStream {
        let launch = Ident::new("_launch", Span::mixed_site());
        let given = self.given().map(|param| {
            let (Param { ident, name, .. }, env, get) = (param, param.env(), param.item("get"));
            let borrow = param
                .borrowed_type()
                .map(|ty| quote!(let #ident: &#ty = ::core::borrow::Borrow::borrow(&#ident);));
            quote!(let #ident = #get(#launch, #name, #env)?; #borrow)
        });
        let services = self.0.iter().filter_map(|Param { ident, from, .. }| {
            from.as_ref().map(|from| quote!(let #ident = #from;))
        });
        let arguments = self.0.iter().map(|Param { ident, from, .. }| {
            // A service of the wrong type is the fault of its expression.
            let mut ident = ident.clone();
            ident.set_span(
                ident.span().located_at(from.as_ref().map_or(ident.span(), Spanned::span)),
            );
            ident
        });
        let finish = returned(result, "without_value");
        // A parameter may have the job's name.
        let callee = Ident::new("callee", Span::mixed_site());
        quote!(|#launch| {
            let #callee = #job;
            #(#given)*
            #(#services)*
            #finish(#callee(#(#arguments),*))
        })
    }
}

impl Param {
    fn new(Argument { ident, ty, attrs }: &Argument, errors: &mut Errors) -> Self {
        let name = ident.unraw().to_string().trim_matches('_').to_owned();
        let mut param = Self {
            ident: ident.clone(),
            ty: ty.clone(),
            name,
            doc: doc(attrs),
            identifying: true,
            scheduled: false,
            default: None,
            env: None,
            from: None,
        };
        let mut names =
            Names::new("#[param]", &["default", "identifying", "env", "from", "scheduled"]);
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("param")) {
            errors.keep(attr.parse_nested_meta(|meta| {
                match names.check(&meta)? {
                    "default" => param.default = Some(value(&meta, "10")?),
                    "identifying" => param.identifying = flag(&meta)?,
                    "scheduled" => param.scheduled = flag(&meta)?,
                    "env" => param.env = Some(value(&meta, r#""API_TOKEN""#)?),
                    _ => param.from = Some(value(&meta, "Client::connect()?")?),
                }
                Ok(())
            }));
        }
        param.validate(errors);
        param
    }

    fn validate(&self, errors: &mut Errors) {
        match &self.from {
            Some(from)
                if self.default.is_some()
                    || self.env.is_some()
                    || self.scheduled
                    || !self.identifying =>
            {
                errors.on(from, "a service is built anew for each execution and never stored, so `from` stands alone");
            }
            Some(_) => {}
            None if BUILT_IN.contains(&self.name.as_str()) => {
                let flag = self.name.replace('_', "-");
                errors.on(
                    &self.ident,
                    format!(
                        "`--{flag}` is a flag of `run` itself; give this parameter another name"
                    ),
                );
            }
            None if crate::tokens::mentions(
                quote::ToTokens::to_token_stream(&self.ty),
                &|word| ["impl", "dyn", "mut"].contains(&word),
            ) =>
            {
                errors.on(&self.ty, "this cannot come from the command line; if it is a service, say how to build it with `#[param(from = ..)]`");
            }
            None => {}
        }
    }

    fn env(&self) -> String {
        self.env.as_ref().map_or_else(|| self.name.to_uppercase(), LitStr::value)
    }

    fn borrowed_type(&self) -> Option<&Type> {
        match &self.ty {
            Type::Reference(reference) => Some(&reference.elem),
            _ => None,
        }
    }

    fn owned_type(&self) -> TokenStream {
        let ty = &self.ty;
        self.borrowed_type().map_or_else(
            || quote!(#ty),
            |ty| quote_spanned!(ty.span()=> <#ty as ::std::borrow::ToOwned>::Owned),
        )
    }

    fn item(&self, name: &str) -> TokenStream {
        let (owned, name) = (self.owned_type(), Ident::new(name, self.ty.span()));
        quote_spanned!(self.ty.span()=> <#owned as ::batch_core::__private::Parameter<_>>::#name)
    }
}
