//! A plan under construction: the nodes so far, and the shape of the rows that they give.

use std::sync::Arc;

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::cells::{CellsSpec, Formula};
use tallyflow_operators::ops::map::{Action, MapSpec, Step};
use tallyflow_operators::ops::operator::Site;

use super::window::Waiting;
use super::{
    Dataflow, INPUT, Inlet, Lazy, Name, Node, NodeId, NodeOp, Plan, Shape, SiteInfo, Slot, Timeline,
    Unresolved,
};
use crate::data::error::quoted_list;
use crate::data::{Code, Error, Result};
use crate::front::document::{Definition, Span, Text};
use crate::front::expression::Parsed;
use crate::front::language::Language;

pub(super) struct Flow<'a> {
    pub language: &'a Language,
    pub shape_of: &'a dyn Fn(&str) -> Shape,
    pub nodes: Vec<Node>,
    pub notes: Vec<String>,
    /// The nodes that give the rows, and each set of scalars.
    pub rows: NodeId,
    scalars: Vec<NodeId>,
    /// The shape after `steps`.
    pub shape: Shape,
    /// Work on `rows` that waits: windows that later ones may join, and then steps to be fused into one node.
    pub windows: Vec<Waiting>,
    pub steps: Vec<Step>,
    /// The stage being planned, which new sites belong to.
    pub current: SiteInfo,
    pub span: Span,
    pub sites: Vec<SiteInfo>,
    /// The site at which rows last left a node or a step.
    pub outlet: Site,
    pub stages: Vec<(&'static str, Site)>,
    /// The inputs that the rows so far come from.
    pub under: Vec<Name>,
    unresolved: Vec<Unresolved>,
    pub lazy: Option<Lazy>,
    /// `onError: skip`.
    pub skips_errors: bool,
    /// If the view is final.
    pub timeline: Option<Timeline>,
}

impl<'a> Flow<'a> {
    pub fn new(view: &Definition, shape_of: &'a dyn Fn(&str) -> Shape, language: &'a Language) -> Self {
        let mut flow = Flow {
            language,
            shape_of,
            nodes: Vec::new(),
            notes: Vec::new(),
            rows: 0,
            scalars: Vec::new(),
            shape: Shape::default(),
            windows: Vec::new(),
            steps: Vec::new(),
            current: SiteInfo { op: "from", tolerated: view.skips_errors, ..SiteInfo::default() },
            span: view.from.span.clone(),
            sites: vec![SiteInfo::default()],
            outlet: INPUT,
            stages: Vec::new(),
            under: Vec::new(),
            unresolved: Vec::new(),
            lazy: None,
            skips_errors: view.skips_errors,
            timeline: None,
        };
        flow.open(&view.from.value);
        flow
    }

    /// Starts from the rows of a dataset or a view.
    fn open(&mut self, source: &str) {
        (self.shape, self.under) = ((self.shape_of)(source), vec![source.into()]);
        self.shape.columns.iter_mut().for_each(|column| column.site = INPUT);
        self.rows = self.node(NodeOp::Input(Inlet::Rows(source.into())), [], format!("`{source}`"));
        if let Some(set) = self.shape.scalar_set.take() {
            let scalars =
                self.node(NodeOp::Input(Inlet::Scalars(source.into(), set)), [], format!("of `{source}`"));
            self.set_scalars(scalars);
        }
        if std::mem::take(&mut self.shape.is_dataset) {
            self.heed_intrinsic_orders();
        }
    }

