//! The buffers that a join reuses from row to row.

use crate::expr::Scratch;
use crate::ops::operator::Context;
use crate::value::{KeyBuf, RowBuf};

/// Room to evaluate a filter, encode a key and pack a row. Each is empty between uses.
pub(super) struct Buffers {
    pub scratch: Scratch,
    pub keys: KeyBuf,
    pub packer: RowBuf,
}

impl Buffers {
    pub fn new(context: &Context) -> Self {
        let scratch = Scratch::new(context.settings.row_bytes);
        Buffers { scratch, keys: KeyBuf::default(), packer: RowBuf::default() }
    }
}
