//! The parameters of the file source.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{
    FilePath, ForeignOption, Location, OneOrMany, Problem, Source, SourceConfig, SourceContext, TimeSpan, defaults,
};
use anabranch_client_kerberos::LoginOptions;
use anabranch_formats::{DecimalMarks, Decoding, Format, FormatOptions, RecordLimit, check_metadata};
use anabranch_storage::HdfsLogin;
use arrow_schema::DataType;
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    allowance::Allowance,
    settings::{FileFormat, Settings},
    source::FileSource,
};

/// Reads files in the order of their names, and remembers how far it has read each.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileConfig {
    /// A file, a folder with all the files below it, or a glob, local or in a remote store. In a folder, names that
    /// start with `.` or `_` are left out. Text files may be compressed with gzip or zstd.
    #[schemars(example = "./export/*.jsonl")]
    path: FilePath,

    /// What the files hold.
    format: FileFormat,

    #[serde(flatten)]
    format_options: FormatOptions,

    /// The character encoding of text files that have no byte order mark. Defaults to UTF-8.
    #[schemars(example = "windows-1252")]
    encoding: Option<String>,

    /// The one ASCII character between CSV fields; `\t` is a tab. By default the header decides among comma,
    /// semicolon, tab and `|`.
    #[serde(rename = "csv.field-delimiter")]
    #[schemars(example = &";")]
    delimiter: Option<String>,

    /// The CSV text that means null. By default that is the empty field, and in `dms-csv` also `NULL`.
    #[serde(rename = "csv.null-literal")]
    #[schemars(example = &"NULL")]
    null_literal: Option<String>,

    /// The mark that begins the fraction of a number in CSV. The other one may part the thousands. If it is not set, a
    /// number that could be read either way, such as `1,234`, is a bad record.
    #[serde(rename = "csv.decimal-separator")]
    decimal_separator: Option<DecimalSeparator>,

    /// Whether a running job waits for the line end of the last row in a CSV file, whose writer may only have paused.
    /// Turn it off if files appear whole, as by a rename, and may lack that line end.
    #[serde(rename = "csv.wait-for-line-end", default = "defaults::yes")]
    awaits_line_end: bool,

    /// For `dms-csv` files without a header: each table's columns in the order of the files, with DMS's timestamp
    /// column if it adds one, and without `Op`.
    #[serde(rename = "dms.columns", default)]
    #[schemars(example = serde_json::json!({"orders": ["id", "status", "price"]}))]
    dms_columns: BTreeMap<String, OneOrMany>,

    /// How often a running job looks for new and changed files.
    #[serde(rename = "monitor-interval", default = "defaults::seconds::<1>")]
    monitor_interval: TimeSpan,

    #[serde(flatten)]
    login: LoginOptions,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
enum DecimalSeparator {
    /// As in `1,234.5`.
    #[serde(rename = ".")]
    Point,
    /// As in `1.234,5`.
    #[serde(rename = ",")]
    Comma,
}

impl FileConfig {
    fn check_dms_columns(&self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) {
        for table in job.tables.iter().filter(|_| self.format == FileFormat::DmsCsv) {
            for (name, _) in table.columns.iter().filter(|(_, data_type)| **data_type == DataType::Binary) {
                let message = "DMS's CSV does not say how it spells bytes; use `string`, or `format: dms-parquet`";
                problems.push(Problem::error(format!("columns.{name}"), message).in_table(&table.name));
            }
        }
        for (name, OneOrMany(columns)) in &self.dms_columns {
            let key = format!("dms.columns.{name}");
            let table = job.tables.iter().find(|table| table.name == *name);
            let twice = columns.iter().enumerate().find(|(index, column)| columns[..*index].contains(column));
            problems.extend(match (table, twice) {
                _ if self.format != FileFormat::DmsCsv => {
                    Some(Problem::warning(key, "has no effect unless `format` is `dms-csv`"))
                }
                (None, _) => Some(Problem::error(key, format!("`tables` has no entry `{name}`"))),
                (_, Some((_, column))) => Some(Problem::error(key, format!("lists `{column}` twice"))),
                _ => None,
            });
        }
    }
}

impl SourceConfig for FileConfig {
    const TYPE: &'static str = "file";
    const FOREIGN_OPTIONS: &'static [ForeignOption] = crate::foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        let mut report = |key: &str, message: String| problems.push(Problem::error(key, message));
        let path = Location::parse(&self.path).map_err(|message| report("path", message)).ok();
        let encoding = self.encoding.as_ref().and_then(|label| {
            let found = Encoding::for_label_no_replacement(label.as_bytes());
            found.ok_or_else(|| report("encoding", format!("{label:?} is not a known encoding"))).ok()
        });
        let delimiter = self.delimiter.as_deref().and_then(|text| match text.as_bytes() {
            br"\t" => Some(b'\t'),
            &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Some(byte),
            _ => {
                report("csv.field-delimiter", "must be one ASCII character, and not a quote or a line end".into());
                None
            }
        });
        if self.monitor_interval.0 < Duration::from_millis(10) {
            report("monitor-interval", "must be at least 10ms".into());
        }
        let csv_options = [
            ("csv.field-delimiter", self.delimiter.is_some() && !self.format.is_csv()),
            ("csv.null-literal", self.null_literal.is_some() && !self.format.is_csv()),
            ("csv.wait-for-line-end", !self.awaits_line_end && !self.format.is_csv()),
            ("csv.decimal-separator", self.decimal_separator.is_some() && self.format != FileFormat::Csv),
        ];
        for (key, _) in csv_options.into_iter().filter(|(_, is_idle)| *is_idle) {
            problems.push(Problem::warning(key, "has no effect unless `format` is `csv`"));
        }
        self.check_dms_columns(job, problems);
        let format = match self.format {
            FileFormat::DebeziumJson => Format::DEBEZIUM_JSON,
            FileFormat::CanalJson => Format::CANAL_JSON,
            FileFormat::MaxwellJson => Format::MAXWELL_JSON,
            FileFormat::Json | FileFormat::Parquet | FileFormat::DmsParquet => Format::JSON,
            FileFormat::Csv | FileFormat::DmsCsv => Format::TEXT_FIELDS,
        };
        let path = path.map(|path| path.with_login(&self.login, problems));
        problems.extend(path.as_ref().and_then(|path| path.unused_login("path")));
        check_metadata(job.tables, format, false, problems);
        let mut decoding = Decoding::check(format, &self.format_options, problems);
        decoding.record_limit = RecordLimit::of(job);
        let decoding = Arc::new(decoding);
        let settings = Settings {
            path: path?,
            format: self.format,
            encoding: encoding.filter(|&encoding| encoding != encoding_rs::UTF_8),
            delimiter,
            null_literal: self.null_literal,
            dms_columns: self.dms_columns.into_iter().map(|(table, columns)| (table, columns.0)).collect(),
            decimal_marks: self.decimal_separator.map(|separator| match separator {
                DecimalSeparator::Point => DecimalMarks::Point,
                DecimalSeparator::Comma => DecimalMarks::Comma,
            }),
            awaits_line_end: self.awaits_line_end,
            monitor_interval: self.monitor_interval.0,
            allowance: Allowance::of(job),
            decoding,
            tables: job.tables.to_vec(),
        };
        Some(Arc::new(FileSource { settings: Arc::new(settings), opened: Arc::default() }))
    }
}
