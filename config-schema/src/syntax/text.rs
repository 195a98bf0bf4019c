//! Reads a file of bounded size as text.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::UTF_8;

use super::MAX_FILE_BYTES;
use crate::Code;

/// Decodes the file as UTF-8, or as its byte order mark says. All line ends become `\n`. The error completes "cannot
/// read FILE: ...".
pub fn read_text(path: &Path) -> Result<String, (Code, String)> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| (Code::UnreadableFile, cause.to_string()))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err((Code::LimitExceeded, format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    let line_of = |character| text.chars().take_while(|&c| c != character).filter(|&c| c == '\n').count() + 1;
    if is_malformed {
        let line = line_of(char::REPLACEMENT_CHARACTER);
        return Err((Code::UnreadableFile, format!("line {line} is not {}; save it as UTF-8", encoding.name())));
    }
    // No config format allows a NUL, and the YAML parser would take one for the end of the file.
    if text.contains('\0') {
        return Err((Code::UnreadableFile, format!("line {} holds a NUL byte; save it as UTF-8 text", line_of('\0'))));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
