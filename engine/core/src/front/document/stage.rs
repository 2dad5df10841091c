//! The stages of a view, as they are written.

use super::aggregate::{Agg, Input, aggs, input, is_lazy};
use super::bucket::Bucket;
use super::condition::Condition;
use super::event_time::{Hopping, Repeats, Session};
use super::fields::{Fields, require_distinct};
use super::join::{self, Join, Related};
use super::models::{Carry, Fill, Unpivot, pivoted};
use super::sheet::Sheet;
use super::sort::{SortBy, sort_key};
use super::tree::Node;
use super::window::{self, Window};
use crate::data::{Code, Error, Result};
use crate::front::text::{Span, Text};

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub op: &'static str,
    pub span: Span,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Filter(Condition),
    Project(Vec<(Text, Input)>),
    /// Old names and new ones.
    Rename(Vec<(Text, Text)>),
    Drop(Vec<Text>),
    Compute {
        name: Text,
        expr: Text,
    },
    /// Columns, and whether each descends.
    Sort(Vec<SortBy>),
    Limit(usize),
    Skip(usize),
    GroupBy(Vec<Text>),
    Aggregate {
        keys: Vec<Text>,
        aggs: Vec<Agg>,
        /// If it is lazy, the most groups that reads may keep.
        max_groups: Option<usize>,
    },
    Join(Box<Join>, Relation),
    Related(Related, Relation),
    Union(Relation),
    /// By all the columns, unless some are given.
    Distinct(Option<Vec<Text>>),
    DistinctWithin(Repeats),
    Flatten(Flatten),
    Assert {
        condition: Condition,
        message: Option<String>,
    },
    Sheet(Sheet),
    Window(Box<Window>),
    Bucket(Bucket),
    Hop(Hopping),
    Session(Session),
    Carry(Carry),
    Fill(Fill),
    Unpivot(Unpivot),
    TopPerGroup {
        count: usize,
        order: Vec<SortBy>,
        partition: Vec<Text>,
    },
}

/// A stage's second input: a dataset or a view, and the stages of an inline `{from, pipe}` over it.
#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub from: Text,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug)]
pub(crate) struct Flatten {
    pub field: Text,
    pub name: Text,
    pub index: Option<Text>,
    pub preserve_empty: bool,
}