    /// Sets the rows so far aside while `plan` works on those of another input, and returns that branch's
    /// last node and its shape. No work may be waiting, before or after.
    pub fn branch<T>(
        &mut self,
        source: &Text,
        plan: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(NodeId, Shape, T)> {
        let (rows, shape, mut under) =
            (self.rows, std::mem::take(&mut self.shape), std::mem::take(&mut self.under));
        self.open(&source.value);
        let outcome = plan(self)?;
        under.append(&mut self.under);
        (self.under, self.current.formula) = (under, None);
        Ok((std::mem::replace(&mut self.rows, rows), std::mem::replace(&mut self.shape, shape), outcome))
    }

    /// Has this node give the scalars from now on. It must give those so far first.
    pub fn set_scalars(&mut self, node: NodeId) {
        match self.shape.scalar_set {
            Some(set) => self.scalars[set] = node,
            None => {
                self.shape.scalar_set = Some(self.scalars.len());
                self.scalars.push(node);
            }
        }
    }

    pub fn node(&mut self, op: NodeOp, inputs: impl IntoIterator<Item = NodeId>, note: String) -> NodeId {
        self.nodes.push(Node { inputs: inputs.into_iter().collect(), op });
        self.notes.push(note);
        self.nodes.len() - 1
    }

    /// A new site in the current stage.
    pub fn site(&mut self, formula: Option<&str>) -> Site {
        let (formula, is_lasting) = (formula.map(Into::into), self.shape.only_grows);
        self.sites.push(SiteInfo { formula, is_lasting, ..self.current.clone() });
        self.sites.len() - 1
    }

    /// Makes real the deferred columns among `names`, and then takes the rows to be the current stage's input.
    pub fn begin<'n>(&mut self, names: impl IntoIterator<Item = &'n Text>) {
        self.make_real(&Vec::from_iter(names.into_iter().map(|name| &*name.value)));
        self.current.input = Some(self.shape.finish());
    }

    /// As [`Flow::begin`], for a stage that reads every column.
    pub fn begin_all(&mut self) {
        self.begin(&self.column_names());
    }

    pub fn column_names(&self) -> Vec<Text> {
        self.shape.columns.iter().map(|column| Text { value: column.name.clone(), span: 0..0 }).collect()
    }

    pub fn make_real(&mut self, names: &[&str]) {
        let is_deferred =
            |name: &&str| self.shape.find(name).is_some_and(|at| self.shape.columns[at].slot().is_none());
        if names.iter().any(is_deferred) {
            self.flush();
            let width = self.shape.width();
            let cells = self.shape.make_real(|column| names.contains(&&*column.name));
            let formulas =
                cells.into_iter().map(|(expr, site)| Formula { expr, hazard: None, site }).collect();
            let note = format!("stores {}, which it reads", quoted_list(&self.shape.labels[width..], "and"));
            self.cells(width, formulas, false, note);
        }
    }

    /// The position of a column. One that an open input lacks may yet arrive, and until then is `None`.
    pub fn find(&mut self, name: &Text) -> Result<Option<usize>> {
        let found = self.shape.find(&name.value);
        if found.is_none() {
            self.unknown_column(name, [])?;
        }
        Ok(found)
    }

