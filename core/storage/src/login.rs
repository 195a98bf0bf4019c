//! Joins a config's Kerberos login to a [`Location`] on HDFS.

use anabranch_api::{
    Location, Problem,
    location::{Login, Service},
};
use anabranch_client_kerberos::{Credentials, LoginOptions};

/// The part of a [`Location`] that needs Kerberos, which the api does not link.
pub trait HdfsLogin {
    /// Says who to be on HDFS. Naming a keytab or a principal also rules out a cluster without Kerberos.
    fn with_login(self, options: &LoginOptions, problems: &mut Vec<Problem>) -> Self;

    fn credentials(&self) -> Option<Credentials>;

    /// A warning if there is a login, but no HDFS to use it on. `what` is the parameter that has this path.
    fn unused_login(&self, what: &str) -> Option<Problem>;
}

impl HdfsLogin for Location {
    fn with_login(self, options: &LoginOptions, problems: &mut Vec<Problem>) -> Self {
        let login = options.is_set().then(|| match options.check(problems) {
            Credentials::Keytab { path, principal } => Login { keytab: Some(path), principal: Some(principal) },
            Credentials::TicketCache { principal, .. } => Login { keytab: None, principal },
        });
        self.accessed_as(login)
    }

    fn credentials(&self) -> Option<Credentials> {
        let Login { keytab, principal } = self.login()?;
        Some(match (keytab.clone(), principal.clone()) {
            (Some(path), Some(principal)) => Credentials::Keytab { path, principal },
            (_, principal) => Credentials::TicketCache { name: None, principal },
        })
    }

    fn unused_login(&self, what: &str) -> Option<Problem> {
        let is_on_hdfs = self.remote().is_some_and(|remote| remote.service == Service::Hdfs);
        let is_unused = self.login().is_some() && !is_on_hdfs;
        let message = format!("has no effect here unless `{what}` is on HDFS");
        is_unused.then(|| Problem::warning(LoginOptions::PRINCIPAL, message))
    }
}
