//! Moves filters ahead of the joins and the stateful steps before them, so that those see fewer rows.
//!
//! A row is checked in every stage that it reaches, so no row may be left out ahead of a step in which it would fail.
//! A condition that cannot fail, and passes only what cannot fail, is simply moved. Any other stays where it is, and
//! sends ahead a *guard*, which lets through the rows for which the condition is true and those in which anything on
//! the way would fail.
//!
//! ```text
//! orders                       orders                         orders
//! join customers         =>    filter total > 100       or    filter (total > 100) is true or fails
//! filter total > 100           join customers                 join customers
//!                                                             filter total > 100
//! ```

use tallyflow_operators::expr::{self, Comparison, Expr, Function};
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::Datum;

use crate::logical::{ColumnId, Columns, Demand, Join, Logical, Op, Rel, SiteInfo, Step, Union};

/// A guard takes a copy of each expression that it passes, and stops before it has more terms than this.
const LARGEST_GUARD: usize = 256;

/// The most parts of one condition that are tried.
const MOST_PARTS: usize = 16;

pub(super) fn rewrite(view: &mut Logical) {
    // A final view's barriers decide which rows are late, so nothing moves past them.
    if view.timeline.is_some() {
        return;
    }
    let mut pusher = Pusher { columns: &view.columns, sites: &mut view.sites };
    view.rel.rewrite_each(&mut |rel| {
        for step in std::mem::take(&mut rel.steps) {
            match &step.op {
                Op::Filter(condition) if !pusher.sites[step.site].is_guarded => {
                    pusher.place_filter(rel, condition, step.site)
                }
                _ => rel.steps.push(step),
            }
        }
    });
}

struct Pusher<'a> {
    columns: &'a Columns,
    sites: &'a mut Vec<SiteInfo>,
}

/// A condition that cannot fail, without which a row can neither pass a filter nor fail on the way to it.
#[derive(Clone)]
struct Test {
    expr: Expr,
    /// Whether it is just a part of that filter's condition, so that the filter need not test it again.
    is_exact: bool,
    site: Site,
}

impl Pusher<'_> {
    /// Ends a relation with a filter, having sent ahead what can go.
    fn place_filter(&mut self, rel: &mut Rel, condition: &Expr, site: Site) {
        let parts = condition.conjuncts();
        let can_fail: Vec<bool> =
            parts.iter().map(|part| part.can_fail_as_condition(self.columns.known())).collect();
        let mut staying = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            let test = (at < MOST_PARTS).then(|| test_for(&parts, &can_fail, at, site)).flatten();
            let has_left = test.and_then(|test| self.send_ahead(rel, test)).is_some_and(|sent| sent.is_exact);
            if !has_left {
                staying.push(Expr::clone(part));
            }
        }
        let rest = match staying.len() {
            0 => return,
            all if all == parts.len() => condition.clone(),
            1 => staying.remove(0),
            _ => Expr::call(expr::Op::And, staying),
        };
        rel.steps.push(Step::new(Op::Filter(rest), site));
    }

    /// Puts a test ahead of the first costly step that it can pass, if there is one, and returns it as it is there.
    fn send_ahead(&mut self, rel: &mut Rel, mut test: Test) -> Option<Test> {
        let mut furthest = None;
        for at in (0..rel.steps.len()).rev() {
            match &mut rel.steps[at].op {
                Op::Join(join) if self.can_enter_right(join, &test) => {
                    // It is not true of a row that is padded with nulls, so there need be none.
                    join.outer[0] = false;
                    return Some(self.append(&mut join.right, test));
                }
                Op::Union(union) => {
                    let [left, right] = [0, 1].map(|side| on_side(union, side, &test));
                    let right = self.append(&mut union.right, right);
                    let rest = rel.steps.split_off(at);
                    let left = self.append(rel, left);
                    rel.steps.extend(rest);
                    return Some(Test { is_exact: left.is_exact && right.is_exact, ..test });
                }
                op => {
                    let Some(before) = self.before(op, &test) else { break };
                    test = before;
                    if !matches!(op, Op::Map(..) | Op::Filter(_)) {
                        furthest = Some((at, test.clone()));
                    }
                }
            }
        }
        let (at, test) = furthest?;
        rel.steps.insert(at, self.step_for(&test));
        Some(test)
    }

    /// Has a relation apply a test, at its end or earlier. Its rows then pass it if the result `is_exact`.
    fn append(&mut self, rel: &mut Rel, test: Test) -> Test {
        let sent = self.send_ahead(rel, test.clone());
        if !sent.is_some_and(|sent| sent.is_exact) {
            rel.steps.push(self.step_for(&test));
        }
        test
    }

    fn step_for(&mut self, test: &Test) -> Step {
        self.sites.push(self.sites[test.site].clone());
        Step::new(Op::Filter(test.expr.clone()), self.sites.len() - 1)
    }

    /// The test that does the same ahead of a step, if there is one.
    fn before(&self, op: &Op, test: &Test) -> Option<Test> {
        let can_fail = op.can_fail(self.columns);
        let reads_its_columns = || test.expr.columns().any(|column| op.brings(column));
        match op {
            Op::Reduce(reduce) if !can_fail && reduce.demand == Demand::All => {
                let keys = &reduce.outputs[..reduce.keys.len()];
                let input =
                    |output| reduce.keys[keys.iter().position(|key| *key == output).expect("it is a key")];
                self.goes_by_group(&test.expr, keys).then(|| Test {
                    expr: test.expr.substitute(&mut |key| Expr::Column(input(key))),
                    ..*test
                })
            }
            _ if reads_its_columns() => None,
            Op::Map(_, expr) if can_fail => or_fails(test, expr.clone()),
            Op::Filter(condition) if can_fail => or_fails(test, as_condition(condition)),
            _ if can_fail => None,
            Op::Map(..) | Op::Filter(_) | Op::Scalars(_) => Some(test.clone()),
            // Without its left row, a right row would be given out alone.
            Op::Join(join) if !join.outer[1] => Some(test.clone()),
            Op::Window(window) if self.goes_by_group(&test.expr, &window.partition) => Some(test.clone()),
            Op::TopK(top) if self.goes_by_group(&test.expr, &top.partition) => Some(test.clone()),
            _ => None,
        }
    }

    /// Whether a condition keeps or leaves out each group of rows with these keys as a whole.
    fn goes_by_group(&self, condition: &Expr, keys: &[ColumnId]) -> bool {
        // Equal keys may differ in form, as 1 and 1.0 do, and a function could tell those apart.
        let only_compares = matches!(
            condition,
            Expr::Call(expr::Op::In | expr::Op::Compare(Comparison::Equal | Comparison::NotEqual), operands)
                if operands.iter().all(|operand| !matches!(operand, Expr::Call(..)))
        );
        let is_key =
            |column| keys.contains(&column) && (only_compares || self.columns.kinds[column].has_one_form());
        condition.columns().next().is_some() && condition.columns().all(is_key)
    }

    /// Whether a test can leave out the right rows of a join, in place of the rows that the join makes of them.
    fn can_enter_right(&self, join: &Join, test: &Test) -> bool {
        let reads_only_right = test.expr.columns().next().is_some()
            && test.expr.columns().all(|column| join.right.brings(column));
        // A lookup would take another row in place of one that is left out.
        let keeps_the_others = match join.matched {
            Matched::Pairs => true,
            Matched::Last(_) => join.has_unique_right(),
            Matched::AsOf(_) | Matched::Alone | Matched::Nothing => false,
        };
        // A join reads a Reduce's groups where they are, and would need an index of them after a filter.
        let reads_groups = matches!(join.right.steps.last(), Some(Step { op: Op::Reduce(_), .. }));
        reads_only_right
            && keeps_the_others
            && !reads_groups
            && !join.is_at_arrival()
            && !join.outer[1]
            && !(join.outer[0] && (test.expr.calls_host() || test.expr.holds_of_nulls()))
            && !join.filter_can_fail(self.columns)
    }
}

