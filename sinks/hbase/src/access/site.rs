//! The properties of an `hbase-site.xml`.

use std::{fmt::Display, io, path::Path, str::FromStr};

use anabranch_api::Problem;
use anabranch_client_hadoop_xml::{self as hadoop_xml, Properties};

use super::invalid;

/// Hadoop's own limit, which also ends a cycle.
const MAX_SUBSTITUTIONS: usize = 20;
const TLS_SWITCHES: [&str; 2] = ["hbase.client.netty.tls.enabled", "hbase.zookeeper.property.client.secure"];

/// The default stands for no file, or one that has not been read yet.
#[derive(Default)]
pub(super) struct Site(Option<Properties>);

impl Site {
    pub(super) fn read(path: &Path) -> Result<Self, Problem> {
        Self::new(hadoop_xml::read(path))
    }

    fn new(properties: io::Result<Properties>) -> Result<Self, Problem> {
        let site = Self(Some(properties.map_err(|cause| invalid("", format!("cannot read it: {cause}")))?));
        for name in TLS_SWITCHES {
            if site.text(name)?.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
                return Err(invalid(name, crate::foreign_options::NO_TLS));
            }
        }
        Ok(site)
    }

    pub(super) fn is_read(&self) -> bool {
        self.0.is_some()
    }

    /// The sink's own setting, or else the file's.
    pub(super) fn or<T: Clone + FromStr<Err: Display>>(
        &self,
        own: &Option<T>,
        name: &str,
    ) -> Result<Option<T>, Problem> {
        if own.is_some() {
            return Ok(own.clone());
        }
        let parse = |text: String| text.parse().map_err(|cause| invalid(name, format!("`{text}` is wrong: {cause}")));
        self.text(name)?.map(parse).transpose()
    }

    /// With other properties in place of `${their.name}`.
    fn text(&self, name: &str) -> Result<Option<String>, Problem> {
        let get = |name: &str| self.0.as_ref()?.get(name);
        let Some(mut text) = get(name).cloned() else { return Ok(None) };
        for _ in 0..MAX_SUBSTITUTIONS {
            let Some((before, rest)) = text.split_once("${") else { return Ok(Some(text)) };
            let Some((value, after)) = rest.split_once('}').and_then(|(other, after)| Some((get(other)?, after)))
            else {
                break;
            };
            text = [before, value, after].concat();
        }
        Err(invalid(name, "its `${...}` leads to no value in the file"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(properties: &str) -> Result<Site, String> {
        Site::new(hadoop_xml::parse(&format!("<?xml version='1.0'?><configuration>{properties}</configuration>")))
            .map_err(|it| it.message)
    }

    #[test]
    fn the_last_value_counts_and_may_name_another() {
        let site = site(
            "<property name='a' value='first'/><property><name> a </name><value>x<!-- -->/${b}</value></property>
             <property name='b' value='&lt;y'/><property name='cycle' value='${cycle}'/><property name='empty' value=''/>",
        )
        .unwrap();
        assert_eq!(site.or(&None, "a"), Ok(Some("x/<y".to_owned())));
        assert_eq!(site.or(&Some(7), "a"), Ok(Some(7)));
        assert_eq!(site.or(&None::<u32>, "empty"), Ok(None));
        assert_eq!(site.or(&None::<u32>, "b").unwrap_err().key, "b");
        assert!(site.or(&None::<String>, "cycle").unwrap_err().message.contains("leads to no value"));
    }

    #[test]
    fn what_could_hide_a_demand_for_security_is_refused() {
        for (properties, message) in [
            ("<property name='hbase.client.netty.tls.enabled' value='TRUE'/>", "TLS is not supported"),
            ("<i:include xmlns:i='http://www.w3.org/2001/XInclude' href='more.xml'/>", "includes another file"),
            ("<property>", "it is not XML"),
        ] {
            assert!(site(properties).err().unwrap().contains(message), "{properties}");
        }
    }
}
