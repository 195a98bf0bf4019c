//! How a command ends when it does not succeed. Scripts rely on these exit codes.

use anabranch_api::Error;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Exit code 1: something failed while working. The list is empty if the causes have been printed.
    Work(Vec<Error>),
    /// Exit code 2: the command line asks for something that cannot be done.
    Usage(String),
    /// Exit code 2: the config is bad, and its diagnostics have been printed.
    BadConfig,
    /// Exit code 3: a sink differs from its source, and that has been printed.
    Differences,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Work(vec![error])
    }
}

impl From<Vec<Error>> for Failure {
    fn from(errors: Vec<Error>) -> Self {
        Self::Work(errors)
    }
}
