//! The attribute that exports a function of `byway-mpi` under all its C names.

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{FnArg, Ident, ItemFn, Token, parse_macro_input};

/// Exports `comm_rank` as `MPI_Comm_rank`, and as `PMPI_Comm_rank` for profilers. Its arguments are
/// further names, without the `MPI_`. `scripts/build-mpi-header` follows the same rules:
///
/// - A function that returns a `Result` returns a code to C. An error goes to the handler of its first
///   communicator or window.
/// - One that is generic over `C` is exported with `int` counts, and with `_c` after its name for large ones.
///   A further name that ends in `_x` has large ones too.
/// - One that returns a `Result<Collective>` only describes that. It is exported to run it, with an `I`
///   before its name to start it, and with `_init` after its name to make a persistent request. `MPI_Allreduce`
///   first tries its fast path.
#[proc_macro_attribute]
pub fn export(names: TokenStream, item: TokenStream) -> TokenStream {
    let aliases = parse_macro_input!(names with Punctuated::<Ident, Token![,]>::parse_terminated);
    let function = parse_macro_input!(item as ItemFn);
    let (body, output) = (&function.sig.ident, &function.sig.output);
    let parameters: Vec<_> = function.sig.inputs.iter().collect();
    let typed =
        parameters.iter().filter_map(|it| if let FnArg::Typed(it) = it { Some(it) } else { None });
    let arguments: Vec<_> = typed.clone().map(|it| &it.pat).collect();
    let has_handler = |it: &&syn::PatType| {
        let name = it.ty.to_token_stream().to_string().replace(' ', "");
        ["Comm", "Win", "Out<Comm>", "Out<Win>"].contains(&name.as_str())
    };
    let owner = typed.clone().find(has_handler).map_or(quote!(()), |it| it.pat.to_token_stream());

    let is_generic = !function.sig.generics.params.is_empty();
    let generics = is_generic.then(|| quote!(::<C>));
    let call = quote!(#body #generics(#(#arguments),*));
    let returned = output.to_token_stream().to_string();
    let lower = body.to_string();
    let name = lower[..1].to_uppercase() + &lower[1..];

    // Each form has its name, its further parameters and its body.
    let mut forms = vec![(name.clone(), quote!(), call.clone())];
    if returned.contains("Collective") {
        let (request, info) =
            (quote!(request: crate::abi::Out<crate::abi::Request>), quote!(_: crate::abi::Info));
        let mut blocking = quote!(super::run(comm, &#call?));
        if lower == "allreduce" {
            blocking = quote!(allreduce_at_once(#(#arguments),*).unwrap_or_else(|| #blocking));
        }
        forms = vec![
            (name.clone(), quote!(), blocking),
            (format!("I{lower}"), request.clone(), quote!(super::start(comm, #call?, request))),
            (
                format!("{name}_init"),
                quote!(#info, #request),
                quote!(super::persist(comm, #call?, request)),
            ),
        ];
    }
    let large = forms
        .iter()
        .filter(|_| is_generic)
        .map(|(name, more, run)| (format!("{name}_c"), more.clone(), run.clone()));
    let further = aliases.iter().map(|alias| (alias.to_string(), quote!(), call.clone()));

    let exports = forms.iter().cloned().chain(large).chain(further).map(|(name, more, run)| {
        let is_large = name.ends_with("_c") || name.ends_with("_x");
        let count = is_generic.then(|| {
            if is_large {
                quote!(
                    type C = crate::abi::MpiCount;
                )
            } else {
                quote!(
                    type C = std::ffi::c_int;
                )
            }
        });
        let (name, profiled) = (format!("MPI_{name}"), format!("PMPI_{name}"));
        let (output, run) = match returned.contains("Result") {
            true => {
                (quote!(-> std::ffi::c_int), quote!(crate::entry::enter(#name, #owner, || #run)))
            }
            false => (output.to_token_stream(), run),
        };
        // One function with two names, so that a profiler's `MPI_` one is never called from here.
        quote! {
            const _: () = {
                #count
                #[unsafe(export_name = #profiled)]
                extern "C" fn profiled(#(#parameters,)* #more) #output { #run }
                crate::entry::alias!(#name, profiled);
            };
        }
    });
    quote! {
        #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
        #function
        #(#exports)*
    }
    .into()
}
