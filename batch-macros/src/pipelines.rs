//! Has the compiler reject a second pipeline in a `#[chunk]`, before the first could publish.
//!
//! Each `write` and `fold` is handed the step's one token. A pipeline takes it and anything else only
//! borrows it, so the borrow checker follows branches, loops and early returns for us.

use proc_macro2::Span;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Item, parse_quote};

const TOKEN: &str = "A_STEP_RUNS_ONE_PIPELINE__GIVE_EACH_ITS_OWN_CHUNK_FUNCTION";

pub fn allow_one(block: &mut Block) {
    // With a span of the user's, or rustc would leave the name out of its message.
    let mut ends = Ends { token: Ident::new(TOKEN, block.brace_token.span.open()), found: false };
    ends.visit_block_mut(block);
    if let Ends { token, found: true } = ends {
        // It is unused if `cfg` has removed each pipeline.
        block.stmts.insert(
            0,
            parse_quote!(#[allow(non_snake_case, unused_variables)] let #token = &mut ();),
        );
    }
}

struct Ends {
    token: Ident,
    found: bool,
}

impl VisitMut for Ends {
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        // How often these run is left to the engine's own check.
        if matches!(expr, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        let Expr::MethodCall(call) = expr else { return };
        if !matches!(
            (&*call.method.to_string(), call.args.len()),
            ("write", 1) | ("fold" | "fold_with_counts", 2)
        ) {
            return;
        }
        let (mut token, receiver) = (self.token.clone(), &call.receiver);
        token.set_span(token.span().located_at(call.method.span()));
        let offer = |subject: &Expr| -> Expr {
            parse_quote!({
                #[allow(unused_imports)]
                use ::batch_core::__private::NoPipeline as _;
                ::batch_core::__private::Argument(&#subject).offer(#token);
            })
        };
        if is_variable(receiver) {
            // Any other method may only borrow it.
            let offer = offer(receiver);
            let attrs = std::mem::take(&mut call.attrs);
            *expr = parse_quote!(#(#attrs)* (#offer, #call).1);
        } else if is_temporary(receiver) {
            let value = Ident::new("receiver", Span::mixed_site());
            let offer = offer(&parse_quote!(#value));
            *call.receiver = parse_quote!((match #receiver { #value => { #offer #value } }));
        } else {
            return;
        }
        self.found = true;
    }
}

fn is_variable(expr: &Expr) -> bool {
    match expr {
        Expr::Field(part) => is_variable(&part.base),
        other => matches!(other, Expr::Path(_)),
    }
}

fn is_temporary(expr: &Expr) -> bool {
    match expr {
        Expr::Macro(made) => made.mac.path.is_ident("vec"),
        other => matches!(other, Expr::Call(_) | Expr::MethodCall(_) | Expr::Try(_)),
    }
}
