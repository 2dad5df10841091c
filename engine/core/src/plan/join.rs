//! Plans `join`, `lookup` and `related`.
//!
//! `related` is a lookup in a Reduce of the children. If it is lazy, the parents gate that Reduce:
//!
//! ```text
//! children, shared ─ gate ─ where ─ reduce ─┐
//! parents ─ index ────┴──────────────────── join
//! ```

use tallyflow_operators::expr::{Expr, Kind, Op};
use tallyflow_operators::ops::join::{JoinSpec, Matched, Side};
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::reduce::{AggregateFn, OnFault};
use tallyflow_operators::value::{Datum, SortKey};

use super::aggregate::STREAMED;
use super::flow::Flow;
use super::keyed::Askers;
use super::{Binding, NodeId, NodeOp, Shape, Slot};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Join, Link, Mode, Related, Text};
use crate::front::expression::{AggregateCall, Parsed};

/// The right side, by key.
pub(super) struct Right {
    pub node: NodeId,
    pub shape: Shape,
    pub keys: Vec<SortKey>,
    pub filter: Option<Expr>,
    /// If the view is final, the node that gives the frontier of both sides.
    pub frontier: Option<NodeId>,
}

/// Both sides of a join, ready to meet.
pub(super) struct Sides {
    pub keys: Vec<SortKey>,
    pub right: Right,
    pub matched: Matched,
    /// The columns that the right side adds.
    pub selected: Vec<(Text, SortKey)>,
}

