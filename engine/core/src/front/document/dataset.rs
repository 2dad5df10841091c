//! A dataset's declaration.

use super::fields::require_distinct;
use super::tree::{Content, Node};
use super::{Clock, Timing};
use crate::data::{Code, Error, Limits, Result, Type};
use crate::front::text::Text;
use tallyflow_operators::expr::Kind;

/// What a pipeline declares about a dataset.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub(crate) name: Text,
    pub(crate) schema: Schema,
    /// The keys that the engine goes by and their values, as one line.
    pub(crate) text: String,
    /// The keys of its `source`, which only a registered source can make sense of.
    pub(crate) source: Vec<(Text, Text)>,
}

/// The part of a declaration that the engine goes by.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schema {
    /// Empty for a bag.
    pub key: Vec<String>,
    pub columns: Vec<(String, ColumnType)>,
    /// The columns that have an intrinsic order.
    pub orders: Vec<(String, Order)>,
    pub closed: bool,
    /// Whether it has `keepRows: false`, so that rows only pass through it.
    pub passes_rows: bool,
    pub clock: Option<Clock>,
}

pub(super) const SCHEMA_KEYS: &[&str] = &["key", "columns", "closed", "expire", "time", "keepRows"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Order {
    Labels(Vec<Text>),
    /// One that the host has registered.
    Named(Text),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ColumnType {
    pub ty: Type,
    /// If a timestamp may be given as a count since 1970, its unit is `10^-places` seconds.
    pub epoch_places: Option<u8>,
    /// Whether it is declared `numeric`, and so has decimals with whatever places they come with.
    pub is_numeric: bool,
    /// If it is declared a list, the type of its elements.
    pub elements: Option<Type>,
    /// Whether its timestamps are what some clock shows, and no instants.
    pub is_wall_clock: bool,
    /// Whether it takes no null.
    pub is_required: bool,
}

impl Schema {
    /// The first key in which another differs in a way that no rows could follow, if there is any.
    pub fn fixed_difference(&self, other: &Schema) -> Option<&'static str> {
        let time = |schema: &Schema| schema.lateness().and(schema.clock.clone()).map(|clock| clock.field);
        let keys = [
            ("`key`", self.key != other.key),
            ("`keepRows`", self.passes_rows != other.passes_rows),
            ("`time.field`", time(self) != time(other)),
        ];
        keys.into_iter().find(|(_, differs)| *differs).map(|(key, _)| key)
    }

    /// Whether another differs at most in how it judges times.
    pub fn has_columns_of(&self, other: &Schema) -> bool {
        let field = |schema: &Schema| schema.clock.clone().map(|clock| clock.field);
        Schema { clock: None, ..self.clone() } == Schema { clock: None, ..other.clone() }
            && field(self) == field(other)
    }
}

impl ColumnType {
    pub const ANY: ColumnType = ColumnType {
        ty: Type::Any,
        epoch_places: None,
        is_numeric: false,
        elements: None,
        is_wall_clock: false,
        is_required: false,
    };

    /// The kind of all its values.
    pub fn kind(self) -> Kind {
        if self.is_numeric { Kind::Number } else { Kind::Of(self.ty) }
    }

    pub fn has_type(self) -> bool {
        self.kind() != Kind::ANY
    }
}

impl Declaration {
    /// The dataset's name.
    pub fn name(&self) -> &str {
        &self.name.value
    }

    /// The type that a column is declared with, or [`Type::Any`].
    pub fn column_type(&self, column: &str) -> Type {
        let found = self.schema.columns.iter().find(|(name, _)| name == column);
        found.map_or(Type::Any, |(_, declared)| declared.ty)
    }

    /// The columns of its key: none, if it is a bag.
    pub fn key(&self) -> &[String] {
        &self.schema.key
    }

    /// Whether it has a `source`.
    pub fn has_source(&self) -> bool {
        !self.source.is_empty()
    }

    /// Whether it takes only inserts, as it does with `time` or `keepRows: false`.
    pub fn takes_inserts_only(&self) -> bool {
        self.schema.only_grows()
    }

    /// Whether its `time` has `by`, `producers` or `advanceAfter`, so that its watermark may move when a producer falls silent.
    pub fn has_producers(&self) -> bool {
        let timing = self.schema.clock.as_ref().map(|clock| &clock.timing);
        matches!(timing, Some(Timing::Watermark { by, producers, .. }) if by.is_some() || !producers.is_empty())
            || self.schema.advance_after().is_some()
    }

    pub(super) fn read(name: &Text, node: &Node, limits: &Limits) -> Result<Declaration> {
        let mut declaration = Declaration {
            name: name.clone(),
            schema: Schema::default(),
            text: "{}".into(),
            source: Vec::new(),
        };
        if node.is_null() {
            return Ok(declaration);
        }
        let fields = node.fields("a dataset", &[SCHEMA_KEYS, &["source"]].concat())?;
        declaration.text = fields.canonical(SCHEMA_KEYS);
        let schema = &mut declaration.schema;
        schema.closed = fields.optional("closed", Node::flag)?.unwrap_or(false);
        for (column, ty) in fields.optional("columns", Node::entries)?.unwrap_or_default() {
            if schema.columns.len() == limits.columns {
                return Err(Error::limit("the number of columns", "columns", limits.columns).at(&column.span));
            }
            let (ty, order) = column_type(ty)?;
            schema.columns.push((column.value.clone(), ty));
            if let Some(order) = order {
                schema.orders.push((column.value.clone(), order));
            }
        }

        let key = fields.optional("key", |key| key.some("key column", Node::text))?.unwrap_or_default();
        require_distinct(&key, "key columns")?;
        if schema.closed {
            for column in &key {
                schema.require_declared(column)?;
            }
        }
        schema.key = key.into_iter().map(|column| column.value).collect();
        schema.read_stream(&fields)?;

        // What stands in place of the map may be a URL with a password, so it is not repeated.
        let not_a_map = || Error::new(Code::InvalidParameter, "expected a map, such as `{file: sales.csv}`");
        let source =
            fields.optional("source", |source| source.entries().map_err(|_| not_a_map().at(&source.span)))?;
        for (key, value) in source.unwrap_or_default() {
            if !value.is_null() {
                let text = value.text().map_err(|_| value.expected("text or a number").under(&key.value))?;
                declaration.source.push((key.clone(), text));
            }
        }
        Ok(declaration)
    }
}

fn column_type(node: &Node) -> Result<(ColumnType, Option<Order>)> {
    if !node.is_map() {
        return Ok((type_name(node)?, None));
    }
    let fields = node.fields("a column", &["type", "unit", "order", "required", "wallClock"])?;
    let units = [("s", 0), ("ms", 3), ("us", 6), ("ns", 9)];
    let epoch_places = fields.optional("unit", |unit| unit.choice(Code::InvalidParameter, "unit", &units))?;
    let is_required = fields.optional("required", Node::flag)?.unwrap_or(false);
    let is_wall_clock = fields.optional("wallClock", Node::flag)?.unwrap_or(false);
    let column =
        ColumnType { epoch_places, is_required, is_wall_clock, ..fields.required("type", type_name)? };
    match (column.ty, fields.optional("order", order)?) {
        (ty, _) if ty != Type::Timestamp && epoch_places.is_some() => {
            Err(fields.refuse(Code::InvalidParameter, "has a `unit` only if it is a timestamp"))
        }
        (ty, _) if ty != Type::Timestamp && is_wall_clock => {
            Err(fields.refuse(Code::InvalidParameter, "has `wallClock` only if it is a timestamp"))
        }
        (ty, Some(Order::Labels(_))) if ty != Type::Text => {
            Err(fields.refuse(Code::InvalidParameter, "has labels for its `order` only if it is text"))
        }
        (_, order) => Ok((column, order)),
    }
}

fn order(node: &Node) -> Result<Order> {
    if !matches!(node.content, Content::List(_)) {
        return node.text().map(Order::Named).map_err(|_| node.expected("a list of labels"));
    }
    let labels = node.some("label", Node::text)?;
    require_distinct(&labels, "labels")?;
    Ok(Order::Labels(labels))
}

fn type_name(node: &Node) -> Result<ColumnType> {
    let name = node.text().map_err(|_| node.expected("a type"))?.value;
    if name == "numeric" {
        return Ok(ColumnType { is_numeric: true, ..ColumnType::ANY });
    }
    let parse = |name| Type::parse(name).ok_or_else(|| unknown_type(name).at(&node.span));
    Ok(match name.strip_prefix("list(").and_then(|rest| rest.strip_suffix(')')) {
        Some(elements) => ColumnType { ty: Type::Json, elements: Some(parse(elements)?), ..ColumnType::ANY },
        None => ColumnType { ty: parse(&name)?, ..ColumnType::ANY },
    })
}

pub(crate) fn unknown_type(name: &str) -> Error {
    if name.starts_with("decimal") {
        let message = "write `decimal(2)`, with the number of digits after the point, from 0 to 38";
        return Error::new(Code::InvalidParameter, message);
    }
    let known = ["bool", "int", "float", "decimal(2)", "text", "date", "timestamp", "interval", "json"];
    Error::unknown(Code::InvalidParameter, "type", name, known)
}
