//! Reads a file of bounded size as text.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::UTF_8;

use super::MAX_FILE_BYTES;
use crate::Code;

/// Every line ends in `\n`, whatever it ended in. The error completes "cannot read FILE: ...".
pub(crate) fn read_text(path: &Path) -> Result<String, (Code, String)> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| (Code::UnreadableFile, cause.to_string()))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err((Code::LimitExceeded, format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // Only a byte order mark makes it anything but UTF-8.
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
        return Err((Code::UnreadableFile, format!("line {} is not {}; save it as UTF-8", line + 1, encoding.name())));
    }
    // The YAML parser would take a NUL for the end of the file.
    if text.contains('\0') {
        return Err((Code::UnreadableFile, "it holds NUL bytes; save it as UTF-8 text".into()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
