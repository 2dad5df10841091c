//! A join whose right side has at most one row for a key, so that each left row need only look up its partner.
//!
//! For a right row that changes, it needs the left rows of that key. Either it reads those by key too, or they are
//! [recalled](super::recall) from the indexes of their source, and come in on an input of their own.
//!
//! State: none.
//! Cost: O(1) for a change, plus the rows that it gives out.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use foldhash::fast::RandomState;

use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, RIGHT};
use crate::ops::circuit::SharedOperator;
use crate::ops::operator::{
    Context, Edit, Keyed, Measure, Operator, Persist, Piece, Refusal, STRIDE, Site, Tick,
};
use crate::state::edit::{drop_cold, growth, move_edits};
use crate::state::valve::Mask;
use crate::value::{Datum, Key, Row};

const KEYED: &str = "a join reads operators that are keyed";

/// How many fetched rows are a fair price for one that is recalled and used.
const RECALLS_FOR_A_ROW: i64 = 4;

/// What is kept of the right row of each key that a tick has changed, before it and after.
type PartnerChanges = HashMap<Key, Edit, RandomState>;

/// Joins each left row to its one partner. Its inputs are the left side, the right side, and any recalled rows.
/// Every row of a key must come to the same worker, and no right row can be given out alone.
pub struct LookupJoin {
    spec: JoinSpec,
    left: Option<SharedOperator>,
    left_mask: Mask,
    right: SharedOperator,
    /// The open tick's edits, by input.
    waiting: [Vec<Edit>; 3],
    buffers: Buffers,
    /// How many rows its output has.
    len: usize,
    rows_out: u64,
    rows_recalled: u64,
}

impl LookupJoin {
    /// The operator for one worker, given those that have each side's rows by key, unless the left are recalled.
    pub fn new(
        spec: JoinSpec,
        left: Option<SharedOperator>,
        left_mask: Mask,
        right: SharedOperator,
        context: &Context,
    ) -> Self {
        LookupJoin {
            spec,
            left,
            left_mask,
            right,
            waiting: Default::default(),
            buffers: Buffers::new(context),
            len: 0,
            rows_out: 0,
            rows_recalled: 0,
        }
    }

    fn partner_changes(&mut self, edits: &[Edit]) -> PartnerChanges {
        let mut changes = PartnerChanges::default();
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            let Some(part) = self.spec.sides[RIGHT].partner(row, &mut self.buffers) else { continue };
            let key = self.buffers.keys.position(row, &self.spec.sides[RIGHT].keys);
            let change = changes.entry(key).or_insert(Edit { old: None, new: None });
            if diff > 0 {
                change.new = Some(part);
            } else {
                change.old = Some(part);
            }
        }
        changes.retain(|_, change| change.old != change.new);
        changes
    }

    /// Gives out what becomes of the left edits, and names those of their new rows whose partner has changed too.
    fn join_left(
        &mut self,
        edits: &[Edit],
        right: &dyn Keyed,
        changes: &PartnerChanges,
        mut meets_change: impl FnMut(&Row),
        out: &mut Vec<Edit>,
    ) {
        let mut keys = Vec::new();
        for (at, stride) in edits.chunks(STRIDE).enumerate() {
            // They have waited for the whole tick.
            edits.iter().skip((at + 1) * STRIDE).take(STRIDE).for_each(Edit::prefetch);
            let sides = stride.iter().flat_map(Edit::sides);
            keys.extend(sides.map(|(row, _)| self.buffers.keys.position(row, &self.spec.sides[LEFT].keys)));
            right.warm_keys(keys.iter());
            let mut next_keys = keys.iter();
            for Edit { old, new } in stride {
                let old = old.as_ref().and_then(|row| Some((row, next_keys.next()?)));
                let new = new.as_ref().and_then(|row| Some((row, next_keys.next()?)));
                if let Some((row, key)) = new
                    && changes.contains_key(key)
                {
                    meets_change(row);
                }
                self.join_edit(old, new, right, changes, out);
            }
            keys.clear();
        }
    }

    /// Gives out what becomes of one left row, given its old form and its new one, each with its key.
    #[inline]
    fn join_edit(
        &mut self,
        old: Option<(&Row, &Key)>,
        new: Option<(&Row, &Key)>,
        right: &dyn Keyed,
        changes: &PartnerChanges,
        out: &mut Vec<Edit>,
    ) {
        if let (Some((old, old_key)), Some((new, key))) = (old, new)
            && old_key == key
        {
            return match changes.get(key) {
                Some(change) => {
                    self.join_within_key([old, new], [change.old.as_ref(), change.new.as_ref()], out)
                }
                None => {
                    let partner = self.spec.find_partner(right, key, &mut self.buffers);
                    self.join_within_key([old, new], [partner.as_ref(); 2], out)
                }
            };
        }
        let mut join = |(row, key): (&Row, &Key), pick: fn(&Edit) -> Option<Row>| {
            let partner = match changes.get(key) {
                Some(change) => pick(change),
                None => self.spec.find_partner(right, key, &mut self.buffers),
            };
            self.spec.with_partner(row, partner.as_ref(), &mut self.buffers)
        };
        let old = old.and_then(|old| join(old, |change| change.old.clone()));
        let new = new.and_then(|new| join(new, |change| change.new.clone()));
        if let Some(edit) = Edit::between(old, new) {
            self.emit_by_identity(edit, out);
        }
    }

    /// Gives out the change to a left row that keeps its key, given its old and new forms, and those of its partner.
    #[inline]
    fn join_within_key(&mut self, rows: [&Row; 2], partners: [Option<&Row>; 2], out: &mut Vec<Edit>) {
        let old = self.spec.with_partner(rows[0], partners[0], &mut self.buffers);
        let new = self.spec.with_partner(rows[1], partners[1], &mut self.buffers);
        let Some(edit) = Edit::between(old, new) else { return };
        if partners[0].is_some() == partners[1].is_some() {
            out.push(edit);
        } else {
            self.emit_by_identity(edit, out);
        }
    }

    /// Gives out a change as a remove and an add, if another partner has given its row another identity.
    fn emit_by_identity(&mut self, edit: Edit, out: &mut Vec<Edit>) {
        if edit.old.is_none() || edit.new.is_none() {
            return out.push(edit);
        }
        out.extend(edit.by_key(&self.spec.identity, &mut self.buffers.keys).map(|(_, edit)| edit));
    }
}

