//! Plans the `window` stage.
//!
//! Windows wait, as steps do, so that a later one with the same keys can join the node of an earlier
//! one. A column has its slot from the start, and is null until its node has filled it. So one may
//! join any waiting node that comes after those that it reads, as may a `compute` that stands between.

mod recipes;
mod top;

use tallyflow_operators::expr::{Expr, Function, Kind, Need, Zone};
use tallyflow_operators::ops::map::{Action, Step};
use tallyflow_operators::ops::window::{Source, WindowColumn, WindowSpec};
use tallyflow_operators::value::SortKey;

use self::recipes::Planner;
use super::flow::Flow;
use super::{Binding, NodeOp, Slot};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::Window;

/// A node that later windows may yet join.
#[derive(Clone)]
pub(super) struct Waiting {
    keys: Keys,
    spec: WindowSpec,
}

/// What windows must agree on to share a node.
#[derive(Clone, PartialEq)]
struct Keys {
    partition: Vec<SortKey>,
    order: Vec<SortKey>,
    /// The clock on which the one sort key is read as a time, if it may be text or has to be moved to a zone.
    clock: Option<Zone>,
    /// The order that breaks ties.
    input: Vec<SortKey>,
}

impl Waiting {
    /// A node with the same keys, and these columns.
    fn with(&self, columns: Vec<WindowColumn>) -> Waiting {
        Waiting { keys: self.keys.clone(), spec: WindowSpec { columns, ..self.spec.clone() } }
    }
}

