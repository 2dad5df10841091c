//! The differential arrangement that holds a Reduce's groups, keyed by group.
//!
//! It is written in batches, when the cache in front of it overflows or when the groups are read.
//! It never holds more than about three times the live groups, and nothing once they are gone.

use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::operators::arrange::{TraceAgent, TraceWriter};
use differential_dataflow::trace::cursor::cursor_list;
use differential_dataflow::trace::implementations::ord_neu::{OrdValSpine, VecOrdValBuilder};
use differential_dataflow::trace::implementations::spine_fueled::SpineBatch;
use differential_dataflow::trace::{Builder, Cursor, Description, Navigable, Span, Trace, TraceReader};
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::{Antichain, Stamp};

use crate::ops::operator::Tick;
use crate::value::{Key, Row};

/// A group as it is arranged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record {
    /// Its output row, unless an aggregate fails.
    pub row: Option<Row>,
    /// Its serialised accumulators.
    pub accumulators: Box<[u8]>,
}

/// A group's record, asserted (1) or retracted (-1) at a tick.
pub(super) type Update = ((Key, Record), Tick, isize);

type Spine = OrdValSpine<Key, Record, Tick, isize>;
type Batch = <Spine as TraceReader>::Batch;

pub(super) struct Arrangement {
    reader: TraceAgent<Spine>,
    writer: TraceWriter<Spine>,
    /// The first tick that has not been written.
    upper: Tick,
    /// The trace's batches, oldest first. They change only on a write.
    batches: Vec<Batch>,
}

impl Arrangement {
    pub fn new() -> Self {
        let info = OperatorInfo::new(0, 0, Rc::new([]));
        let mut spine = Spine::new(info.clone(), None, None);
        // When asked to exert itself, it does enough to merge all that it has.
        spine.set_exert_logic(Arc::new(|layers| {
            Some(layers.iter().map(|(_, _, len)| len).sum::<usize>().max(1))
        }));
        let (reader, writer) = TraceAgent::new(spine, info, None);
        Arrangement { reader, writer, upper: 0, batches: Vec::new() }
    }

    /// A group's record. The newest batch that mentions the key either asserts it or retracts the last one.
    pub fn get(&self, key: &Key) -> Option<&Record> {
        for batch in self.batches.iter().rev() {
            let mut cursor = batch.cursor();
            cursor.seek_key(batch, key);
            if cursor.get_key(batch) == Some(key) {
                return live_record(&mut cursor, batch);
            }
        }
        None
    }

    /// Visits every group's record, in key order.
    pub fn for_each(&self, mut visit: impl FnMut(&Record)) {
        let (mut cursor, batches) = cursor_list(self.batches.clone());
        while cursor.key_valid(&batches) {
            if let Some(record) = live_record(&mut cursor, &batches) {
                visit(record);
            }
            cursor.step_key(&batches);
        }
    }

    /// Retracts (-1) and asserts (1) records as of `tick`, which must be later than that of the last write.
    pub fn write(&mut self, tick: Tick, mut updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        updates.sort_unstable();
        let mut builder = VecOrdValBuilder::default();
        builder.push(&mut updates);
        let lower = Antichain::from_elem(self.upper);
        self.upper = tick + 1;
        let upper = Antichain::from_elem(self.upper);
        // Nobody reads the past, so any merge may cancel a record with its retraction.
        self.reader.set_logical_compaction(upper.borrow());
        let description = Description::new(lower, upper.clone(), Antichain::from_elem(0));
        self.writer.insert(Span::new(description, builder.done().map(Rc::new)), Stamp::from_elem(tick));
        self.reader.set_physical_compaction(upper.borrow());

        self.list_batches();
        // The spine merges only as more is written, so it would keep deleted groups for as long as it idled.
        while self.batches.len() > 1 && 2 * self.len() >= 3 * self.batches[0].len() {
            self.writer.exert();
            self.list_batches();
        }
    }

    fn list_batches(&mut self) {
        self.batches.clear();
        self.reader.map_spans(|span| self.batches.extend(span.inner.clone()));
    }

    fn len(&self) -> usize {
        self.batches.iter().map(SpineBatch::len).sum()
    }

    pub fn bytes(&self) -> usize {
        let mut bytes = 0;
        for batch in &self.batches {
            let mut cursor = batch.cursor();
            while let Some(key) = cursor.get_key(batch) {
                bytes += size_of::<Key>() + key.heap_size();
                while let Some(record) = cursor.get_val(batch) {
                    bytes += size_of::<(Record, Tick, isize)>() + record.accumulators.len();
                    bytes += record.row.as_ref().map_or(0, Row::heap_size);
                    cursor.step_val(batch);
                }
                cursor.step_key(batch);
            }
        }
        bytes
    }
}

/// The record under the cursor's key that has been asserted more often than retracted.
fn live_record<'a, C>(cursor: &mut C, storage: &'a C::Storage) -> Option<&'a Record>
where
    C: for<'b> Cursor<Val<'b> = &'b Record, Diff = isize>,
{
    while let Some(record) = cursor.get_val(storage) {
        let mut count = 0;
        cursor.map_times(storage, |_, diff| count += C::owned_diff(diff));
        if count > 0 {
            return Some(record);
        }
        cursor.step_val(storage);
    }
    None
}
