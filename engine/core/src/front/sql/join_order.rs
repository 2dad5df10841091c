//! Chooses the order in which the tables of a `from` are joined, by their keys and their tests. It needs no statistics.
//!
//! It starts from the table whose rows find the most others by their keys, since such joins hold the least. It then
//! takes the tables that an equality ties to those so far, and crosses only what no test connects.
//!
//! A test that can fail must not do so in a row which a join would leave out. So it comes last, and a guard goes where
//! it could have gone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use tallyflow_operators::expr::Expr;

use super::binder::Binder;
use super::equalities::{as_column, equated, guard};
use super::join::JoinKind;
use crate::logical::{ColumnId, Holder, Op, Rel};

pub(super) struct Input {
    pub rel: Rel,
    /// If it is the right side of a left join, the tests of that join's `on`.
    pub optional_on: Option<Vec<Expr>>,
}

/// Some tables, of which the first is not optional, and the tests that their rows must pass together.
#[derive(Default)]
pub(super) struct Inputs {
    pub list: Vec<Input>,
    pub tests: Vec<Expr>,
}

impl Inputs {
    pub fn of(rel: Rel) -> Inputs {
        Inputs { list: vec![Input { rel, optional_on: None }], tests: Vec::new() }
    }

    pub fn extend(&mut self, other: Inputs) {
        self.list.extend(other.list);
        self.tests.extend(other.tests);
    }
}

/// The positions of some inputs.
type Set = BTreeSet<usize>;

/// What is known of one input.
#[derive(Default)]
struct Node {
    /// Until it is joined.
    input: Option<Input>,
    identity: Vec<ColumnId>,
    /// Those that must be there first, since it is lateral or optional.
    needs: Set,
    is_lateral: bool,
    /// Whether it is neither.
    is_plain: bool,
    is_filtered: bool,
    /// Whether it equals a column of an enclosing query, and whether it is a recursion's last round.
    is_correlated: bool,
    is_round: bool,
    /// Each value of its own that a test equates with one of some other inputs, or of none.
    links: Vec<(Option<ColumnId>, Set)>,
    /// The tests that read it, by their positions.
    tests: Vec<usize>,
}

struct Test {
    /// Until it is applied.
    expr: Option<Expr>,
    inputs: Set,
    is_correlated: bool,
}

struct Graph {
    nodes: Vec<Node>,
    tests: Vec<Test>,
}

/// What joining an input is likely to cost, from least to most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cost {
    ThinningLookup,
    Lookup,
    ThinningByKey,
    ByKey,
    Dependent,
    EveryPair,
}

impl Node {
    fn is_found_by_key(&self, joined: &Set) -> bool {
        let is_given = |column: &ColumnId| {
            self.links.iter().any(|(own, others)| *own == Some(*column) && others.is_subset(joined))
        };
        self.is_plain && self.identity.iter().all(is_given)
    }
}

