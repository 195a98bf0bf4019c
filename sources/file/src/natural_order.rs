//! The order of file names.

use std::cmp::Ordering;

/// Numbers count by value, so that `part-9` is applied before `part-10`.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|piece| {
            let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (1 + digits.len(), digits) } else { (0, piece) }
        })
    }
    pieces(a).cmp(pieces(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_count_by_value() {
        let mut names = ["part-10.json", "part-9.json", "part-009a.json", "b", "part.json", "a1"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["a1", "b", "part-9.json", "part-009a.json", "part-10.json", "part.json"]);
    }
}