impl Flow<'_> {
    pub(super) fn window(&mut self, window: &Window) -> Result<()> {
        self.begin(window.names());
        if self.skips_errors {
            self.check_rows_for(window)?;
        }
        // A step that joins a window's node can leave no row out.
        let may_drop_rows = |step: &Step| step.action == Action::Filter || self.skips_errors;
        if self.windows.is_empty() || self.steps.iter().any(may_drop_rows) {
            self.flush();
            self.begin([]);
        }
        self.shape.only_grows &= self.is_final();
        self.current.formula = Some(window.name.value.clone());
        let (keys, inputs) = (self.window_keys(window)?, Planner::inputs(self, window)?);
        let node = self.node_for(keys, &inputs, window);
        let slot = Planner { flow: self, node, window }.plan(&inputs)?;
        if self.is_final() {
            self.require_trailing(&self.windows[node].spec, &window.function)?;
        }
        self.shape.set(Binding::of_slot(&window.name.value, slot));
        Ok(())
    }

    /// Adds steps that fail for each row whose keys or inputs the window could not take, so that it never sees those.
    fn check_rows_for(&mut self, window: &Window) -> Result<()> {
        self.current.formula = Some(window.name.value.clone());
        let keys = self.window_keys(window)?;
        let order = self.window_order(&keys, window);
        let measured = order.first().filter(|_| window.measures_numbers());
        let mut checks =
            Vec::from_iter(measured.map(|key| self.required(key.column, Some(Need::Numbers), "range")));
        for input in Planner::inputs(self, window)? {
            checks.push(self.required(input, Planner::need(self, window)?, &window.function.value));
        }
        checks.into_iter().for_each(|check| _ = self.slot_for(check, &window.name.value));
        Ok(())
    }

    /// The slots that a window's rows are in order of, which may take steps to compute.
    fn window_order(&mut self, keys: &Keys, window: &Window) -> Vec<SortKey> {
        match (&keys.order[..], &keys.clock) {
            (&[key], Some(zone)) => {
                let time =
                    Expr::apply(Function::Clock(zone.clone(), "duration".into()), [Expr::Column(key.column)]);
                let column = self.slot_for(time, &window.name.value);
                self.shape.labels[column] = format!("time of {}", self.shape.labels[key.column]);
                vec![SortKey { column, ..key }]
            }
            _ if window.measures_time() => keys.order.clone(),
            _ => self.intrinsic(&keys.order),
        }
    }

    fn window_keys(&mut self, window: &Window) -> Result<Keys> {
        let (partition, order) = (self.partition_keys(&window.partition)?, self.sort_keys(&window.order)?);
        let key = order.first().map_or(Kind::Null, |key| self.shape.kinds[key.column]);
        let is_time = matches!(key, Kind::Of(Type::Date | Type::Timestamp));
        let wanted = match key {
            Kind::Null | Kind::Number | Kind::ANY => None,
            Kind::Of(Type::Text) if window.measures_time() => None,
            _ if window.measures_time() && !is_time => Some("a duration, so it must be a time"),
            _ if window.measures_numbers() && is_time => {
                Some("a number, but a time needs a duration such as `1d`")
            }
            _ if window.measures_numbers() && !key.is_number() => Some("a number, so it must be one"),
            _ => None,
        };
        if let (Some(wanted), Some((name, _))) = (wanted, window.order.first()) {
            let message = format!("`{}` is measured by {wanted}", name.value);
            return Err(Error::new(Code::WrongType, message).at(&name.span));
        }
        let clock = window.zone.clone().or_else(|| (window.measures_time() && !is_time).then(Zone::default));
        Ok(Keys { partition, order, clock, input: self.shape.order.clone() })
    }

    /// The waiting node in which to put a window that reads `inputs`. No step waits after this.
    fn node_for(&mut self, keys: Keys, inputs: &[Slot], window: &Window) -> usize {
        let alike = self.windows.iter().rposition(|node| node.keys == keys);
        self.absorb_steps(alike);
        let node = match alike {
            Some(node) if self.can_read(node, inputs) => return node,
            Some(node) => self.windows[node].with(Vec::new()),
            None => {
                let order = self.window_order(&keys, window);
                self.absorb_steps(None);
                let (partition, identity) = (keys.partition.clone(), self.shape.identity_keys());
                let (peers, order, columns) = (order.len(), self.shape.ordered_by(&order), Vec::new());
                Waiting {
                    keys,
                    spec: WindowSpec { partition, order, peers, identity, columns, site: self.site(None) },
                }
            }
        };
        self.windows.push(node);
        self.windows.len() - 1
    }

    /// Whether none of these slots is filled after a waiting node.
    fn can_read(&self, node: usize, slots: &[Slot]) -> bool {
        let mut later = self.windows[node + 1..].iter().flat_map(|node| &node.spec.columns);
        later.all(|column| !slots.contains(&column.slot))
    }

    /// Has the waiting nodes compute what the waiting steps append: the `preferred` one where it can.
    fn absorb_steps(&mut self, preferred: Option<usize>) {
        let Some(last) = self.windows.len().checked_sub(1) else { return self.run_steps() };
        let slots = self.shape.width() - self.steps.len()..;
        for (slot, Step { expr, site, .. }) in slots.zip(std::mem::take(&mut self.steps)) {
            let source = Source::Row(expr);
            let node = preferred.filter(|node| self.can_read(*node, &source.inputs())).unwrap_or(last);
            self.sites[site].stands_in = true;
            self.windows[node].spec.columns.push(WindowColumn { slot, source, site });
        }
    }

    /// Turns the waiting windows into nodes.
    pub(super) fn run_windows(&mut self) {
        while !self.windows.is_empty() {
            let spec = self.windows.remove(0).spec;
            let later = Vec::from_iter(self.windows.iter().flat_map(|node| &node.spec.columns).cloned());
            self.hide(&later, &spec.columns);
            let mut parts =
                Vec::from_iter(spec.columns.iter().map(|column| self.sites[column.site].describe()));
            parts.dedup();
            let note =
                format!("{}; {}", self.shape.describe_order(&spec.partition, &spec.order), parts.join("; "));
            if self.is_final() {
                self.trail(spec, note);
            } else {
                self.rows = self.node(NodeOp::Window(spec), [self.rows], note);
            }
        }
    }

    /// Leaves some columns out of the rows that the errors of others show, since they are filled only after those.
    fn hide(&mut self, unfilled: &[WindowColumn], from: &[WindowColumn]) {
        let is_unfilled = |slot| unfilled.iter().any(|column| column.slot == slot);
        for column in from.iter().filter(|_| !unfilled.is_empty()) {
            let input = &mut self.sites[column.site].input;
            *input = input.as_ref().map(|input| input.without(is_unfilled));
        }
    }

    /// A slot's values, where they are as `operation` needs them.
    pub(super) fn required(&self, slot: Slot, need: Option<Need>, operation: &str) -> Expr {
        match need.filter(|need| !need.is_met_by(self.shape.kinds[slot])) {
            Some(need) => Expr::apply(Function::Require(need, operation.into()), [Expr::Column(slot)]),
            None => Expr::Column(slot),
        }
    }
}
