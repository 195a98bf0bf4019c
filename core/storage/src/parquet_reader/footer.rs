//! Reads the footer, and repairs what known writers get wrong in it.

use std::sync::Arc;

use anabranch_api::types;
use parquet::{
    basic::{ConvertedType, Repetition, Type as Physical},
    errors::ParquetError,
    file::{
        FOOTER_SIZE,
        metadata::{
            ColumnChunkMetaData, FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions,
            ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
        },
    },
    schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr},
};

use super::{Cause, Region, thrift};

/// A list or a map takes two levels of a Parquet schema.
const MAX_SCHEMA_DEPTH: usize = 2 * types::MAX_DEPTH + 1;
const ELEMENT_NAME: &[i16] = &[2, 4];
const ELEMENT_CHILDREN: &[i16] = &[2, 5];
const BLOOM_FILTER_LENGTH: &[i16] = &[4, 1, 3, 15];

pub(super) struct Footer {
    /// What the library is given, with the schema of [`for_library`].
    pub(super) metadata: ParquetMetaData,
    /// The schema as the file states it.
    pub(super) schema: SchemaDescPtr,
}

pub(super) fn read(content: &Region) -> Result<Footer, Cause> {
    const CUT_SHORT: &str = "it is no Parquet file, or it is cut short";
    let before = |end: u64, length: usize| -> Result<_, Cause> {
        let start = end.checked_sub(length as u64).ok_or(CUT_SHORT)?;
        Ok((start, content.part(start, length as u64).ok_or(CUT_SHORT)?.bytes()?))
    };
    let (tail_start, tail) = before(content.remaining(), FOOTER_SIZE)?;
    let tail = FooterTail::try_new(tail[..].try_into()?).map_err(|_| CUT_SHORT)?;
    if tail.is_encrypted_footer() {
        return Err("it is encrypted, which is not supported".into());
    }
    let (pages_end, bytes) = before(tail_start, tail.metadata_length())?;
    let bytes = checked(&bytes)?;

    let schema = ParquetMetaDataReader::decode_schema(&bytes)?;
    let options = ParquetMetaDataOptions::new()
        .with_schema(Arc::new(SchemaDescriptor::new(for_library(&schema.root_schema_ptr())?)))
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?;
    Ok(Footer { metadata: repaired(metadata, pages_end as i64)?, schema })
}

/// The footer in a form that the library can decode.
fn checked(footer: &[u8]) -> Result<Vec<u8>, Cause> {
    let mut checked = Vec::with_capacity(footer.len());
    let mut copied = 0;
    // For each group around the current element of the schema, how many of its children are still to come.
    let mut open_groups = Vec::<i64>::new();
    let mut depth = 0;
    let mut most_children = 0;
    let walked = thrift::walk(footer, |field| match field.path {
        ELEMENT_NAME => {
            while open_groups.pop_if(|children| *children == 0).is_some() {}
            open_groups.last_mut().into_iter().for_each(|children| *children -= 1);
        }
        ELEMENT_CHILDREN if field.number > 0 => {
            open_groups.push(field.number);
            depth = depth.max(open_groups.len());
            most_children = most_children.max(field.number);
        }
        // Dremio gave this id to a list of its own before the format gave it to an integer. It becomes a 0.
        BLOOM_FILTER_LENGTH if field.kind != thrift::I32 => {
            checked.extend(&footer[copied..field.start]);
            checked.push(footer[field.start] & 0xf0 | thrift::I32);
            checked.extend(&footer[field.start + 1..field.value.start]);
            checked.push(0);
            copied = field.value.end;
        }
        _ => {}
    });
    if walked.is_none() || most_children > footer.len() as i64 {
        return Err("its footer is damaged".into());
    }
    // The library would follow any depth, until the stack overflows.
    if depth > MAX_SCHEMA_DEPTH {
        return Err(format!("its types nest more than {} levels deep", types::MAX_DEPTH).into());
    }
    checked.extend(&footer[copied..]);
    Ok(checked)
}

