//! A job's graph as a constant, with the checks that need rustc's knowledge of names.

use std::collections::{BTreeMap, HashSet};

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, PathArguments};

use super::model::{Call, IGNORED, Node};
use super::results::Sources;
use super::syntax::text;
use crate::errors::Errors;

/// Returns the items that the graph refers to, and the graph's body.
pub fn emit(nodes: &[Node], ignored: &Sources, errors: &mut Errors) -> (TokenStream, TokenStream) {
    let mut emitter = Emitter {
        errors,
        ignored,
        items: TokenStream::new(),
        calls: 0,
        scopes: BTreeMap::new(),
        seen: HashSet::new(),
    };
    let body = emitter.sequence(nodes, "");
    let Emitter { mut items, scopes, .. } = emitter;
    for (index, calls) in scopes.into_values().enumerate() {
        let (scope, constants) =
            (format_ident!("__SCOPE_{index}"), calls.iter().map(|call| &call.0));
        items.extend(quote!(const #scope: &[::batch_core::graph::Node] = &[#(#constants),*];));
        // Aliases and `name = ".."` can give two spellings one name.
        for (position, (_, span, name)) in calls.iter().enumerate().skip(1) {
            let message =
                format!("`{name}` has the same name as an earlier step; {}", label_advice(name));
            items.extend(quote_spanned! {*span=>
                const _: () = ::core::assert!(!::batch_core::graph::is_repeated(#scope.split_at(#position + 1).0), #message);
            });
        }
    }
    (items, body)
}

fn label_advice(name: &str) -> String {
    format!("put one under a label, as in `'again: {{{{ {name}(..)?; }}}}`")
}

struct Emitter<'a> {
    errors: &'a mut Errors,
    ignored: &'a Sources,
    items: TokenStream,
    calls: usize,
    /// The calls under each list of labels.
    scopes: BTreeMap<String, Vec<(Ident, Span, String)>>,
    seen: HashSet<(String, String)>,
}

impl Emitter<'_> {
    fn sequence(&mut self, nodes: &[Node], scope: &str) -> TokenStream {
        let nodes: Vec<_> = nodes.iter().map(|node| self.node(node, scope)).collect();
        quote!(&[#(#nodes),*])
    }

    fn node(&mut self, node: &Node, scope: &str) -> TokenStream {
        let inner = match node {
            Node::Label(label, _) => format!("{scope}{label}/"),
            _ => scope.into(),
        };
        let bodies: Vec<_> =
            node.children().into_iter().map(|body| self.sequence(body, &inner)).collect();
        let variant = match node {
            Node::Call(call) => return self.call(call, scope),
            Node::Label(label, _) => quote!(Label(#label, #(#bodies)*)),
            Node::Partition(over, _) => quote!(Partition(#over, #(#bodies)*)),
            Node::Loop(over, _) => quote!(Loop(#over, #(#bodies)*)),
            Node::Split(_) => quote!(Split(&[#(#bodies),*])),
            Node::Decision(test, arms) => {
                let patterns = arms.iter().map(|(pattern, _)| pattern);
                quote!(Decision(#test, &[#((#patterns, #bodies)),*]))
            }
            Node::Stop(reason) => {
                if !self.seen.insert((scope.into(), format!("stop!{}", reason.value()))) {
                    self.errors.on(reason, "a restart knows a `stop!` by its reason, and an earlier one has the same; reword one");
                }
                // Its arguments are not known yet.
                let text = reason.value();
                let parts = text.split('{').map(|part| {
                    part.split_once('}').map_or(part.into(), |(_, rest)| format!("…{rest}"))
                });
                let shown: String = parts.collect();
                quote!(Stop(#shown))
            }
            Node::End => quote!(End),
            Node::Fail => quote!(Fail),
        };
        quote!(::batch_core::graph::Node::#variant)
    }

    fn call(&mut self, call: &Call, scope: &str) -> TokenStream {
        let mut path = call.path.clone();
        path.segments.iter_mut().for_each(|segment| segment.arguments = PathArguments::None);
        let (name, span) =
            (text(&path), path.segments.last().map_or_else(Span::call_site, Spanned::span));
        let constant = format_ident!("__CALL_{}", self.calls);
        self.calls += 1;
        let cfgs = &call.cfgs;
        if !cfgs.is_empty() {
            // Only the run can tell whether it is there twice.
        } else if self.seen.insert((scope.into(), name.clone())) {
            self.scopes.entry(scope.into()).or_default().push((
                constant.clone(),
                span,
                name.clone(),
            ));
        } else {
            let advice = label_advice(&name).replace("{{", "{").replace("}}", "}");
            self.errors.on(
                &path,
                format!(
                    "`{name}` is called twice, and a restart knows a step by its name; {advice}"
                ),
            );
        }

        let message = format!("`{name}` is not a step or a job");
        let add = format!(
            "if `{name}` has effects or can give another answer later, annotate it with `#[step]`"
        );
        let vouch =
            format!("if it is a helper that only computes, wrap the call: `pure!({name}(..))`");
        let (unchecked, ignored) =
            self.ignored.contains(&call.source).then(|| ignored_result(span)).unzip();
        // `use` brings in the type beside the function. If there is none, the outer one stays.
        self.items.extend(quote_spanned! {span=>
            #(#cfgs)*
            const #constant: ::batch_core::graph::Node = {
                #[diagnostic::on_unimplemented(
                    message = #message,
                    label = "a job's body runs again at every restart, so it may call only steps and jobs",
                    note = #add,
                    note = #vouch,
                )]
                trait Step {
                    const NODE: ::batch_core::graph::Node;
                }
                #[diagnostic::do_not_recommend]
                impl<T: ::batch_core::__private::Callee> Step for T {
                    const NODE: ::batch_core::graph::Node = <T as ::batch_core::__private::Callee>::NODE;
                }
                #[allow(dead_code)]
                struct Callee {}
                #unchecked
                {
                    use #path as Callee;
                    #ignored
                    <Callee as Step>::NODE
                }
            };
        });
        quote!(#(#cfgs)* #constant)
    }
}

/// A check that only the fallback type passes: a helper needs to hear that it is no step instead.
fn ignored_result(span: Span) -> (TokenStream, TokenStream) {
    let declaration = quote! {
        #[diagnostic::on_unimplemented(message = #IGNORED, label = "this can fail")]
        trait MayBeIgnored {
            const CHECK: () = ();
        }
        #[diagnostic::do_not_recommend]
        impl MayBeIgnored for Callee {}
    };
    (declaration, quote_spanned!(span=> let () = <Callee as MayBeIgnored>::CHECK;))
}
