//! Plans the two sides of a `lookup` with `asOf`: as indexes in order of their moments, or in a final view as streams.

use tallyflow_operators::expr::{Expr, Function, Kind, Need, Op, Zone};
use tallyflow_operators::ops::join::{self, Matched};
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::window::End;
use tallyflow_operators::value::SortKey;

use super::Slot;
use super::flow::Flow;
use super::join::{Right, Sides};
use super::timeline::RightSide;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{AsOf, Join, Text};
use crate::front::expression::Parsed;

impl Flow<'_> {
    pub(super) fn sides_as_of(
        &mut self,
        join: &Join,
        AsOf { left, right, tolerance }: &AsOf,
    ) -> Result<Sides> {
        let link = &join.link;
        self.begin(link.left.iter().chain([left]));
        let (keys, moment) = self.side_as_of(&link.left, &self.right_times(link), left, *tolerance, true)?;
        let times = self.shape.have_times(&link.left);

        let filter = self.parse_filter(link)?;
        let (node, shape, ((right_keys, their_moment), selected, stream)) =
            self.branch(&link.dataset, |flow| {
                let names = flow.added_by(join);
                flow.begin(
                    link.right
                        .iter()
                        .chain([right])
                        .chain(&names)
                        .chain(filter.iter().flat_map(Parsed::names)),
                );
                let filter = filter.as_ref().map(|filter| flow.bind(filter)).transpose()?;
                let stream = flow
                    .is_final()
                    .then(|| flow.right_stream(join, right, filter.clone(), *tolerance))
                    .transpose()?;
                // Ahead of the index, so that no search passes over rows that fail it.
                filter.into_iter().for_each(|filter| flow.step(Action::Filter, filter, None));
                let side = flow.side_as_of(&link.right, &times, right, *tolerance, false)?;
                let selected = flow.partition_keys(&names)?;
                // What has just been added is for columns that have yet to arrive, which are null without it.
                flow.steps.clear();
                Ok((side, Vec::from_iter(names.into_iter().zip(selected)), stream))
            })?;
        self.require_comparable([left, right], moment, their_moment, &shape)?;

        let frontier = stream.map(|stream| self.barrier(moment, 0, Some(stream)));
        let order = shape.ordered_by(&[SortKey::ascending(their_moment)]);
        let matched =
            Matched::AsOf(join::AsOf { columns: [moment, their_moment], tolerance: *tolerance, order });
        Ok(Sides {
            keys,
            right: Right { node, shape, keys: right_keys, filter: None, frontier },
            matched,
            selected,
        })
    }

    /// Makes the rows so far one side, and returns its keys and the slot of its moment.
    fn side_as_of(
        &mut self,
        keys: &[Text],
        meet_times: &[bool],
        moment: &Text,
        tolerance: End,
        filled: bool,
    ) -> Result<(Vec<SortKey>, Slot)> {
        self.flush_for_index();
        let (keys, slot) = (self.join_keys(keys, meet_times)?, self.moment(moment, tolerance)?);
        if !self.is_final() {
            self.index(&keys, Some(slot), filled);
        } else if self.time_in(slot).is_none() {
            return Err(self.untimed(moment));
        }
        self.run_steps();
        Ok((keys, slot))
    }

    fn untimed(&self, moment: &Text) -> Error {
        self.not_final(&format!(
            "needs the `time` of a dataset on each side of `asOf`, and `{}` is not one",
            moment.value
        ))
    }

    /// The right side as the timeline knows it, while its rows are still as its input has them.
    fn right_stream(
        &mut self,
        join: &Join,
        moment: &Text,
        filter: Option<Expr>,
        tolerance: End,
    ) -> Result<RightSide> {
        let (keys, slot) = (self.partition_keys(&join.link.right)?, self.slot_of(moment)?);
        let tolerance = match tolerance {
            End::Micros(micros) => micros,
            End::Peers => 0,
            _ => i64::MAX,
        };
        let time = self.time_in(slot).ok_or_else(|| self.untimed(moment))?;
        Ok(RightSide { input: join.link.dataset.value.as_str().into(), time, keys, filter, tolerance })
    }

    /// The slot of a column's values as `asOf` compares them, with ISO text read as a time.
    fn moment(&mut self, name: &Text, tolerance: End) -> Result<Slot> {
        let slot = self.slot_of(name)?;
        let (kind, value) = (self.shape.kinds[slot], Expr::Column(slot));
        let time = Expr::apply(Function::Clock(Zone::default(), "tolerance".into()), [value.clone()]);
        let is_time = matches!(kind, Kind::Of(Type::Date | Type::Timestamp));
        let may_be_text = matches!(kind, Kind::ANY | Kind::Of(Type::Text));
        let refuse = |wanted| {
            Err(Error::new(
                Code::WrongType,
                format!("`{}` is {}, but `tolerance` is {wanted}", name.value, kind.type_of()),
            )
            .at(&name.span))
        };
        let moment = match tolerance {
            End::Number(_) if kind.is_number() || kind == Kind::ANY => {
                self.required(slot, Some(Need::Numbers), "tolerance")
            }
            End::Number(_) => return refuse("a number; a time needs a duration such as `1h`"),
            End::Micros(_) if may_be_text => time,
            End::Micros(_) if !is_time && kind != Kind::Null => {
                return refuse("a duration, which needs a time");
            }
            _ if may_be_text => Expr::call(Op::Coalesce, [Expr::call(Op::OrNull, [time]), value]),
            _ => value,
        };
        let moment = self.slot_for(moment, &name.value);
        // A number passes through unchanged, whatever the expression says.
        if moment != slot && self.shape.apparent[slot].is_number() {
            self.shape.apparent[moment] = self.shape.apparent[slot];
        }
        Ok(moment)
    }
}
