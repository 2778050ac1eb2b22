//! The expansion of `#[job]`.

mod body;
mod calls;
mod constructs;
mod decisions;
mod graph;
mod model;
mod params;
mod results;
mod syntax;
mod values;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{GenericParam, Ident, parse_quote};

use self::body::{Body, Walker};
use self::params::Params;
use crate::errors::Errors;
use crate::function::{Function, listeners};
use crate::options::Options;
use crate::tokens::returned;

pub fn expand(mut function: Function, options: &Options, errors: &mut Errors) -> TokenStream {
    let before = errors.count();
    if let Some(generic) = function
        .item
        .sig
        .generics
        .params
        .iter()
        .find(|param| !matches!(param, GenericParam::Lifetime(_)))
    {
        errors.on(
            generic,
            "a job cannot be generic; for a service, take `impl Trait` or `&dyn Trait`",
        );
    }
    let params = Params::new(&function.arguments, errors);
    let launchable = errors.count() == before;

    let ident = function.item.sig.ident.clone();
    let Body { nodes, imports, ignored } = Walker::walk(&ident, &mut function.item.block, errors);
    let (calls, nodes) = graph::emit(&nodes, &ignored, errors);
    function.item.attrs.push(parse_quote!(#[allow(unused_labels, unused_braces)]));

    let Function { name, doc, item, result, .. } = &function;
    let schedule = options.schedule.emit(&params.scheduled(), errors);
    // Without the scheduled time as a parameter, every tick has the same identity.
    let ticks_alike = options.schedule.cron.is_some() && params.scheduled().is_empty();
    let (repeatable, restartable) = (options.repeatable || ticks_alike, !options.not_restartable);
    let (specs, launch) = if let Some(result) = result.as_ref().filter(|_| launchable) {
        (params.specs(), params.launch(&ident, result))
    } else {
        (quote!(::std::vec::Vec::new), quote!(|_| ::core::result::Result::Ok(())))
    };
    // Jobs that call each other make their constants a cycle, and rustc names the first of them.
    let cycle = Ident::new("JOBS_CALL_EACH_OTHER_HERE__REMOVE_ONE_OF_THE_CALLS", ident.span());
    let cycle_guard = quote_spanned! {ident.span()=>
        const #cycle: ::batch_core::graph::Node = ::batch_core::graph::Node::Job(<#ident as ::batch_core::Job>::GRAPH);
    };
    let impls = quote! {
        #cycle_guard
        #(#imports)*
        #calls

        impl ::batch_core::Job for #ident {
            const GRAPH: &'static ::batch_core::graph::Graph =
                &::batch_core::graph::Graph { name: #name, doc: #doc, body: #nodes };
            const DEFINITION: ::batch_core::JobDefinition = ::batch_core::JobDefinition {
                graph: Self::GRAPH,
                repeatable: #repeatable,
                restartable: #restartable,
                schedule: #schedule,
                parameters: #specs,
                launch: #launch,
            };
        }

        impl ::batch_core::__private::Callee for #ident {
            const NODE: ::batch_core::graph::Node =
                #cycle;
        }
    };
    let (block, listeners) = (&item.block, listeners(options));
    let body = result.as_ref().map(|result| {
        let run = returned(result, "job");
        let arguments = params.arguments();
        quote!(#run(#name, #arguments, #listeners, || -> #result #block))
    });
    function.emit(body, &impls)
}