impl Operator for LookupJoin {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        move_edits(edits, &mut self.waiting[port]);
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let [left_edits, right_edits, recalled] = std::mem::take(&mut self.waiting);
        let changes = self.partner_changes(&right_edits);
        let (left, right) = (self.left.clone(), Rc::clone(&self.right));
        let (left, right) = (left.as_ref().map(|left| left.borrow()), right.borrow());
        let left = left.as_ref().map(|left| left.keyed().expect(KEYED));

        out.reserve(left_edits.len() + recalled.len());
        // A left row that has changed gets its new partner with its own edit, and must not get that again below.
        let mut edited = HashSet::<Row, RandomState>::default();
        let needs_rows = left.is_some() || !recalled.is_empty();
        let meets_change = |row: &Row| {
            if needs_rows {
                edited.insert(row.clone());
            }
        };
        self.join_left(&left_edits, right.keyed().expect(KEYED), &changes, meets_change, out);

        for row in recalled.iter().flat_map(|edit| &edit.new).filter(|row| !edited.contains(*row)) {
            if let Some(change) = changes.get(&self.buffers.keys.position(row, &self.spec.sides[LEFT].keys)) {
                self.join_within_key([row; 2], [change.old.as_ref(), change.new.as_ref()], out);
            }
        }
        if let Some(left) = left {
            for stride in Vec::from_iter(&changes).chunks(STRIDE) {
                left.warm_keys(stride.iter().map(|(key, _)| *key));
                for (key, change) in stride {
                    left.rows(key).for_each(|row| {
                        if !edited.contains(row) && self.left_mask.shows(row) {
                            self.join_within_key([row; 2], [change.old.as_ref(), change.new.as_ref()], out);
                        }
                    });
                }
            }
        }
        self.len = self.len.strict_add_signed(growth(out));
        self.rows_out += out.len() as u64;
        self.rows_recalled += recalled.len() as u64;
        drop_cold(left_edits);
    }

    fn bytes_to_settle(&self) -> usize {
        Edit::IN_A_LIST
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
    }

    fn waste(&self) -> i64 {
        -RECALLS_FOR_A_ROW * self.rows_recalled as i64
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    /// It stores none of its output, but whatever comes after it may.
    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.len))
    }
}

/// Its list has the number of its rows.
impl Persist for LookupJoin {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![vec![Row::pack([Datum::Int(self.len as i64)])]])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.len = piece.into_rows().map(|row| row.datums().next_int() as usize).sum();
        Ok(())
    }
}
