//! The stable names of diagnostics. Scripts match on them, so one is never renamed or reused.

macro_rules! codes {
    ($($variant:ident = $name:literal: $meaning:literal,)*) => {
        /// The kind of a [`Diagnostic`](super::Diagnostic).
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }
        }
    };
}

codes! {
    UnreadableFile = "unreadable-file": "A config file is missing, cannot be opened, or is not text.",
    Syntax = "syntax": "A file or a `--set` is not well formed.",
    ForeignFile = "foreign-file": "A file is another tool's job, which `anabranch import` turns into a config.",
    LimitExceeded = "limit-exceeded": "The config is past a limit on size, nesting or expansion.",
    DuplicateKey = "duplicate-key": "One file gives a key twice, in the same spelling or another.",
    UnknownKey = "unknown-key": "A key is not a parameter of its section.",
    MissingKey = "missing-key": "A required parameter or section is not set.",
    InvalidValue = "invalid-value": "A value is not of its parameter's type, or not among its choices.",
    InvalidExpression = "invalid-expression":
        "An expression in `filter` or `computed` is malformed, is not supported, or does not suit its columns.",
    OutOfRange = "out-of-range": "A value is outside its parameter's bounds.",
    UnknownProfile = "unknown-profile": "`--profile` names a profile that no file defines.",
    UnknownTable = "unknown-table": "A sink has settings for a table that `tables` does not list.",
    InvalidReference = "invalid-reference": "A `${...}` is malformed, or has no meaning where it stands.",
    UnresolvedReference = "unresolved-reference":
        "An `${env:}` is unset or a `${file:}` cannot be read: a notice offline, and an error when the job needs it.",
    LiteralSecret = "literal-secret":
        "A password or another secret is written out in a file or a `--set`: a warning, which `--strict` fails.",
    NeedsOnce = "needs-once":
        "The job has a date macro, or loads in one commit: a notice, and an error for `run` without `--once`.",
    IgnoredOption = "ignored-option": "A real option of another tool that is safe to ignore here.",
    UnsupportedOption = "unsupported-option": "A real option of another tool that cannot be honoured.",
    SameTarget = "same-target":
        "Two sinks, or two tables of one sink, would write to the same place. With `--each`, also two jobs, or two with one `name` and `state`.",
    BrokenRule = "broken-rule": "A connector cannot use a value, alone or together with others.",
    Sizing = "sizing": "A setting plainly contradicts a sizing rule.",
    ConnectionCheck = "connection-check": "`--connect` found that a source or sink cannot be used.",
}
