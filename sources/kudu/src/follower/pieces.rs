//! Hands out the spans of keys that a window has yet to scan, and records their progress in it.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;

use crate::checkpoint::{Key, Piece, Window};

/// Identifies a piece by its scan and its first key, neither of which changes.
pub(crate) type PieceId = (usize, Option<Key>);

pub(crate) struct Pieces<'a> {
    pub(crate) window: &'a mut Window,
    scans: usize,
    running: BTreeSet<PieceId>,
    /// The keys at which the rest of one scan will be divided. They are not stored, since a cursor holds only the
    /// pieces that have begun.
    split_keys: Option<(usize, VecDeque<Key>)>,
}

impl Piece {
    pub(crate) fn id(&self) -> PieceId {
        (self.scan, self.start.clone())
    }
}

impl<'a> Pieces<'a> {
    pub(crate) fn new(window: &'a mut Window, scans: usize) -> Self {
        Self { window, scans, running: BTreeSet::new(), split_keys: None }
    }

    /// The piece that [`Self::start`] would give.
    pub(crate) fn peek(&mut self) -> Option<&Piece> {
        let index = self.waiting()?;
        Some(&self.window.pieces[index])
    }

    fn waiting(&mut self) -> Option<usize> {
        let Window { pieces, begun, .. } = &mut *self.window;
        pieces.iter().position(|piece| !self.running.contains(&piece.id())).or_else(|| {
            (*begun < self.scans).then(|| {
                pieces.push(Piece { scan: *begun, ..Piece::default() });
                *begun += 1;
                pieces.len() - 1
            })
        })
    }

    pub(crate) fn has_split_keys(&self, scan: usize) -> bool {
        self.split_keys.as_ref().is_some_and(|(known, _)| *known == scan)
    }

    pub(crate) fn set_split_keys(&mut self, scan: usize, keys: Vec<Bytes>) {
        self.split_keys = Some((scan, keys.into_iter().map(Key).collect()));
    }

    pub(crate) fn start(&mut self) -> Option<Piece> {
        let index = self.waiting()?;
        let mut piece = self.window.pieces[index].clone();
        if let Some((_, keys)) =
            self.split_keys.as_mut().filter(|(scan, _)| *scan == piece.scan && piece.stop.is_none())
        {
            let reached = piece.start.as_ref().max(piece.after.as_ref());
            piece.stop = std::iter::from_fn(|| keys.pop_front()).find(|key| Some(key) > reached);
            let rest = piece.stop.clone().map(|key| Piece { scan: piece.scan, start: Some(key), ..Piece::default() });
            self.window.pieces.splice(index..=index, [piece.clone()].into_iter().chain(rest));
        }
        self.running.insert(piece.id());
        Some(piece)
    }

    pub(crate) fn advance(&mut self, id: &PieceId, last_key: Bytes) {
        if let Some(piece) = self.window.pieces.iter_mut().find(|piece| piece.id() == *id) {
            piece.after = Some(Key(last_key));
        }
    }

    pub(crate) fn finish(&mut self, id: &PieceId) {
        self.running.remove(id);
        self.window.pieces.retain(|piece| piece.id() != *id);
    }

    pub(crate) fn fraction_done(&self) -> f64 {
        let open = self.window.pieces.chunk_by(|a, b| a.scan == b.scan).count();
        self.window.begun.saturating_sub(open) as f64 / self.scans.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(pieces: &mut Pieces<'_>) -> Vec<String> {
        let text = |key: Option<Key>| key.map_or(String::new(), |key| String::from_utf8(key.0.into()).unwrap());
        let span =
            |piece: Piece| format!("{}:{}-{}-{}", piece.scan, text(piece.start), text(piece.after), text(piece.stop));
        std::iter::from_fn(|| pieces.start()).map(span).collect()
    }

    #[test]
    fn a_resumed_window_covers_what_was_left_whatever_the_new_split_keys() {
        let mut window = Window::default();
        let mut pieces = Pieces::new(&mut window, 2);
        pieces.set_split_keys(0, vec!["d".into(), "h".into(), "p".into()]);
        let [first, second] = [(); 2].map(|()| pieces.start().unwrap().id());
        pieces.advance(&first, "b".into());
        pieces.finish(&second);

        let mut resumed = Pieces::new(&mut window, 2);
        resumed.set_split_keys(0, vec!["c".into(), "h".into(), "k".into()]);
        assert_eq!(spans(&mut resumed), ["0:-b-d", "0:h--k", "0:k--", "1:--"]);
    }
}
