//! Binds `join`, `lookup` and `related`. The last is a lookup in a Reduce of the children.

use tallyflow_operators::expr::{self, Expr, Kind};
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::reduce::{AggregateFn, OnFault};
use tallyflow_operators::value::Datum;

use super::aggregate::{Grouping, STREAMED, names_of};
use super::binder::{Binder, Rows};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{self, Link, Mode, Related, Relation};
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{ColumnId, Demand, Heading, Join, Op};

impl Binder<'_> {
    pub(super) fn join(&mut self, written: &document::Join, input: &Relation) -> Result<()> {
        let document::Join { link, mode, select, as_of, within, condition, .. } = written;
        let left_keys = self.columns_of(&link.left)?;
        let moments = match (as_of, within) {
            (Some(as_of), _) => Some(([&as_of.left, &as_of.right], as_of.tolerance, "tolerance")),
            (_, Some(within)) => Some(([&within.left, &within.right], within.measure, "within")),
            _ => None,
        };
        let moment_of = |binder: &mut Self, side: usize| {
            moments.map(|(names, size, key)| binder.moment(names[side], size, key)).transpose()
        };
        let left_moment = moment_of(self, 0)?;

        self.enter_input(input)?;
        let right_keys = self.columns_of(&link.right)?;
        let added = self.added_by(written);
        let selected = self.columns_of(&added)?;
        let mut filter = self.right_filter(link)?;
        // Ahead of the index, so that no search passes over rows that fail it.
        if let Some(filter) = filter.take_if(|_| moments.is_some() || condition.is_some()) {
            self.push(Op::Filter(filter), None);
        }
        let right_moment = moment_of(self, 1)?;
        let met_keys = self.keys_to_meet(&right_keys, &left_keys);
        let inputs =
            [self.waiting.last().expect("it has been entered").under.clone(), self.rows.under.clone()];
        let Rows { mut rel, heading: right, .. } = self.leave_input();
        rel.get.at_arrival = written.at_arrival;
        let keys = [self.keys_to_meet(&left_keys, &right_keys), met_keys];
        let mut join = Join {
            filter,
            matched: match mode {
                _ if written.is_lookup => Matched::Last(right.order.clone()),
                Mode::Semi => Matched::Alone,
                Mode::Anti => Matched::Nothing,
                _ => Matched::Pairs,
            },
            outer: [matches!(mode, Mode::Left | Mode::Full | Mode::Anti), mode.keeps_right()],
            ..Join::on(rel, keys)
        };
        let mut tests = Vec::new();
        match (as_of, within, left_moment.zip(right_moment)) {
            (Some(as_of), _, Some(moments)) => self.match_as_of(&mut join, as_of, moments.into(), &right)?,
            (_, Some(within), Some(moments)) => tests = self.tests_of_nearness(within, moments.into())?,
            _ => {}
        }
        if let Some(condition) = condition {
            tests.push(self.join_condition(condition, written, &right, &inputs)?);
        }
        join.residual = if tests.len() > 1 { Some(Expr::call(expr::Op::And, tests)) } else { tests.pop() };
        let right_keys = join.keys[1].clone();
        self.heading_mut().is_fixed &= right.is_fixed || select.is_some() || !mode.adds_columns();
        self.push_join(link, join, &right)?;

        if mode.keeps_right() {
            for (name, right_key) in link.left.iter().zip(right_keys) {
                self.fill_from(name, right_key);
            }
        }
        self.add_right_columns(written, &input.from, &added, &selected)
    }

    /// The columns that a join adds, when the rows so far are its right side's.
    fn added_by(&self, document::Join { link, mode, select, .. }: &document::Join) -> Vec<Text> {
        match select {
            _ if !mode.adds_columns() => Vec::new(),
            Some(names) => names.clone(),
            None => self.column_names().into_iter().filter(|name| !link.right.contains(name)).collect(),
        }
    }

    /// Binds a link's `where`, when the rows so far are its right side's.
    fn right_filter(&mut self, link: &Link) -> Result<Option<Expr>> {
        let Some(filter) = &link.filter else { return Ok(None) };
        let parsed = Parsed::condition(filter, self.language)?;
        let left = self.waiting.last().expect("a right side has been entered").heading.clone();
        let expr = self.bind_names(&parsed, |binder, name| {
            if binder.heading().find(&name.value).is_none() && left.find(&name.value).is_some() {
                let message = format!(
                    "`{}` is a column of the left side, and `where` sees only the right side; \
                     to compare the two, give a `join` or a `lookup` a `condition`",
                    name.value
                );
                binder.bad_name(Error::new(Code::UnknownColumn, message).at(&name.span))?;
                return Ok(Expr::null());
            }
            binder.value_of(name)
        })?;
        Ok(Some(self.checked(expr, &parsed)))
    }

    fn add_right_columns(
        &mut self,
        join: &document::Join,
        input: &Text,
        names: &[Text],
        columns: &[ColumnId],
    ) -> Result<()> {
        if let Some(names) = &mut self.names {
            names.has_prefixes |= !join.prefix.is_empty();
        }
        for (name, column) in names.iter().zip(columns) {
            let new = format!("{}{}", join.prefix, name.value);
            if self.heading().find(&new).is_some() {
                let message = format!(
                    "both sides have a column called `{new}`; give the columns of `{}` another `prefix`, or `select` fewer",
                    input.value
                );
                let span = if join.select.is_some() { &name.span } else { &input.span };
                self.bad_name(Error::new(Code::NameClash, message).at(span))?;
            }
            self.heading_mut().set(&new, *column);
        }
        Ok(())
    }

    pub(super) fn related(
        &mut self,
        Related { link, aggs, is_lazy }: &Related,
        input: &Relation,
    ) -> Result<()> {
        let left_keys = self.columns_of(&link.left)?;
        let calls = self.parse_aggs(aggs)?;

        self.enter_input(input)?;
        let right_keys = self.columns_of(&link.right)?;
        let keys = self.keys_to_meet(&right_keys, &left_keys);
        let (demand, regime) = match is_lazy {
            false => (Demand::All, "eager"),
            true if self.heading().only_grows => (Demand::All, STREAMED),
            true => (Demand::Parents, "lazy"),
        };
        if let Some(filter) = self.right_filter(link)? {
            self.push(Op::Filter(filter), None);
        }
        self.reduce(
            Grouping { names: &link.right, keys, demand, regime: regime.into() },
            &names_of(aggs),
            &calls,
        )?;
        let Rows { rel, heading: right, .. } = self.leave_input();

        // The parents of a group that fails go on, as if they had no children.
        if let Some(Op::Reduce(reduce)) = rel.steps.last().map(|step| &step.op)
            && let OnFault::Report(sites) = &reduce.on_fault
        {
            for site in sites {
                self.sites[*site].stands_in = true;
            }
        }
        let keys = [self.keys_to_meet(&left_keys, &right_keys), right.identity.clone()];
        let join = Join { matched: Matched::Last(Vec::new()), outer: [true, false], ..Join::on(rel, keys) };
        self.push_join(link, join, &right)?;

        for ((name, result), call) in right.named[link.right.len()..].iter().zip(&calls) {
            let mut value = Expr::Column(*result);
            if call.function == AggregateFn::Count {
                value = Expr::call(expr::Op::Coalesce, [value, Expr::literal(Datum::Int(0))]);
            }
            let column = self.column_for(value, name);
            self.heading_mut().set(name, column);
        }
        Ok(())
    }

    /// Adds a join as a step, and gives the rows their new identity and order.
    fn push_join(&mut self, link: &Link, mut join: Join, right: &Heading) -> Result<()> {
        for at in 0..link.left.len() {
            self.require_comparable([&link.left[at], &link.right[at]], [join.keys[0][at], join.keys[1][at]])?;
        }
        // In the order of the right side's columns, the keys can be those of its table, or of another join's index.
        let mut pairs = Vec::from_iter(std::iter::zip(&join.keys[0], &join.keys[1]));
        pairs.sort_by_key(|(_, right)| **right);
        let (left_keys, right_keys) = pairs.into_iter().map(|(left, right)| (*left, *right)).unzip();
        join.keys = [left_keys, right_keys];

        let gives_pairs = join.matched == Matched::Pairs;
        // Nulls come last, so a padded row already sorts where it should, if no real row can look like it.
        if join.outer[1] && !self.heading().is_always_identified {
            join.presence[0] = Some(self.columns.add("presence", Kind::BOOL));
        }
        if gives_pairs && join.outer[0] && !right.is_always_identified {
            join.presence[1] = Some(self.columns.add("presence", Kind::BOOL));
        }
        if join.outer[1] {
            self.rows.helpers.clear();
        }

        if !join.is_at_arrival() {
            self.note_that_rows_change();
        }
        let heading = self.heading_mut();
        if let Some(presence) = join.presence[0] {
            heading.identify_also_by(presence);
        }
        if gives_pairs {
            heading.identity.extend(&right.identity);
            heading.order.extend(&right.order);
            heading.is_always_identified = match join.outer {
                [true, true] => true,
                [true, false] => heading.is_always_identified,
                [false, true] => right.is_always_identified,
                [false, false] => heading.is_always_identified || right.is_always_identified,
            };
        }
        if let Some(presence) = join.presence[1] {
            heading.identify_also_by(presence);
        }

        // A test of a pair can fail, or else its `where`, which is about a right row.
        self.show(match &join.residual {
            Some(test) => self.heading_of_pair(test, right),
            None => right.clone().into(),
        });
        self.push(Op::Join(join.into()), None);
        self.current.input = None;
        Ok(())
    }

    /// Has a left key column take the right side's value in a row that has no left side.
    fn fill_from(&mut self, name: &Text, right: ColumnId) {
        let Some(left) = self.heading().find(&name.value) else { return };
        let either = Expr::call(expr::Op::Coalesce, [Expr::Column(left), Expr::Column(right)]);
        let column = self.column_for(either, &name.value);

        let mut traits = self.columns.traits[left].or(&self.columns.traits[right]);
        // An int and a decimal, or a date and a timestamp, have no one type between them.
        let types = [left, right].map(|side| self.columns.apparent[side].type_of());
        traits.usual = traits.usual.or(types.into_iter().find(|ty| *ty != Type::Any));
        self.columns.traits[column] = traits;
        self.heading_mut().set(&name.value, column);
    }
}
