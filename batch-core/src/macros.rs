/// Defines `fn main` as the command line of the given jobs.
///
/// ```no_run
/// # use batch_core::prelude::*;
/// # #[job] fn invoice() -> Result<()> { Ok(()) }
/// # #[job] fn remind() -> Result<()> { Ok(()) }
/// batch_core::main!(invoice, remind);
/// ```
///
/// `main!(version = "2", invoice, remind)` vouches that all builds with that version treat items
/// alike, so that one may finish a pipeline that another began.
///
/// `main!(storage = .., invoice, remind)` [registers](crate::Location::register) a storage for URLs,
/// and can be repeated.
#[macro_export]
macro_rules! main {
    (@with $_old:tt $storages:tt version = $version:expr, $($rest:tt)+) => {
        $crate::main!(@with (::core::option::Option::Some($version)) $storages $($rest)+);
    };
    (@with $version:tt [$($storages:expr),*] storage = $storage:expr, $($rest:tt)+) => {
        $crate::main!(@with $version [$($storages,)* $storage] $($rest)+);
    };
    (@with ($version:expr) [$($storage:expr),*] $($(#[$attribute:meta])* $job:path),+ $(,)?) => {
        fn main() -> ::std::process::ExitCode {
            $($crate::Location::register($storage);)*
            let program = ::core::option_env!("CARGO_BIN_NAME").unwrap_or(::core::env!("CARGO_PKG_NAME"));
            $crate::__private::main(program, $version, $crate::jobs![$($(#[$attribute])* $job),+])
        }
    };
    (@with $($wrong:tt)*) => {
        ::core::compile_error!("expected `main!(job, ..)`, after any `version = ..,` or `storage = ..,`");
    };
    ($($all:tt)+) => { $crate::main!(@with (::core::option::Option::None) [] $($all)+); };
}

/// Lists jobs for an [`Operator`](crate::Operator). Two with one name are a compile error.
#[macro_export]
macro_rules! jobs {
    ($($(#[$attribute:meta])* $job:path),* $(,)?) => {
        const { $crate::__private::distinct(&[$($(#[$attribute])* <$job as $crate::Job>::DEFINITION),*]) }
    };
}

/// Ends the job as STOPPED until an operator resumes it, and then goes on after this line.
///
/// It takes a reason, as `format!` would. Called as a plain function, the job returns a
/// [`Stopped`](crate::Stopped) error.
///
/// ```
/// # use batch_core::prelude::*;
/// #[job]
/// fn pay(cents: u64) -> Result<()> {
///     if cents > 1_000_000 {
///         stop!("{cents} cents need a second signature");
///     }
///     Ok(())
/// }
/// assert!(pay(2_000_000).unwrap_err().is::<Stopped>());
/// ```
#[macro_export]
macro_rules! stop {
    ($($tokens:tt)*) => { $crate::__in_job!("stop" $($tokens)*) };
}

/// Runs branches side by side, and gives a `Result` of a tuple of their values.
///
/// If one fails, the others still finish. A restart runs only what is unfinished.
///
/// ```
/// # use batch_core::prelude::*;
/// # #[step] fn notify() -> Result<u32> { Ok(1) }
/// # #[step] fn compress() -> Result<()> { Ok(()) }
/// # #[step] fn upload() -> Result<u32> { Ok(2) }
/// #[job]
/// fn close_day() -> Result<u32> {
///     let (mails, files) = split!(notify(), { compress()?; upload() })?;
///     Ok(mails + files)
/// }
/// assert_eq!(close_day()?, 3);
/// # Result::<()>::Ok(())
/// ```
#[macro_export]
macro_rules! split {
    ($($tokens:tt)*) => { $crate::__in_job!("split" $($tokens)*) };
}

/// Runs a body for each key in parallel, and gives a `Result<Vec<_>>` in the order of the keys.
///
/// The keys are stored on first entry, and a restart runs only the unfinished ones. `limit` is how
/// many run at a time: by default 8, or the number of cores if that is more.
///
/// ```
/// # use batch_core::prelude::*;
/// # #[step] fn load(branch: &str) -> Result<usize> { Ok(branch.len()) }
/// #[job]
/// fn load_all(branches: Vec<String>) -> Result<usize> {
///     let rows = partition!(limit = 4, for branch in &branches { load(branch) })?;
///     Ok(rows.iter().sum())
/// }
/// assert_eq!(load_all(vec!["east".into(), "north".into()])?, 9);
/// # Result::<()>::Ok(())
/// ```
#[macro_export]
macro_rules! partition {
    ($($tokens:tt)*) => { $crate::__in_job!("partition" $($tokens)*) };
}

/// Vouches that an expression in a job's body has no effects, and gives the same value every time.
///
/// ```
/// # use batch_core::prelude::*;
/// fn file_name(day: u32) -> String { format!("{day:02}.csv") }
///
/// #[job]
/// fn locate(day: u32) -> Result<String> {
///     Ok(pure!(file_name(day)))
/// }
/// ```
#[macro_export]
macro_rules! pure {
    ($($tokens:tt)*) => { $crate::__in_job!("pure" $($tokens)*) };
}

/// `#[job]` replaces the arguments of its constructs with `@checked` and their expansion.
#[doc(hidden)]
#[macro_export]
macro_rules! __in_job {
    ($name:literal @checked $($expansion:tt)*) => { $($expansion)* };
    ($name:literal $($tokens:tt)*) => {
        ::core::compile_error!(::core::concat!("`", $name, "!` belongs directly in the body of a `#[job]` function"))
    };
}
