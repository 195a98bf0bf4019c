//! One row or delete in the temporary file.

/// The hash of a value. One changed value in four billion goes unnoticed, and each run hashes differently.
pub(super) type Cell = u32;
pub(super) const NULL: Cell = 0;
/// The value that the row had before.
pub(super) const UNCHANGED: Cell = 1;
/// A value that the source does not give. It equals any.
pub(super) const UNKNOWN: Cell = 2;

/// Columns past the end are null.
pub(super) fn cell(cells: &[Cell], column: usize) -> Cell {
    cells.get(column).copied().unwrap_or(NULL)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    /// A row of the sink.
    Stored,
    /// A row or a change of the baseline, which the sink must have.
    Settled,
    /// A change after the sink's position, which the sink may have.
    InFlight,
    /// No row: an earlier comparison found the key to be wrong.
    Suspect,
    /// No row: its record takes this key's values to another key.
    FormerKey,
    /// No row: the key has changed after the sink's position, and the baseline may have any of its versions.
    Changing,
}

/// What a change leaves under its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Row,
    Deleted,
    /// A row that fails the filter. The sink lacks it, but a later change may bring its values in.
    Outside,
    /// A row whose expressions need values that its change leaves out.
    Undecided,
}

pub(super) struct Entry<'a> {
    pub(super) side: Side,
    pub(super) effect: Effect,
    /// The number of truncates that came before it.
    pub(super) era: u32,
    /// The hash of its record's place.
    pub(super) record: u64,
    /// Compares as the ordering column does. Empty without one.
    pub(super) rank: &'a [u8],
    pub(super) cells: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend([self.side as u8, self.effect as u8]);
        out.extend(self.era.to_le_bytes());
        out.extend(self.record.to_le_bytes());
        out.extend((self.rank.len() as u32).to_le_bytes());
        out.extend_from_slice(self.rank);
        out.extend_from_slice(self.cells);
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[side, effect], rest) = bytes.split_first_chunk()?;
        let (era, rest) = rest.split_first_chunk()?;
        let (record, rest) = rest.split_first_chunk()?;
        let (rank_len, rest) = rest.split_first_chunk()?;
        let (rank, cells) = rest.split_at_checked(u32::from_le_bytes(*rank_len) as usize)?;
        let sides = [Side::Stored, Side::Settled, Side::InFlight, Side::Suspect, Side::FormerKey, Side::Changing];
        let side = *sides.get(usize::from(side))?;
        Some(Self {
            side,
            effect: *[Effect::Row, Effect::Deleted, Effect::Outside, Effect::Undecided].get(usize::from(effect))?,
            era: u32::from_le_bytes(*era),
            record: u64::from_le_bytes(*record),
            rank,
            cells,
        })
    }

    pub(super) fn cells(&self) -> Vec<Cell> {
        self.cells.as_chunks().0.iter().map(|&cell| Cell::from_le_bytes(cell)).collect()
    }
}
