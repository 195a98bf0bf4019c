//! Compiles the texts that a registry holds. Confluent's own parser is more lenient than `protoc`, and so is this.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    FileDescriptor,
    prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption},
};
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};

use super::imports::{self, META};

/// A registered schema has no file name of its own.
const ROOT: &str = "(registered)";
pub(super) const FIELD_META: &str = "confluent.field_meta";

/// Texts by the names under which they are imported.
struct Files(BTreeMap<String, String>);

pub(super) fn compile(text: &str, references: &[(String, String)]) -> Result<FileDescriptor, String> {
    let mut files = BTreeMap::from_iter(references.iter().cloned());
    files.insert(ROOT.to_owned(), text.to_owned());
    let mut compiler = Compiler::with_file_resolver(Files(files));
    // Only this form of the error has the line.
    compiler.open_file(ROOT).map_err(|error| format!("{error:?}"))?;
    // A file comes after all that it imports.
    compiler.descriptor_pool().files().last().ok_or_else(|| "it is empty".to_owned())
}

/// Whether a schema has a message of its own for the entries of each map, as a compiled one has, and the text that a
/// registry makes of that.
pub(super) fn lists_map_entries(text: &str) -> bool {
    text.contains("map_entry") || BASE64_STANDARD.decode(text).is_ok()
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        // Options are read by the names of their fields, which `relax` would change.
        let Some(text) = self.0.get(name).filter(|_| name != META) else {
            return File::from_source(name, &imports::known(name).ok_or_else(|| Error::file_not_found(name))?);
        };
        // Confluent's clients other than Java's register a compiled file, and some registries return it as it came.
        if let Ok(compiled) = BASE64_STANDARD.decode(text) {
            let file = File::decode_file_descriptor_proto(&compiled[..]).map_err(Error::new)?;
            // `prost-reflect` panics at any other syntax.
            return match file.file_descriptor_proto().syntax.as_deref() {
                None | Some("proto2" | "proto3") => Ok(file),
                Some(other) => Err(Error::new(format!("its syntax is {other:?}, and neither proto2 nor proto3"))),
            };
        }
        let mut file = File::from_source(name, text)?.file_descriptor_proto().clone();
        // Kafka Connect's converter uses that file's option without importing it.
        if text.contains(FIELD_META) && !file.dependency.iter().any(|name| name == META) {
            file.dependency.push(META.to_owned());
        }
        relax(&mut file);
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// Removes the parts of a file that do not affect its values, but that could fail to compile.
fn relax(file: &mut FileDescriptorProto) {
    file.options = None;
    file.service.clear();
    file.extension.iter_mut().for_each(|extension| extension.options = None);
    file.enum_type.iter_mut().for_each(relax_enum);
    file.message_type.iter_mut().for_each(relax_message);
}

fn relax_message(message: &mut DescriptorProto) {
    message.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(is_needed));
    for field in &mut message.field {
        field.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(is_needed));
        // `protoc` refuses names that differ only in case or underscores, as `op` and Debezium's `__op` do.
        let distinct = format!("{}{}", field.name(), suffix(field.number()));
        field.json_name = Some(distinct.clone());
        field.name = Some(distinct);
    }
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.extension_range.iter_mut().for_each(|range| range.options = None);
    message.extension.iter_mut().for_each(|extension| extension.options = None);
    message.enum_type.iter_mut().for_each(relax_enum);
    message.nested_type.iter_mut().for_each(relax_message);
}

fn relax_enum(symbols: &mut EnumDescriptorProto) {
    symbols.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(is_needed));
    symbols.value.iter_mut().for_each(|symbol| symbol.options = None);
}

fn is_needed(option: &UninterpretedOption) -> bool {
    let name = option.name.first().map(|name| name.name_part.trim_start_matches('.'));
    matches!(name, Some(FIELD_META | "allow_alias" | "map_entry"))
}

fn suffix(number: i32) -> String {
    format!("__number_{number}")
}

/// The name of a compiled field as its schema has it.
pub(super) fn written_name(name: &str, number: u32) -> &str {
    name.strip_suffix(&suffix(number as i32)).unwrap_or(name)
}