impl Flow<'_> {
    /// The columns that a join adds, when the rows so far are its right side's.
    pub(super) fn added_by(&self, Join { link, mode, select, .. }: &Join) -> Vec<Text> {
        match select {
            _ if !mode.adds_columns() => Vec::new(),
            Some(names) => names.clone(),
            None => self.column_names().into_iter().filter(|name| !link.right.contains(name)).collect(),
        }
    }

    fn sides(&mut self, join: &Join) -> Result<Sides> {
        let Join { link, mode, .. } = join;
        // A deferred cell would have a value even in a row that has no left side.
        if mode.keeps_right() {
            self.begin_all();
        }
        let (keys, times) = (self.left_side(link)?, self.shape.have_times(&link.left));
        let filter = self.parse_filter(link)?;
        let (node, shape, (right_keys, filter, selected)) = self.branch(&link.dataset, |flow| {
            let names = flow.added_by(join);
            flow.begin(link.right.iter().chain(&names).chain(filter.iter().flat_map(Parsed::names)));
            flow.flush_for_index();
            let (keys, selected) = (flow.join_keys(&link.right, &times)?, flow.partition_keys(&names)?);
            let filter = filter.as_ref().map(|filter| flow.bind(filter)).transpose()?;
            // Otherwise the rows that are already there matter only as the left side finds them.
            let filled =
                mode.keeps_right() || filter.as_ref().is_some_and(|filter| !flow.is_safe(filter, true));
            flow.index(&keys, None, filled);
            Ok((keys, filter, Vec::from_iter(names.into_iter().zip(selected))))
        })?;
        let matched = match mode {
            _ if join.is_lookup => Matched::Last(shape.order.clone()),
            Mode::Semi => Matched::Alone,
            Mode::Anti => Matched::Nothing,
            _ => Matched::Pairs,
        };
        Ok(Sides {
            keys,
            right: Right { node, shape, keys: right_keys, filter, frontier: None },
            matched,
            selected,
        })
    }

    pub(super) fn join(&mut self, join: &Join) -> Result<()> {
        let Join { link, mode, select, prefix, .. } = join;
        let Sides { keys, right, matched, selected } = match &join.as_of {
            Some(as_of) => self.sides_as_of(join, as_of)?,
            None => self.sides(join)?,
        };
        self.require_comparable_keys(link, &keys, &right)?;

        let mut wanted = Vec::from_iter(selected.iter().map(|(_, key)| key.column));
        wanted.extend(right.keys.iter().map(|key| key.column).filter(|_| mode.keeps_right()));
        self.shape.fixed &= right.shape.fixed || select.is_some() || !mode.adds_columns();
        let outer = [matches!(mode, Mode::Left | Mode::Full | Mode::Anti), mode.keeps_right()];
        let slots = self.meet(keys, right, matched, outer, &wanted);

        for (name, right) in link.left.iter().zip(&slots[selected.len()..]) {
            self.fill_from(name, *right);
        }
        for ((name, _), slot) in selected.iter().zip(slots) {
            let new = format!("{prefix}{}", name.value);
            if self.shape.find(&new).is_some() {
                let message = format!(
                    "both sides have a column called `{new}`; give the columns of `{}` another `prefix`, or `select` fewer",
                    link.dataset.value
                );
                let span = if select.is_some() { &name.span } else { &link.dataset.span };
                self.bad_name(Error::new(Code::NameClash, message).at(span))?;
            }
            self.shape.set(Binding::of_slot(&new, slot));
        }
        Ok(())
    }

    pub(super) fn related(&mut self, Related { link, aggs, is_lazy }: &Related) -> Result<()> {
        let (keys, times) = (self.left_side(link)?, self.shape.have_times(&link.left));
        let (parents, filter, calls) = (self.rows, self.parse_filter(link)?, self.parse_aggs(aggs)?);
        let (node, shape, ()) = self.branch(&link.dataset, |flow| {
            let read =
                calls.iter().flat_map(AggregateCall::names).chain(filter.iter().flat_map(Parsed::names));
            flow.begin(link.right.iter().chain(read));
            let groups = flow.join_keys(&link.right, &times)?;
            let regime = match is_lazy {
                false => "eager",
                true if flow.shape.only_grows => STREAMED,
                true => {
                    flow.gate(&groups, Askers::Parents(parents, keys.clone()));
                    "lazy"
                }
            };
            if let Some(filter) = &filter {
                let filter = flow.bind(filter)?;
                flow.step(Action::Filter, filter, None);
            }
            flow.reduce(link.right.iter().zip(groups).collect(), aggs, &calls, regime.into())
        })?;
        // The parents of a group that fails go on, as if they had no children.
        if let NodeOp::Reduce(spec) = &self.nodes[node].op
            && let OnFault::Report(sites) = &spec.on_fault
        {
            sites.iter().for_each(|site| self.sites[*site].stands_in = true);
        }
        let right = Right { node, keys: shape.identity_keys(), shape, filter: None, frontier: None };
        self.require_comparable_keys(link, &keys, &right)?;

        let wanted = Vec::from_iter(keys.len()..right.shape.width());
        let slots = self.meet(keys, right, Matched::Last(Vec::new()), [true, false], &wanted);
        for ((agg, call), slot) in aggs.iter().zip(&calls).zip(slots) {
            let value = match call.function {
                AggregateFn::Count => {
                    Expr::call(Op::Coalesce, [Expr::Column(slot), Expr::literal(Datum::Int(0))])
                }
                _ => Expr::Column(slot),
            };
            let slot = self.slot_for(value, &agg.name.value);
            self.shape.set(Binding::of_slot(&agg.name.value, slot));
        }
        Ok(())
    }

    /// Puts the rows so far in an index, and returns its keys.
    fn left_side(&mut self, link: &Link) -> Result<Vec<SortKey>> {
        self.begin(&link.left);
        self.flush_for_index();
        let keys = self.join_keys(&link.left, &self.right_times(link))?;
        self.index(&keys, None, true);
        Ok(keys)
    }

    /// Whether each key of the right side has times.
    pub(super) fn right_times(&self, link: &Link) -> Vec<bool> {
        (self.shape_of)(&link.dataset.value).have_times(&link.right)
    }

    pub(super) fn parse_filter(&self, link: &Link) -> Result<Option<Parsed>> {
        link.filter.as_ref().map(|filter| Parsed::condition(filter, self.language)).transpose()
    }

    fn require_comparable_keys(&mut self, link: &Link, keys: &[SortKey], right: &Right) -> Result<()> {
        for (at, (ours, theirs)) in keys.iter().zip(&right.keys).enumerate() {
            self.require_comparable(
                [&link.left[at], &link.right[at]],
                ours.column,
                theirs.column,
                &right.shape,
            )?;
        }
        Ok(())
    }

    /// Adds the join, and returns the slots in which it has those `wanted` of the right side.
    fn meet(
        &mut self,
        keys: Vec<SortKey>,
        right: Right,
        matched: Matched,
        outer: [bool; 2],
        wanted: &[Slot],
    ) -> Vec<Slot> {
        let (shape, gives_pairs) = (&mut self.shape, matched == Matched::Pairs);
        shape.only_grows &= right.frontier.is_some();
        let kept = shape.live_slots();
        shape.narrow(&kept);
        // Nulls come last, so a padded row already sorts where it should, if no real row can look like it.
        let tagged = [
            outer[1] && !shape.is_always_identified,
            gives_pairs && outer[0] && !right.shape.is_always_identified,
        ];
        let tag = |shape: &mut Shape| {
            let slot = shape.add_slot("presence", Kind::BOOL);
            shape.identify_also_by(slot);
        };
        if tagged[0] {
            tag(shape);
        }

        let mut keep = wanted.to_vec();
        keep.extend(right.shape.order.iter().map(|key| key.column).filter(|_| gives_pairs));
        keep.sort_unstable();
        keep.dedup();
        let first = shape.width();
        keep.iter().for_each(|slot| _ = shape.add_slot_like(&right.shape, *slot));
        let moved = |slot: Slot| first + keep.binary_search(&slot).expect("it is kept");
        if gives_pairs {
            shape.identity.extend(right.shape.identity.iter().map(|slot| moved(*slot)));
            shape
                .order
                .extend(right.shape.order.iter().map(|key| SortKey { column: moved(key.column), ..*key }));
            shape.is_always_identified = match outer {
                [true, false] => shape.is_always_identified,
                [false, true] => right.shape.is_always_identified,
                [both, _] => both || shape.is_always_identified || right.shape.is_always_identified,
            };
        }
        if tagged[1] {
            tag(shape);
        }
        let slots = wanted.iter().map(|slot| moved(*slot)).collect();

        let gives = match &matched {
            Matched::Pairs => "every match",
            Matched::Last(_) => "at most one match",
            Matched::AsOf(_) => "the latest match",
            Matched::Alone => "the rows that have a match",
            Matched::Nothing => "the rows that have none",
        };
        let filter = right.filter.map(|filter| {
            let width = filter.columns().max().map_or(0, |last| last + 1);
            (filter, width)
        });
        let sides = [
            Side { keys, filter: None, keep: kept, tagged: tagged[0], outer: outer[0] },
            Side { keys: right.keys, filter, keep, tagged: tagged[1], outer: outer[1] },
        ];
        self.outlet = self.site(None);
        let spec = JoinSpec { sides, matched, identity: self.shape.identity_keys(), site: self.outlet };
        let op = if right.frontier.is_some() { NodeOp::StreamAsOfJoin(spec) } else { NodeOp::Join(spec) };
        let inputs = [self.rows, right.node].into_iter().chain(right.frontier);
        self.rows = self.node(op, inputs, format!("{}: {gives}", self.current.describe()));
        slots
    }

    /// Has a left key column take the right side's value in a row that has no left side.
    fn fill_from(&mut self, name: &Text, right: Slot) {
        let Some(left) = self.shape.find(&name.value).and_then(|at| self.shape.columns[at].slot()) else {
            return;
        };
        let slot =
            self.slot_for(Expr::call(Op::Coalesce, [Expr::Column(left), Expr::Column(right)]), &name.value);
        let types = [left, right].map(|side| self.shape.apparent[side].type_of());
        self.shape.traits[slot] = self.shape.traits[left].or(&self.shape.traits[right]);
        // An int and a decimal, or a date and a timestamp, have no one type between them.
        let usual = &mut self.shape.traits[slot].usual;
        *usual = usual.or(types.into_iter().find(|ty| *ty != Type::Any));
        self.shape.set(Binding::of_slot(&name.value, slot));
    }
}
