//! Binds `group by`, with its grouping sets, and puts the clauses that follow it in terms of its groups.
//!
//! With several sets, each row is repeated for each, with null in the keys that the set lacks. The set's number is one
//! more key. An empty set has its group even with no rows, so it is also given one row that no aggregate counts.

use std::collections::BTreeSet;

use sqlparser::ast;
use tallyflow_operators::expr::{self, Expr, Function, Kind};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn};
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use super::equalities::as_column;
use super::exprs::{int, is_constant, only_if, truth, tuple};
use super::level::{AggregateCall, Item, Subquery, WindowPart};
use super::refusals::invalid;
use crate::data::{Code, Error, Result};
use crate::logical::{ColumnId, Op, Rel};

const MOST_SETS: usize = 4_096;

/// The positions of some keys.
type Set = Vec<usize>;

pub(super) struct Grouping {
    keys: Vec<Expr>,
    sets: Vec<Set>,
}

/// What is in each group.
struct Groups<'g> {
    grouping: &'g Grouping,
    /// The column of each key.
    outputs: Vec<ColumnId>,
    /// The columns of the rows, which are gone.
    gone: BTreeSet<ColumnId>,
    /// One of those that is read all the same.
    stray: Option<ColumnId>,
}

impl<'t> Binder<'t> {
    pub fn grouping(&mut self, written: &'t [ast::Expr], items: &[Item<'t>]) -> Result<Grouping> {
        let too_many =
            || Error::new(Code::Limit, format!("a query can have at most {MOST_SETS} grouping sets"));
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Set::new()] };
        for tree in written {
            let mut sets_of = |lists: &'t [Vec<ast::Expr>]| {
                lists
                    .iter()
                    .map(|list| self.keys(list, items, &mut grouping.keys))
                    .collect::<Result<Vec<_>>>()
            };
            let choices = match tree {
                ast::Expr::GroupingSets(lists) => sets_of(lists)?,
                ast::Expr::Rollup(lists) if lists.len() < MOST_SETS => {
                    let parts = sets_of(lists)?;
                    (0..=parts.len()).rev().map(|count| parts[..count].concat()).collect()
                }
                ast::Expr::Cube(lists) if lists.len() <= MOST_SETS.ilog2() as usize => {
                    let with_or_without = |sets: Vec<Set>, part: Set| product(&sets, &[part, Set::new()]);
                    sets_of(lists)?.into_iter().fold(vec![Set::new()], with_or_without)
                }
                ast::Expr::Rollup(_) | ast::Expr::Cube(_) => return Err(self.locate(too_many(), tree)),
                ast::Expr::Tuple(list) => vec![self.keys(list, items, &mut grouping.keys)?],
                _ => vec![self.keys(std::slice::from_ref(tree), items, &mut grouping.keys)?],
            };
            if grouping.sets.len() * choices.len() > MOST_SETS {
                return Err(self.locate(too_many(), tree));
            }
            grouping.sets = product(&grouping.sets, &choices);
        }
        Ok(grouping)
    }

    /// Binds some keys, and returns their positions among `all`.
    fn keys(&mut self, trees: &'t [ast::Expr], items: &[Item<'t>], all: &mut Vec<Expr>) -> Result<Set> {
        let mut set = Set::new();
        for tree in trees {
            let key = self.group_key(tree, items).map_err(|error| self.locate(error, tree))?;
            set.push(all.iter().position(|known| *known == key).unwrap_or(all.len()));
            if set.last() == Some(&all.len()) {
                all.push(key);
            }
        }
        Ok(set)
    }

    /// A name here is first that of a table's column, and only then that of an item.
    fn group_key(&mut self, tree: &'t ast::Expr, items: &[Item<'t>]) -> Result<Expr> {
        let is_column = matches!(tree, ast::Expr::Identifier(word) if self.field(None, word)?.is_some());
        let item = if is_column { None } else { self.item_meant(tree, items)? };
        let Some(key) = item.map(|item| item.value.clone()) else {
            let key = self.expr(tree)?;
            // Two subqueries that are written alike are still two.
            let is_alike = |item: &&Item<'_>| {
                self.has_subquery(&key) && item.tree.is_some_and(|own| own.to_string() == tree.to_string())
            };
            return Ok(items.iter().find(is_alike).map_or(key.clone(), |item| item.value.clone()));
        };
        if key.columns().any(|column| self.level().promises(column)) {
            return Err(Error::new(
                Code::MisplacedAggregate,
                "an aggregate or a window function cannot stand in `group by`",
            ));
        }
        Ok(key)
    }

    pub fn grouping_call(&mut self, arguments: Vec<&'t ast::Expr>) -> Result<Expr> {
        if let Some(place) = self.level().bars_aggregates {
            return Err(Error::new(Code::MisplacedAggregate, format!("`grouping` cannot stand in {place}")));
        }
        if !(1..32).contains(&arguments.len()) {
            return Err(invalid("`grouping` takes from 1 to 31 arguments"));
        }
        let arguments = self.exprs(arguments)?;
        let column = self.columns.add("grouping", Kind::INT);
        self.level().groupings.push((column, arguments));
        Ok(Expr::Column(column))
    }

    /// Groups some rows that come in an order, and has the `later` expressions read the groups.
    pub fn group(
        &mut self,
        rel: &mut Rel,
        order: &[SortKey],
        grouping: &Grouping,
        later: Vec<&mut Expr>,
    ) -> Result<()> {
        self.start_clause("group by");
        let mut outputs = self.regroup_all(rel, grouping, later)?;
        let calls = std::mem::take(&mut self.level().aggregates);
        let mut inputs = Vec::new();
        for call in &calls {
            inputs.push(call.input.clone().map(|input| self.column_for(rel, input, None)));
        }
        let mut keys = self.columns_for(rel, grouping.keys.iter().cloned());
        let mut set = int(0);
        let mut order = order;
        if grouping.sets.len() > 1 {
            self.repeat_for_sets(rel, &grouping.sets, &mut keys, &mut inputs);
            outputs.insert(0, self.columns.add("set", Kind::INT));
            set = Expr::Column(outputs[0]);
            order = &[];
        }
        let aggregates =
            calls.into_iter().zip(inputs).map(|(AggregateCall { function, distinct, column, .. }, input)| {
                (Aggregate { function, column: input, distinct }, column)
            });
        self.reduce_into(rel, keys, outputs, aggregates.collect(), order);

        for (column, arguments) in std::mem::take(&mut self.level().groupings) {
            let keys = arguments.iter().map(|argument| grouping.keys.iter().position(|key| key == argument));
            let keys = keys
                .collect::<Option<Vec<_>>>()
                .ok_or_else(|| invalid("`grouping` takes only keys of the `group by`"))?;
            let mut branches = vec![set.clone()];
            for (number, set) in grouping.sets.iter().enumerate() {
                let bits = keys.iter().fold(0, |bits, key| 2 * bits + usize::from(!set.contains(key)));
                branches.extend([int(number), int(bits)]);
            }
            branches.push(Expr::null());
            self.push(rel, Op::Map(column, Expr::call(expr::Op::Switch, branches)));
        }
        Ok(())
    }

    /// Gives each row once for each set. The set's number becomes the first of the `keys`.
    fn repeat_for_sets(
        &mut self,
        rel: &mut Rel,
        sets: &[Set],
        keys: &mut Vec<ColumnId>,
        inputs: &mut [Option<ColumnId>],
    ) {
        let numbers = |is_wanted: &dyn Fn(&Set) -> bool| {
            Vec::from_iter(
                sets.iter().enumerate().filter(|(_, set)| is_wanted(set)).map(|(number, _)| int(number)),
            )
        };
        let number = self.columns.add("set", Kind::INT);
        self.flatten(rel, self.folded(tuple(numbers(&|_| true))), number);
        for (at, key) in keys.iter_mut().enumerate() {
            let has_it = Expr::call(
                expr::Op::In,
                [vec![Expr::Column(number)], numbers(&|set| set.contains(&at))].concat(),
            );
            *key = self.column_for(rel, only_if(has_it, Expr::Column(*key)), None);
        }
        keys.insert(0, number);
        if !sets.iter().any(Set::is_empty) {
            return;
        }
        let mut blank = self.one_row();
        let empty_set = self.columns.add("set", Kind::INT);
        self.flatten(&mut blank, self.folded(tuple(numbers(&Set::is_empty))), empty_set);
        let mut ours = keys.clone();
        for input in &*inputs {
            ours.push(input.unwrap_or_else(|| self.column_for(rel, truth(true), None)));
        }
        let sources = ours.iter().map(|column| [Some(*column), (*column == number).then_some(empty_set)]);
        let (_, mut united) = self.union_all(rel, blank, sources.collect());
        for (input, column) in inputs.iter_mut().zip(united.split_off(keys.len())) {
            *input = Some(column);
        }
        *keys = united;
    }

    /// Has the `later` expressions, and the level's windows, read the groups. Returns the columns that the keys will have.
    fn regroup_all(
        &mut self,
        rel: &Rel,
        grouping: &Grouping,
        later: Vec<&mut Expr>,
    ) -> Result<Vec<ColumnId>> {
        let output = |key: &Expr| match key {
            Expr::Column(column) => self.copy_of(*column),
            _ => self.columns.add_for("key", key),
        };
        let outputs = grouping.keys.iter().map(output).collect();
        let mut groups = Groups { grouping, outputs, gone: rel.own_columns(), stray: None };
        for expr in later {
            *expr = self.regrouped(expr, &mut groups);
        }
        let mut windows = std::mem::take(&mut self.level().windows);
        let mut expansion = self.level().expansion.take();
        let of_windows = windows.iter_mut().flat_map(|call| {
            let inputs = call.parts.iter_mut().filter_map(|(_, part)| match part {
                WindowPart::Function(_, input) => input.as_mut(),
                WindowPart::Combined(_) => None,
            });
            call.partition.iter_mut().chain(call.order.iter_mut().map(|key| &mut key.value)).chain(inputs)
        });
        for expr in of_windows.chain(expansion.iter_mut().map(|expansion| &mut expansion.list)) {
            *expr = self.regrouped(expr, &mut groups);
        }
        self.level().windows = windows;
        self.level().expansion = expansion;

        let Some(stray) = groups.stray else { return Ok(groups.outputs) };
        let name = self.names.get(&stray).unwrap_or(&self.columns.labels[stray]);
        let message =
            format!("`{name}` must be in the `group by`, or inside an aggregate such as `min({name})`");
        let error = Error::new(Code::MisplacedAggregate, message);
        Err(match self.level().mentions.iter().find(|(column, _)| *column == stray) {
            Some((_, place)) => error.at(place),
            None => error,
        })
    }

    fn regrouped(&mut self, expr: &Expr, groups: &mut Groups<'_>) -> Expr {
        let keys = || groups.grouping.keys.iter().zip(&groups.outputs).filter(|(key, _)| !is_constant(key));
        if let Some((_, output)) = keys().find(|(key, _)| *key == expr) {
            return Expr::Column(*output);
        }
        if let Some(shorter) = keys().find_map(|(key, output)| with_start_replaced(expr, key, *output)) {
            return self.regrouped(&shorter, groups);
        }
        match expr {
            Expr::Call(op, operands) => Expr::Call(
                op.clone(),
                operands.iter().map(|operand| self.regrouped(operand, groups)).collect(),
            ),
            Expr::Column(column) if groups.gone.contains(column) => self.decided_by_key(*column, groups),
            Expr::Column(column) if let Some(mut subquery) = self.subqueries.remove(column) => {
                if let Subquery::Exists(rel) | Subquery::Lookup(rel, _) | Subquery::Row(rel, _) =
                    &mut subquery
                {
                    rel.change_exprs(&mut |inner| self.regrouped(inner, groups));
                }
                if let Subquery::Row(_, value) = &mut subquery {
                    *value = self.regrouped(value, groups);
                }
                self.subqueries.insert(*column, subquery);
                expr.clone()
            }
            _ => expr.clone(),
        }
    }

    /// A column's one value in a group, which it has if every set has its table's primary key.
    fn decided_by_key(&mut self, column: ColumnId, groups: &mut Groups<'_>) -> Expr {
        let Grouping { keys, sets } = groups.grouping;
        let is_in_every_set = |part: &ColumnId| {
            sets.iter().all(|set| set.iter().any(|at| as_column(&keys[*at]) == Some(*part)))
        };
        let is_decided = self.level().scope.tables.iter().any(|table| {
            table.fields.iter().any(|field| field.column == column)
                && !table.key.is_empty()
                && table.key.iter().all(is_in_every_set)
        });
        if !is_decided {
            groups.stray.get_or_insert(column);
            return Expr::null();
        }
        let call = AggregateCall {
            function: AggregateFn::Min,
            input: Some(Expr::Column(column)),
            distinct: false,
            column: self.copy_of(column),
        };
        let value = Expr::Column(call.column);
        self.level().aggregates.push(call);
        value
    }
}

/// Each of some sets together with each of some others.
fn product(sets: &[Set], others: &[Set]) -> Vec<Set> {
    sets.iter().flat_map(|set| others.iter().map(move |other| [&set[..], other].concat())).collect()
}

/// A run such as `a + b + c` with a column in place of `a + b`, if it starts with that key.
fn with_start_replaced(run: &Expr, key: &Expr, column: ColumnId) -> Option<Expr> {
    let (Expr::Call(op, operands), Expr::Call(key_op, start)) = (run, key) else { return None };
    let rest = operands.strip_prefix(&start[..]).filter(|rest| !rest.is_empty())?;
    let op = match (op, key_op) {
        (expr::Op::Arithmetic(all), expr::Op::Arithmetic(first)) => {
            expr::Op::Arithmetic(all.strip_prefix(&first[..])?.to_vec())
        }
        (expr::Op::And | expr::Op::Or | expr::Op::Apply(Function::Append), _) if op == key_op => op.clone(),
        _ => return None,
    };
    Some(Expr::Call(op, [&[Expr::Column(column)], rest].concat()))
}