impl Stage {
    /// The names of the datasets and views that it reads besides its input, with repeats.
    pub fn other_sources(&self) -> Vec<&Text> {
        match &self.action {
            Action::Join(_, input) | Action::Related(_, input) | Action::Union(input) => {
                [&input.from].into_iter().chain(input.stages.iter().flat_map(Stage::other_sources)).collect()
            }
            Action::Sheet(sheet) => sheet.other_sources().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether what it makes of a row does not depend on its other input rows.
    pub fn takes_rows_singly(&self) -> bool {
        use Action::*;
        match &self.action {
            Filter(_) | Project(_) | Rename(_) | Drop(_) | Compute { .. } | Sort(_) | Bucket(_) => true,
            Related(..) | Flatten(_) | Assert { .. } | Hop(_) | Unpivot(_) => true,
            Join(join, _) => !join.mode.keeps_right(),
            Limit(_)
            | Skip(_)
            | GroupBy(_)
            | Aggregate { .. }
            | Sheet(_)
            | Window(_)
            | TopPerGroup { .. } => false,
            Union(_) | Distinct(_) | DistinctWithin(_) | Session(_) | Carry(_) | Fill(_) => false,
        }
    }
}

type ReadStage = fn(&Fields<'_>) -> Result<Action>;

/// Each op, with its keys and their reader.
const OPS: [(&str, &[&str], ReadStage); 28] = [
    ("filter", &["where"], |stage| stage.required("where", Condition::read).map(Action::Filter)),
    ("project", &["select"], project),
    ("rename", &["map"], rename),
    ("drop", &["columns"], |stage| stage.required("columns", Node::names).map(Action::Drop)),
    ("compute", &["as", "expr"], compute),
    ("sort", &["by"], |stage| stage.required("by", |by| by.some("sort key", sort_key)).map(Action::Sort)),
    ("limit", &["n"], |stage| stage.required("n", Node::count).map(Action::Limit)),
    ("skip", &["n"], |stage| stage.required("n", Node::count).map(Action::Skip)),
    ("groupBy", &["keys"], |stage| stage.required("keys", key_names).map(Action::GroupBy)),
    ("aggregate", &["keys", "aggs", "regime", "maxGroups"], aggregate),
    ("join", join::KEYS, |stage| Ok(Action::Join(Join::read(stage, false)?.into(), input_of(stage)?))),
    ("lookup", join::LOOKUP_KEYS, |stage| {
        Ok(Action::Join(Join::read(stage, true)?.into(), input_of(stage)?))
    }),
    ("related", &["dataset", "on", "where", "aggs", "regime"], |stage| {
        Ok(Action::Related(Related::read(stage)?, input_of(stage)?))
    }),
    ("union", &["dataset"], |stage| input_of(stage).map(Action::Union)),
    ("distinct", &["by", "field", "within"], distinct),
    ("flatten", &["field", "as", "indexAs", "preserveEmpty"], flatten),
    ("assert", &["expr", "message"], assert),
    ("sheet", &["formulas", "onError", "columnBudgetBytes"], |stage| Sheet::read(stage).map(Action::Sheet)),
    ("window", window::KEYS, |stage| Ok(Action::Window(Window::read(stage)?.into()))),
    ("bucket", &["field", "as", "tz", "by", "ranges", "width"], |stage| {
        Bucket::read(stage).map(Action::Bucket)
    }),
    ("timeBucket", &["field", "as", "tz", "interval", "offset"], |stage| {
        Bucket::read_time(stage).map(Action::Bucket)
    }),
    ("topPerGroup", &["n", "by", "partitionBy"], top_per_group),
    ("hop", &["field", "as", "interval", "every", "offset"], |stage| Hopping::read(stage).map(Action::Hop)),
    ("session", &["field", "as", "gap", "partitionBy"], |stage| Session::read(stage).map(Action::Session)),
    ("carry", &["partitionBy", "orderBy", "formulas"], |stage| Carry::read(stage).map(Action::Carry)),
    ("fill", &["field", "every", "partitionBy"], |stage| Fill::read(stage).map(Action::Fill)),
    ("pivot", &["keys", "field", "values", "agg"], pivot),
    ("unpivot", &["columns", "nameAs", "as"], |stage| Unpivot::read(stage).map(Action::Unpivot)),
];

pub(crate) fn stage_ops() -> impl Iterator<Item = &'static str> {
    OPS.into_iter().map(|(op, ..)| op)
}

pub(super) fn stage_keys() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    OPS.into_iter().map(|(op, keys, _)| (op, keys))
}

/// Reads a `pipe`. The keys of a `groupBy` move into its `aggregate`, and it stays to keep the numbering.
pub(super) fn read_pipe(node: &Node) -> Result<Vec<Stage>> {
    let mut stages = node.list(read_stage)?;
    for at in 0..stages.len() {
        let Action::GroupBy(grouped) = stages[at].action.clone() else { continue };
        let span = stages[at].span.clone();
        let refuse = |message| Err(Error::new(Code::InvalidParameter, message).at(&span));
        match stages.get_mut(at + 1).map(|next| &mut next.action) {
            Some(Action::Aggregate { keys, .. }) if keys.is_empty() => *keys = grouped,
            Some(Action::Aggregate { .. }) => {
                return refuse("give the keys to `groupBy` or to `aggregate`, not both");
            }
            _ => return refuse("`groupBy` must be followed by `aggregate`"),
        }
    }
    for stage in &stages {
        if let Action::Aggregate { keys, aggs, .. } = &stage.action {
            require_distinct(keys.iter().chain(aggs.iter().map(|agg| &agg.name)), "columns")?;
            if keys.is_empty() && aggs.is_empty() {
                return Err(
                    Error::new(Code::MissingKey, "`aggregate` needs `aggs` or `keys`").at(&stage.span)
                );
            }
        }
    }
    Ok(stages)
}

fn read_stage(node: &Node) -> Result<Stage> {
    let written = node.any_fields("a stage")?.required("op", Ok)?;
    let ops_by_name = OPS.map(|entry| (entry.0, entry));
    let (op, own_keys, read) = written.choice(Code::UnknownOp, "op", &ops_by_name)?;
    let what = format!("`{op}`");
    let keys = [&["op"], own_keys].concat();
    let action = read(&node.fields(&what, &keys)?)?;
    Ok(Stage { op, span: written.span.clone(), action })
}

fn input_of(stage: &Fields<'_>) -> Result<Relation> {
    stage.required("dataset", relation)
}

fn relation(node: &Node) -> Result<Relation> {
    if !node.is_map() {
        return Ok(Relation { from: node.text()?, stages: Vec::new() });
    }
    let inline = node.fields("an inline input", &["from", "pipe"])?;
    let from = inline.required("from", Node::text)?;
    Ok(Relation { from, stages: inline.optional("pipe", read_pipe)?.unwrap_or_default() })
}

fn project(stage: &Fields<'_>) -> Result<Action> {
    let selection = |node: &Node| {
        if !node.is_map() {
            return node.text().map(|name| (name.clone(), Input::Field(name)));
        }
        let fields = node.fields("a selected column", &["field", "expr", "as"])?;
        match input(&fields)?.ok_or_else(|| fields.refuse(Code::MissingKey, "needs `field` or `expr`"))? {
            Input::Field(field) => {
                let name = fields.optional("as", Node::text)?.unwrap_or(field.clone());
                Ok((name, Input::Field(field)))
            }
            expr => Ok((fields.required("as", Node::text)?, expr)),
        }
    };
    let select = stage.required("select", |select| select.some("column", selection))?;
    require_distinct(select.iter().map(|(name, _)| name), "columns")?;
    Ok(Action::Project(select))
}

fn key_names(keys: &Node) -> Result<Vec<Text>> {
    keys.list(|key| {
        if key.is_map() {
            let message = "`keys` takes names; to group by an expression, `compute` it first";
            return Err(Error::new(Code::InvalidParameter, message).at(&key.span));
        }
        key.text()
    })
}

fn rename(stage: &Fields<'_>) -> Result<Action> {
    let map = stage.required("map", Node::entries)?;
    let pairs = map.iter().map(|(old, new)| Ok((old.clone(), new.text()?))).collect::<Result<Vec<_>>>()?;
    require_distinct(pairs.iter().map(|(_, new)| new), "columns")?;
    Ok(Action::Rename(pairs))
}

fn compute(stage: &Fields<'_>) -> Result<Action> {
    Ok(Action::Compute { name: stage.required("as", Node::text)?, expr: stage.required("expr", Node::text)? })
}

fn top_per_group(stage: &Fields<'_>) -> Result<Action> {
    Ok(Action::TopPerGroup {
        count: stage.required("n", Node::count)?,
        order: stage.required("by", |by| by.some("sort key", sort_key))?,
        partition: stage.optional("partitionBy", Node::names)?.unwrap_or_default(),
    })
}

fn distinct(stage: &Fields<'_>) -> Result<Action> {
    let by = stage.optional("by", |by| by.some("column", Node::text))?;
    let is_given = |key| stage.written(key).is_some_and(|node| !node.is_null());
    if is_given("field") || is_given("within") {
        Repeats::read(stage, by).map(Action::DistinctWithin)
    } else {
        Ok(Action::Distinct(by))
    }
}

fn pivot(stage: &Fields<'_>) -> Result<Action> {
    let keys = stage.optional("keys", key_names)?.unwrap_or_default();
    Ok(Action::Aggregate { keys, aggs: pivoted(stage)?, max_groups: None })
}

fn flatten(stage: &Fields<'_>) -> Result<Action> {
    let field = stage.required("field", Node::text)?;
    let name = stage.optional("as", Node::text)?.unwrap_or(field.clone());
    let index = stage.optional("indexAs", Node::text)?;
    require_distinct([&name].into_iter().chain(&index), "columns")?;
    let preserve_empty = stage.optional("preserveEmpty", Node::flag)?.unwrap_or(false);
    Ok(Action::Flatten(Flatten { field, name, index, preserve_empty }))
}

fn assert(stage: &Fields<'_>) -> Result<Action> {
    let message = stage.optional("message", Node::maybe_empty_text)?;
    Ok(Action::Assert { condition: stage.required("expr", Condition::read)?, message })
}

fn aggregate(stage: &Fields<'_>) -> Result<Action> {
    let max_groups = if is_lazy(stage)? == Some(true) {
        Some(stage.optional("maxGroups", Node::count)?.unwrap_or(100_000))
    } else {
        stage.called("an `aggregate` without `regime: lazy`").forbid(["maxGroups"])?;
        None
    };
    let keys = stage.optional("keys", key_names)?.unwrap_or_default();
    Ok(Action::Aggregate { keys, aggs: aggs(stage)?, max_groups })
}
