//! The expansion of `#[step]` and `#[chunk]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Ident, Type};

use crate::errors::Errors;
use crate::function::{Argument, Function, listeners};
use crate::options::{Attribute, Options, Retry, Skip};
use crate::tokens::{option, returned};
use crate::{pipelines, tallies};

pub fn expand(mut function: Function, options: &Options, errors: &mut Errors) -> TokenStream {
    if is_retried(&function, options) || function.attribute == Attribute::Chunk {
        // Each attempt changes a copy of its arguments.
        function.item.attrs.push(syn::parse_quote!(#[allow(unused_mut)]));
    }
    if function.attribute == Attribute::Chunk {
        tallies::reject(&mut function.item.block, errors);
        pipelines::allow_one(&mut function.item.block);
    }
    let Function { name, doc, item, .. } = &function;
    let ident = &item.sig.ident;
    let step_options = step_options(&function, options);
    let impls = quote! {
        impl #ident {
            const INFO: &'static ::batch_core::graph::StepInfo =
                &::batch_core::graph::StepInfo { name: #name, doc: #doc, options: #step_options };
        }

        impl ::batch_core::__private::Callee for #ident {
            const NODE: ::batch_core::graph::Node = ::batch_core::graph::Node::Step(Self::INFO);
        }
    };
    function.emit(function.result.as_ref().map(|result| body(&function, result, options)), &impls)
}

/// A chunk step retries single reads, calls and writes instead.
fn is_retried(function: &Function, options: &Options) -> bool {
    options.retry.is_some() && function.attribute == Attribute::Step
}

fn body(function: &Function, result: &Type, options: &Options) -> TokenStream {
    let (ident, block) = (&function.item.sig.ident, &function.item.block);
    let digest = Ident::new("arguments", Span::mixed_site());
    let digested = function.arguments.iter().map(|Argument { ident, ty, .. }| {
        let name = ident.unraw().to_string();
        let kind = quote_spanned!(ty.span()=> (&::batch_core::__private::Argument(&#ident)).digest(#name, &mut #digest));
        match ty {
            Type::Reference(reference) if reference.mutability.is_some() => {
                quote_spanned!(ty.span()=> ::batch_core::__private::Mutable::allow(#kind);)
            }
            _ => quote!(#kind;),
        }
    });
    let mut supplies = TokenStream::new();
    let attempt = if is_retried(function, options) {
        let owned =
            function.arguments.iter().filter(|argument| !matches!(argument.ty, Type::Reference(_)));
        let copies = owned.map(|Argument { ident, ty, .. }| {
            quote_spanned!(ty.span()=> #[allow(unused_mut)] let mut #ident = ::batch_core::__private::Retried::copy(&#ident);)
        });
        quote!(|| -> #result { #(#copies)* ::batch_core::__private::call(|| -> #result #block) })
    } else if function.attribute == Attribute::Chunk {
        let idents: Vec<_> = function.arguments.iter().map(|argument| &argument.ident).collect();
        supplies = quote!(#(
            let mut #idents = #digest.supply({
                #[allow(unused_imports)]
                use ::batch_core::__private::UniqueArgument as _;
                ::batch_core::__private::Argument(&#idents).copier()
            }, #idents);
        )*);
        quote!(|| -> #result {
            #(#[allow(unused_variables)] let mut #idents = #idents();)*
            ::batch_core::__private::call(|| -> #result #block)
        })
    } else {
        quote!(::batch_core::__private::once(|| -> #result #block))
    };
    let (listeners, attached) = (listeners(options), Ident::new("listeners", Span::mixed_site()));
    let run = returned(result, "step");
    quote! {
        #[allow(unused_mut)]
        let mut #digest = ::batch_core::__private::Arguments::begin();
        {
            #[allow(unused_imports)]
            use ::batch_core::__private::{DataArgument as _, ServiceArgument as _};
            #(#digested)*
        }
        let #attached = #listeners;
        #supplies
        #run(#ident::INFO, #digest, #attached, #attempt)
    }
}

fn step_options(function: &Function, options: &Options) -> TokenStream {
    let Options { always_run, .. } = options;
    let (start_limit, timeout) = (option(options.start_limit), option(options.timeout));
    let retry = option(options.retry.as_ref().map(|Retry { limit, backoff, max_backoff, on }| {
        let (backoff, max_backoff, on) = (option(*backoff), option(*max_backoff), error_filter(on));
        quote!(::batch_core::graph::Retry { limit: #limit, backoff: #backoff, max_backoff: #max_backoff, on: #on })
    }));
    let skip = option(options.skip.as_ref().map(|Skip { limit, on, drop_text }| {
        let (on, keep_text) = (error_filter(on), !drop_text);
        quote!(::batch_core::graph::Skip { limit: #limit, on: #on, keep_text: #keep_text })
    }));
    let (size, time_limit) = (option(options.size), option(options.time_limit));
    let version = option(options.version.as_ref());
    let chunk = option((function.attribute == Attribute::Chunk).then(|| {
        quote!(::batch_core::graph::ChunkOptions { size: #size, time_limit: #time_limit, skip: #skip, version: #version })
    }));
    let value_from_json = match &function.result {
        Some(result) if !function.result_is_generic() => returned(result, "value_from_json"),
        _ => quote!(::batch_core::__private::any_value_from_json),
    };
    quote! {
        ::batch_core::graph::StepOptions {
            always_run: #always_run,
            start_limit: #start_limit,
            timeout: #timeout,
            retry: #retry,
            chunk: #chunk,
            value_from_json: #value_from_json,
        }
    }
}

fn error_filter(types: &[Type]) -> TokenStream {
    let error = Ident::new("error", Span::mixed_site());
    let tests = types.iter().map(
        |ty| quote_spanned!(ty.span()=> <#ty as ::batch_core::__private::ErrorType>::is_in(#error)),
    );
    option((!types.is_empty()).then(|| quote!(|#error| #(#tests)||*)))
}