    pub fn unknown_column<'n>(
        &mut self,
        name: &Text,
        also_known: impl IntoIterator<Item = &'n str>,
    ) -> Result<()> {
        let mut known: Vec<&str> = self.shape.columns.iter().map(|column| &*column.name).collect();
        also_known.into_iter().for_each(|name| known.push(name));
        let error = Error::unknown(Code::UnknownColumn, "column", &name.value, known);
        self.bad_name(error.at(&name.span))
    }

    /// Refuses a name if the columns are fixed. Otherwise it is an evaluation error, and planning goes on.
    pub fn bad_name(&mut self, error: Error) -> Result<()> {
        if self.shape.fixed {
            return Err(error);
        }
        self.fail_with_data(&error);
        Ok(())
    }

    /// Makes a mistake an evaluation error of the current stage, for as long as any input so far has data.
    pub fn fail_with_data(&mut self, error: &Error) {
        let mistake = Unresolved {
            error: self.current.error(error.code(), error.message()),
            under: self.under.clone(),
        };
        if !self.unresolved.contains(&mistake) {
            self.unresolved.push(mistake);
        }
    }

    /// An expression over the current columns.
    pub fn bind(&mut self, parsed: &Parsed) -> Result<Expr> {
        let mut expr = parsed.bind_names(|name| {
            Ok(self.find(name)?.map_or_else(Expr::null, |at| self.shape.columns[at].value.clone()))
        })?;
        self.type_comparisons(&mut expr, parsed);
        Ok(expr)
    }

    /// Whether an expression can fail in no row, as a value or as a condition.
    pub fn is_safe(&self, expr: &Expr, is_condition: bool) -> bool {
        let known = self.shape.known();
        expr.hazards(known).is_some_and(|hazards| hazards.is_empty())
            && (!is_condition || expr.kind(known) == Kind::BOOL)
    }

    pub fn step(&mut self, action: Action, expr: Expr, formula: Option<&str>) {
        self.outlet = self.site(formula);
        self.steps.push(Step { action, expr, site: self.outlet });
    }

    /// The slot that holds an expression's value, computing it if need be.
    pub fn slot_for(&mut self, expr: Expr, name: &str) -> Slot {
        if let Expr::Column(slot) = expr {
            return slot;
        }
        let slot = self.shape.add_slot_for(name, &expr);
        self.step(Action::Append, expr, Some(name));
        slot
    }

    /// Turns the waiting steps into a node that gives only the slots `keep`. The shape is the caller's to mend.
    pub fn map(&mut self, keep: Vec<Slot>) {
        self.run_windows();
        let steps = std::mem::take(&mut self.steps);
        let width = self.shape.width() - steps.iter().filter(|step| step.action == Action::Append).count();
        let mut parts: Vec<String> = steps.iter().map(|step| self.sites[step.site].describe()).collect();
        parts.push(format!("gives {} values", keep.len()));
        self.rows = self.node(NodeOp::Map(MapSpec { width, steps, keep }), [self.rows], parts.join("; "));
    }

    /// Runs the waiting work, and leaves every slot where it is.
    pub fn run_steps(&mut self) {
        self.run_windows();
        if !self.steps.is_empty() {
            self.map((0..self.shape.width()).collect());
        }
    }

    /// Runs the waiting work and sheds dead slots, ahead of a node that stores rows.
    pub fn flush(&mut self) {
        self.run_windows();
        let live = self.shape.live_slots();
        if !self.steps.is_empty() || live.len() < self.shape.width() {
            self.map(live.clone());
            self.shape.narrow(&live);
        }
    }

    /// Adds a node whose stored cells fill the slots from `width` on. There must be no waiting steps.
    pub fn cells(
        &mut self,
        width: usize,
        formulas: Vec<Formula>,
        blank_failures: bool,
        note: String,
    ) -> Site {
        let site = self.site(None);
        let keep = (0..self.shape.width()).collect();
        let spec =
            CellsSpec { width, formulas, keep, blank_failures, only_grows: self.shape.only_grows, site };
        self.rows = self.cells_over(self.rows, spec, note);
        site
    }

    /// Adds a node of cells over any rows, with the scalars as its second input if it reads them.
    pub fn cells_over(&mut self, rows: NodeId, spec: CellsSpec, note: String) -> NodeId {
        let reads_scalars = spec.formulas.iter().any(|formula| formula.expr.scalars().next().is_some());
        let inputs =
            [Some(rows), self.shape.scalar_set.filter(|_| reads_scalars).map(|set| self.scalars[set])];
        self.node(
            NodeOp::Cells(spec),
            inputs.into_iter().flatten(),
            format!("{}: {note}", self.current.describe()),
        )
    }

    pub fn finish(mut self) -> Plan {
        self.run_windows();
        // A node that keeps its own rows serves reads too, which is worth more than shedding slots.
        if !self.steps.is_empty() || matches!(self.nodes[self.rows].op, NodeOp::Input(_)) {
            self.flush();
        }
        self.hold();
        let output = self.shape.finish();
        if output.deferred.is_empty() {
            self.shape.scalar_set = None;
            self.shape.scalars.clear();
            self.shape.apparent_scalars.clear();
        }
        let Flow {
            nodes, notes, rows, scalars, mut shape, sites, stages, unresolved, lazy, timeline, ..
        } = self;
        shape.is_final = timeline.is_some();
        let (order, is_final) = (shape.order.clone(), shape.is_final);
        let dataflow = Arc::new(Dataflow { nodes, rows, scalars, order, sites: sites.len(), is_final });
        Plan { dataflow, shape, output, sites, stages, unresolved, lazy, timeline, notes }
    }
}