impl Graph {
    fn waiting(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.input.is_some())
    }

    /// The best input to start from, of those that are left and need no other.
    fn start(&self) -> Option<usize> {
        let rank = |&(at, node): &(usize, &Node)| {
            let is_one_row = !node.identity.is_empty() && node.is_found_by_key(&Set::new());
            (
                node.is_round,
                node.is_correlated,
                is_one_row,
                self.found_from(at),
                node.is_filtered,
                Reverse(at),
            )
        };
        self.waiting().filter(|(_, node)| node.is_plain).max_by_key(rank).map(|(at, _)| at)
    }

    /// How many inputs can be reached from one by their keys alone.
    fn found_from(&self, start: usize) -> usize {
        let mut found = Set::from([start]);
        let mut pending = vec![start];
        while let Some(at) = pending.pop() {
            for &next in self.nodes[at].tests.iter().flat_map(|test| &self.tests[*test].inputs) {
                if self.nodes[next].input.is_some()
                    && self.nodes[next].is_found_by_key(&found)
                    && found.insert(next)
                {
                    pending.push(next);
                }
            }
        }
        found.len()
    }

    /// The best input to join next, of those that something connects to the ones that are `joined`.
    fn next(&self, joined: &Set) -> Option<usize> {
        self.waiting().filter_map(|(at, _)| Some((self.cost(at, joined)?, at))).min().map(|(_, at)| at)
    }

    fn cost(&self, at: usize, joined: &Set) -> Option<Cost> {
        let node = &self.nodes[at];
        if !node.is_plain {
            return node.needs.is_subset(joined).then_some(Cost::Dependent);
        }
        let has_key = node.links.iter().any(|(_, others)| !others.is_empty() && others.is_subset(joined));
        let connects = |test: &usize| {
            let inputs = &self.tests[*test].inputs;
            inputs.len() > 1 && inputs.iter().all(|input| *input == at || joined.contains(input))
        };
        match (has_key, node.is_found_by_key(joined), node.is_filtered) {
            (true, true, true) => Some(Cost::ThinningLookup),
            (true, true, false) => Some(Cost::Lookup),
            (true, false, true) => Some(Cost::ThinningByKey),
            (true, false, false) => Some(Cost::ByKey),
            (false, ..) => node.tests.iter().any(connects).then_some(Cost::EveryPair),
        }
    }

    /// Takes the tests of some `new` inputs that those which are `joined` are enough for.
    fn take_tests(&mut self, new: &Set, joined: &Set, are_correlated: bool) -> Vec<Expr> {
        let mut taken = Vec::new();
        for at in Set::from_iter(new.iter().flat_map(|input| &self.nodes[*input].tests).copied()) {
            let test = &mut self.tests[at];
            if test.is_correlated == are_correlated && test.inputs.is_subset(joined) {
                taken.extend(test.expr.take());
            }
        }
        taken
    }
}