/// Changes the schema so that the library returns plain bytes where it would lose something: the far years of INT96,
/// and an interval's months.
fn for_library(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let leaf = |physical| Type::primitive_type_builder(info.name(), physical).with_repetition(info.repetition());
    Ok(Arc::new(match (&**node, info.converted_type()) {
        (Type::GroupType { fields, .. }, ConvertedType::LIST) => Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(|field| with_list_level(for_library(field)?)).collect::<Result<_, _>>()?,
        },
        (Type::GroupType { fields, .. }, _) => Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(for_library).collect::<Result<_, _>>()?,
        },
        (Type::PrimitiveType { physical_type: Physical::INT96, .. }, _) | (_, ConvertedType::INTERVAL) => {
            leaf(Physical::FIXED_LEN_BYTE_ARRAY).with_length(12).build()?
        }
        // An enum's values are its labels, which the library takes for bytes.
        (_, ConvertedType::ENUM) => leaf(Physical::BYTE_ARRAY).with_converted_type(ConvertedType::UTF8).build()?,
        _ => return Ok(node.clone()),
    }))
}

/// In a list of two levels, as Avro's writer makes them, the repeated group is itself the element. The library misreads
/// one that is or holds a map. A required level in between changes nothing in the pages.
fn with_list_level(repeated: TypePtr) -> Result<TypePtr, ParquetError> {
    let kind = repeated.get_basic_info().converted_type();
    if !matches!(kind, ConvertedType::MAP | ConvertedType::LIST) || !repeated.is_group() {
        return Ok(repeated);
    }
    let element = Type::group_type_builder("element").with_repetition(Repetition::REQUIRED).with_converted_type(kind);
    let element = element.with_fields(repeated.get_fields().to_vec()).build()?;
    let level = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
    Ok(Arc::new(level.with_fields(vec![Arc::new(element)]).build()?))
}

fn repaired(metadata: ParquetMetaData, pages_end: i64) -> Result<ParquetMetaData, Cause> {
    let file = metadata.file_metadata().clone();
    let mut groups = metadata.into_builder().take_row_groups();
    let mut chunks: Vec<_> = groups.iter_mut().flat_map(RowGroupMetaData::columns_mut).collect();
    for chunk in &mut chunks {
        // Some writers say that there is no dictionary with an offset of 0.
        if chunk.dictionary_page_offset() == Some(0) {
            **chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    if understates_chunks(&file) {
        extend_to_next(&mut chunks, pages_end)?;
    }
    // Some writers leave the total at 0, so only the row groups count.
    let add = |sum: i64, group: &RowGroupMetaData| sum.checked_add(group.num_rows()).filter(|&more| more >= sum);
    let rows = groups.iter().try_fold(0, add).ok_or("its footer has an impossible number of rows")?;
    let writer = file.created_by().map(str::to_owned);
    let notes = file.key_value_metadata().cloned();
    let file = FileMetaData::new(file.version(), rows, writer, notes, file.schema_descr_ptr(), None);
    Ok(ParquetMetaData::new(file, groups))
}

/// The first releases of the Java library left the header of a dictionary out of its chunk's size.
fn understates_chunks(file: &FileMetaData) -> bool {
    let version = file.created_by().and_then(|writer| writer.strip_prefix("parquet-mr"));
    version.is_some_and(|version| {
        version.is_empty() || [" version 1.0.", " version 1.1.", " version 1.2."].iter().any(|v| version.starts_with(v))
    })
}

/// Extends each chunk to the start of the next, which is right because those releases wrote nothing between chunks.
fn extend_to_next(chunks: &mut [&mut ColumnChunkMetaData], pages_end: i64) -> Result<(), ParquetError> {
    let mut end = pages_end;
    for chunk in chunks.iter_mut().rev() {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let size = end.saturating_sub(start).max(chunk.compressed_size());
        **chunk = chunk.clone().into_builder().set_total_compressed_size(size).build()?;
        end = start;
    }
    Ok(())
}