/// The test for one of the `parts` of a condition, given which of those can fail.
fn test_for(parts: &[&Expr], can_fail: &[bool], at: usize, site: Site) -> Option<Test> {
    let mut expr = parts[at].clone();
    // The parts after one that is null are still evaluated.
    if can_fail[at + 1..].contains(&true) {
        expr = Expr::call(expr::Op::Coalesce, [expr, Expr::literal(Datum::Bool(true))]);
    }
    if can_fail[at] {
        expr = Expr::call(expr::Op::TrueOrFails, [copyable(expr)?]);
    }
    let mut test = Test { expr, is_exact: !can_fail.contains(&true), site };
    for (earlier, _) in parts[..at].iter().zip(can_fail).filter(|(_, can_fail)| **can_fail) {
        test = or_fails(&test, as_condition(earlier))?;
    }
    Some(test)
}

/// A test that also lets through the rows in which an expression fails.
fn or_fails(test: &Test, expr: Expr) -> Option<Test> {
    let guard = Expr::call(expr::Op::Or, [test.expr.clone(), Expr::call(expr::Op::Fails, [expr])]);
    Some(Test { expr: copyable(guard)?, is_exact: false, site: test.site })
}

/// An expression that fails wherever this one does as a condition.
fn as_condition(condition: &Expr) -> Expr {
    Expr::apply(Function::Not, [condition.clone()])
}

/// The expression, if a guard may evaluate it a second time. A host's function is called only where it is written.
fn copyable(expr: Expr) -> Option<Expr> {
    let is_small = expr.nodes().nth(LARGEST_GUARD).is_none();
    (is_small && !expr.calls_host()).then_some(expr)
}

/// A test of a union's rows, in the columns of one of its sides.
fn on_side(union: &Union, side: usize, test: &Test) -> Test {
    let expr = test.expr.substitute(&mut |column| {
        let found = union.columns.iter().find(|(output, _)| *output == column);
        found.and_then(|(_, sources)| sources[side]).map_or_else(Expr::null, Expr::Column)
    });
    Test { expr, ..*test }
}