impl Binder<'_> {
    pub fn join_all(&mut self, Inputs { mut list, tests }: Inputs) -> Rel {
        if list.len() == 1 {
            let mut rel = list.remove(0).rel;
            self.filter(&mut rel, tests);
            return rel;
        }
        let (mut graph, last) = self.graph(list, tests);
        let (mut rel, mut joined) =
            self.connected_part(&mut graph, true).expect("the first input needs no other");
        while let Some((right, theirs)) = self.connected_part(&mut graph, false) {
            joined.extend(&theirs);
            self.start_clause("join");
            self.join(&mut rel, right, graph.take_tests(&theirs, &joined, false), JoinKind::Inner);
            self.filter(&mut rel, graph.take_tests(&theirs, &joined, true));
            self.join_connected(&mut rel, &mut joined, &mut graph, true);
        }
        self.start_clause("where");
        let first = rel.steps.len();
        self.filter(&mut rel, last);
        for step in &rel.steps[first..] {
            self.sites[step.site].is_guarded = matches!(&step.op, Op::Filter(test) if self.can_fail(test));
        }
        rel
    }

    /// Joins a waiting input and all that are connected to it, unless none is left. Only the `main` part, to which the
    /// others are joined, tests the columns of enclosing queries.
    fn connected_part(&mut self, graph: &mut Graph, is_main: bool) -> Option<(Rel, Set)> {
        let start = graph.start()?;
        let mut rel = graph.nodes[start].input.take()?.rel;
        let mut joined = Set::from([start]);
        self.filter(&mut rel, graph.take_tests(&joined, &joined, false));
        if is_main {
            let constant = graph.tests.iter_mut().filter(|test| test.inputs.is_empty());
            let mut tests = Vec::from_iter(constant.filter_map(|test| test.expr.take()));
            tests.extend(graph.take_tests(&joined, &joined, true));
            self.filter(&mut rel, tests);
        }
        self.join_connected(&mut rel, &mut joined, graph, is_main);
        Some((rel, joined))
    }

    fn join_connected(&mut self, rel: &mut Rel, joined: &mut Set, graph: &mut Graph, is_main: bool) {
        while let Some(at) = graph.next(joined) {
            let Input { rel: mut right, optional_on } = graph.nodes[at].input.take().expect("it was waiting");
            joined.insert(at);
            let new = Set::from([at]);
            let tests = graph.take_tests(&new, joined, false);
            self.start_clause("join");
            match optional_on {
                None if graph.nodes[at].is_plain => self.join(rel, right, tests, JoinKind::Inner),
                None => {
                    self.filter(&mut right, tests);
                    self.join_lateral(rel, right, JoinKind::Inner);
                }
                Some(on) => {
                    if graph.nodes[at].is_lateral || on.iter().any(|test| self.has_subquery(test)) {
                        self.filter(&mut right, on);
                        self.join_lateral(rel, right, JoinKind::Left);
                    } else {
                        self.join(rel, right, on, JoinKind::Left);
                    }
                    self.filter(rel, tests);
                }
            }
            if is_main {
                self.filter(rel, graph.take_tests(&new, joined, true));
            }
        }
    }

    /// What ties some inputs together, and the tests that must wait until they are all joined.
    fn graph(&self, inputs: Vec<Input>, written: Vec<Expr>) -> (Graph, Vec<Expr>) {
        let owners = inputs
            .iter()
            .enumerate()
            .flat_map(|(at, input)| input.rel.own_columns().into_iter().map(move |column| (column, at)));
        let owners = HashMap::<ColumnId, usize>::from_iter(owners);
        let inputs_of = |columns: &mut dyn Iterator<Item = ColumnId>| {
            Set::from_iter(columns.filter_map(|column| owners.get(&column).copied()))
        };

        let mut nodes = Vec::new();
        for (at, input) in inputs.into_iter().enumerate() {
            let mut needs = inputs_of(&mut input.rel.outer_columns().into_iter());
            let is_lateral = !needs.is_empty();
            needs.extend(inputs_of(
                &mut input.optional_on.iter().flatten().flat_map(|test| self.columns_read(test)),
            ));
            needs.remove(&at);
            let is_plain = !is_lateral && input.optional_on.is_none();
            nodes.push(Node {
                identity: input.rel.identity(),
                needs,
                is_lateral,
                is_plain,
                is_filtered: input.rel.is_filtered(),
                is_round: is_plain && input.rel.get.shape.holder == Holder::LastRound,
                input: Some(input),
                ..Node::default()
            });
        }

        let mut tests = Vec::new();
        let mut last = Vec::new();
        for test in written {
            let inputs = inputs_of(&mut test.columns());
            let is_correlated = test.columns().any(|column| !owners.contains_key(&column));
            let mut is_key = false;
            if let Some([left, right]) = equated(&test).filter(|_| !self.has_subquery(&test)) {
                for (own, other) in [(&left, &right), (&right, &left)] {
                    let [owner, others] = [own, other].map(|side| inputs_of(&mut side.columns()));
                    if let Some(&at) = owner.first().filter(|at| owner.len() == 1 && !others.contains(at)) {
                        is_key |= if is_correlated { others.is_empty() } else { !others.is_empty() };
                        nodes[at].is_correlated |= is_correlated && others.is_empty();
                        nodes[at].links.push((as_column(own), others));
                    }
                }
            }
            let early = match () {
                () if is_key => Some(test),
                () if is_correlated => {
                    last.push(test);
                    None
                }
                () if self.can_fail(&test) => {
                    let early = guard(&test);
                    last.push(test);
                    early
                }
                () => Some(test),
            };
            if early.is_some() {
                for input in &inputs {
                    nodes[*input].tests.push(tests.len());
                    nodes[*input].is_filtered |= inputs.len() == 1;
                }
                tests.push(Test { expr: early, inputs, is_correlated });
            }
        }
        (Graph { nodes, tests }, last)
    }
}
