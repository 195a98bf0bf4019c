//! Gives the key column of a new table small blocks.
//!
//! To find a row on disk, a tablet server decodes the whole block of the key column that holds it, for every write. So
//! with the server's default of 256 KB, an update costs it many times as much as with small blocks. A key of several columns has an
//! index of its own, whose blocks are small already.

use anabranch_client_kudu::Definition;

const KEY_BLOCK_BYTES: i32 = 4 << 10;

/// Leaves a block size alone that the source's table has chosen.
pub(crate) fn with_small_blocks(mut definition: Definition) -> Definition {
    set_if_open(&mut definition, KEY_BLOCK_BYTES);
    definition
}

/// Lets a mirror keep its own block size, so that following the source does not undo it.
pub(crate) fn with_blocks_of(mut wanted: Definition, stored: &Definition) -> Definition {
    if let [own] = stored.key() {
        set_if_open(&mut wanted, own.storage.block_size);
    }
    wanted
}

fn set_if_open(definition: &mut Definition, block_bytes: i32) {
    if matches!(definition.key(), [only] if only.storage.block_size == 0) {
        definition.columns[0].storage.block_size = block_bytes;
    }
}
