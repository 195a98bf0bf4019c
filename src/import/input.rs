//! The files to import, and how their kind is told from their text.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use anabranch_config_schema::syntax::{self, Content, Node, Pair};

use super::{
    remark::{Place, Refusal},
    settings::Settings,
    sql,
};

const MAX_FILES: usize = 64;
const MAX_TOTAL_BYTES: usize = 4 << 20;

/// The keys at the top of our own configs. A file that has one is no job of Hudi Streamer.
const OWN_KEYS: [&str; 4] = ["source", "tables", "sinks", "profiles"];

/// Flags that only Streamer's command has.
pub(super) const STREAMER_FLAGS: [&str; 2] = ["--target-base-path", "--source-class"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    FlinkSql,
    CdcPipeline,
    StreamerCommand,
    Properties,
    AvroSchema,
}

pub(super) struct Input {
    name: Rc<str>,
    pub(super) text: String,
    pub(super) kind: Kind,
    line_starts: Vec<usize>,
}

impl Input {
    fn read(path: &Path) -> Result<Self, Refusal> {
        let start = start_of(path);
        let text = syntax::read_text(path).map_err(|(_, cause)| start.refusal(format!("cannot read it: {cause}")))?;
        let by_extension = match path.extension().and_then(|it| it.to_str()).map(str::to_lowercase).as_deref() {
            Some("sql") => Some(Kind::FlinkSql),
            Some("yaml" | "yml") => Some(Kind::CdcPipeline),
            Some("properties" | "props" | "conf") => Some(Kind::Properties),
            Some("avsc") => Some(Kind::AvroSchema),
            _ => None,
        };
        let unknown = "this is not Flink SQL, a Flink CDC pipeline, or Hudi Streamer's command line or properties";
        let kind = kind_of(&text).or(by_extension).ok_or_else(|| start.refusal(unknown))?;
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Ok(Self { name: start.file, text, kind, line_starts })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Whether `path`, which may be on another machine, ends in this file's name.
    pub(super) fn is_named_by(&self, path: &str) -> bool {
        Path::new(path.trim()).file_name() == Path::new(self.name()).file_name()
    }

    pub(super) fn start(&self) -> Place {
        Place { file: self.name.clone(), line: 1 }
    }

    pub(super) fn place_of(&self, offset: usize) -> Place {
        self.start().at_line(self.line_starts.partition_point(|&start| start <= offset))
    }

    /// The values in a tree of this file, by their flat keys.
    pub(super) fn settings(&self, pairs: &[Pair]) -> Result<Settings, Refusal> {
        let mut settings = Settings::default();
        self.flatten("", pairs, &mut settings)?;
        Ok(settings)
    }

    fn flatten(&self, prefix: &str, pairs: &[Pair], settings: &mut Settings) -> Result<(), Refusal> {
        for pair in pairs {
            let key = format!("{prefix}{}", pair.key);
            let place = self.place_of(pair.key_span.start);
            match &pair.value.content {
                Content::Null => {}
                Content::Text(text) => settings.read(&key, text, &place)?,
                Content::Map(pairs) => self.flatten(&format!("{key}."), pairs, settings)?,
                Content::List(_) => return Err(place.refusal(format!("`{key}` cannot be a list"))),
            }
        }
        Ok(())
    }
}

fn start_of(path: &Path) -> Place {
    Place { file: path.display().to_string().into(), line: 1 }
}

/// Reads files that together are one job.
pub(super) fn read_all(paths: &[PathBuf]) -> Result<Vec<Input>, Refusal> {
    if let Some(path) = paths.get(MAX_FILES) {
        return Err(start_of(path).refusal(format!("there are more than the limit of {MAX_FILES} files")));
    }
    let mut inputs: Vec<Input> = Vec::new();
    for path in paths {
        let input = Input::read(path)?;
        let goes_with = |other: &Input| match (other.kind, input.kind) {
            (Kind::FlinkSql, Kind::FlinkSql) => true,
            (Kind::FlinkSql | Kind::CdcPipeline, _) | (_, Kind::FlinkSql | Kind::CdcPipeline) => false,
            (one, other) => one != Kind::StreamerCommand || other != Kind::StreamerCommand,
        };
        if let Some(other) = inputs.iter().find(|other| !goes_with(other)) {
            return Err(input.start().refusal(format!("this is another job than {}; import each alone", other.name)));
        }
        if inputs.iter().chain([&input]).map(|input| input.text.len()).sum::<usize>() > MAX_TOTAL_BYTES {
            let reason = format!("the files are larger than the limit of {} MiB in all", MAX_TOTAL_BYTES >> 20);
            return Err(input.start().refusal(reason));
        }
        inputs.push(input);
    }
    Ok(inputs)
}

/// What the text is, in words, if it is surely another tool's job.
pub(crate) fn kind_of_job(text: &str) -> Option<&'static str> {
    match kind_of(text)? {
        Kind::FlinkSql => Some("Flink SQL"),
        Kind::CdcPipeline => Some("a Flink CDC pipeline"),
        Kind::StreamerCommand => Some("Hudi Streamer's command line"),
        Kind::Properties => Some("Hudi Streamer's properties"),
        Kind::AvroSchema => None,
    }
}

fn kind_of(text: &str) -> Option<Kind> {
    let mut code = text.lines().filter_map(|line| line.split('#').next());
    if sql::is_script(text) {
        Some(Kind::FlinkSql)
    } else if code.any(|line| STREAMER_FLAGS.iter().any(|flag| line.contains(flag))) {
        Some(Kind::StreamerCommand)
    } else if syntax::parse_yaml(text).is_ok_and(|root| is_pipeline(&root)) {
        Some(Kind::CdcPipeline)
    } else {
        syntax::parse_properties(text).is_ok_and(|root| is_of_streamer(&root)).then_some(Kind::Properties)
    }
}

fn is_pipeline(root: &Node) -> bool {
    let has = |node: &Node, key: &str| pairs_of(node).iter().any(|pair| pair.key == key);
    let lists_tables = pairs_of(root).iter().any(|pair| pair.key == "source" && has(&pair.value, "tables"));
    has(root, "sink") && (lists_tables || has(root, "pipeline"))
}

/// A config in any of our formats reads as properties too, with brackets or quotes around its keys.
fn is_of_streamer(root: &Node) -> bool {
    let mut first_parts = pairs_of(root).iter().filter_map(|pair| pair.key.split('.').next());
    let is_ours = |part: &str| OWN_KEYS.contains(&part.trim_matches(|c: char| !c.is_alphanumeric()));
    !first_parts.clone().any(is_ours) && first_parts.any(|part| part == "hoodie")
}

/// The entries of a map. Anything else has none.
pub(super) fn pairs_of(node: &Node) -> &[Pair] {
    if let Content::Map(pairs) = &node.content { pairs } else { &[] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_with_a_mistake_is_not_taken_for_another_tools_job() {
        for text in [
            "source: {type: kafka}\nsink: {type: hudi}",
            "sinks:\n  lake:\nhoodie.table.name: a",
            "[sinks.lake]\nhoodie.table.name = 'a'",
            "sinks.lake.path: a  # was --target-base-path",
            "name: create table",
        ] {
            assert_eq!(kind_of_job(text), None, "{text}");
        }
    }
}
