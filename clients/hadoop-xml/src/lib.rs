//! Reads the properties of a Hadoop configuration file, such as `core-site.xml` or `hbase-site.xml`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use roxmltree::{Document, Node, ParsingOptions};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Values by name, in which `${...}` is not expanded. Of two properties with one name, the last that has a value counts.
pub type Properties = BTreeMap<String, String>;

pub fn read(path: &Path) -> io::Result<Properties> {
    parse(&io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES))?)
}

pub fn parse(text: &str) -> io::Result<Properties> {
    let invalid = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document =
        Document::parse_with_options(text, options).map_err(|cause| invalid(&format!("it is not XML: {cause}")))?;
    if !document.root_element().has_tag_name("configuration") {
        return Err(invalid("it has no <configuration>"));
    }
    // An XInclude cannot be ignored, since the other file might ask for more security than this one.
    if document.descendants().any(|node| node.tag_name().name() == "include") {
        return Err(invalid("it includes another file, which is not supported; copy that file's properties in"));
    }
    let properties = document.descendants().filter(|node| node.has_tag_name("property"));
    Ok(properties.filter_map(|property| part(property, "name").zip(part(property, "value"))).collect())
}

/// The name or the value of a property, which may be a child element or an attribute. `None` if it is empty.
fn part(property: Node<'_, '_>, name: &str) -> Option<String> {
    let text: String = match property.children().find(|child| child.has_tag_name(name)) {
        Some(element) => element.children().filter(Node::is_text).filter_map(|node| node.text()).collect(),
        None => property.attribute(name)?.to_owned(),
    };
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
