//! Finds the tables that a statement reads, which must be known before it can be bound.
//!
//! It passes over whatever the binder refuses.

use indexmap::IndexSet;
use sqlparser::ast::{
    AccessExpr, Assignment, Distinct, Expr, FromTable, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, GroupByExpr, Ident, InTarget, JoinConstraint, JoinOperator,
    NamedWindowExpr, ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, Statement, Subscript,
    TableFactor, TableObject, TableWithJoins, UpdateTableFromKind, WindowSpec, WindowType,
};

use super::rewording::FUNCTIONS_OF_TABLES;

/// A name as SQL means it: in lower case, unless it is in quotes.
pub(in crate::front) fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

/// A table's own name, unless it is said to be in another schema than the only one.
pub(in crate::front) fn table_name(name: &ObjectName) -> Option<&Ident> {
    match &name.0[..] {
        [table] => table.as_ident(),
        [schema, table] if folded(schema.as_ident()?) == "public" => table.as_ident(),
        _ => None,
    }
}

/// The function with this name, if its first argument is a table.
pub(in crate::front) fn function_of_table(name: &ObjectName) -> Option<&'static str> {
    let name = folded(table_name(name)?);
    FUNCTIONS_OF_TABLES.into_iter().find(|function| *function == name)
}

/// The table that such a function names, unless it has a subquery in its place.
pub(in crate::front) fn table_argument(arguments: &[FunctionArg]) -> Option<&Ident> {
    match arguments.first()? {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(table))) => Some(table),
        _ => None,
    }
}

/// The parser takes `with … insert` for a query. This gives that, and the write within it.
pub(in crate::front) fn write_after_with(statement: &Statement) -> Option<(&Query, &Statement)> {
    let Statement::Query(query) = statement else { return None };
    match &*query.body {
        SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => Some((query, write)),
        _ => None,
    }
}

/// Each mention of a table, in order.
pub(super) fn tables_of(statement: &Statement) -> Vec<&Ident> {
    let mut search = Search::default();
    search.statement(statement);
    search.found
}

pub(in crate::front) fn tables_of_body(body: &SetExpr) -> Vec<&Ident> {
    let mut search = Search::default();
    search.body(body);
    search.found
}

#[derive(Default)]
struct Search<'t> {
    found: Vec<&'t Ident>,
    /// The names that `with` has given, which hide tables.
    hidden: IndexSet<String>,
}

impl<'t> Search<'t> {
    fn statement(&mut self, statement: &'t Statement) {
        match statement {
            Statement::Query(query) => self.query(query),
            Statement::Explain { statement, .. } => self.statement(statement),
            Statement::CreateView(create) => self.query(&create.query),
            Statement::Insert(insert) => {
                if let TableObject::TableName(name) = &insert.table {
                    self.found.extend(table_name(name));
                }
                if let Some(source) = &insert.source {
                    self.query(source);
                }
            }
            Statement::Update(update) => {
                self.from([&update.table]);
                if let Some(UpdateTableFromKind::AfterSet(others)) = &update.from {
                    self.from(others);
                }
                self.all(
                    update.assignments.iter().map(|Assignment { value, .. }| value).chain(&update.selection),
                );
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = &delete.from;
                self.from(tables.iter().chain(delete.using.iter().flatten()));
                self.all(&delete.selection);
            }
            _ => {}
        }
    }

    fn query(&mut self, query: &'t Query) {
        let outer = self.hidden.len();
        if let Some(with) = &query.with {
            for table in &with.cte_tables {
                let name = folded(&table.alias.name);
                self.hidden.extend(with.recursive.then(|| name.clone()));
                self.query(&table.query);
                self.hidden.insert(name);
            }
        }
        self.body(&query.body);
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) {
            self.all(keys.iter().map(|key| &key.expr));
        }
        self.hidden.truncate(outer);
    }

    fn body(&mut self, body: &'t SetExpr) {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, .. } => {
                self.body(left);
                self.body(right);
            }
            SetExpr::Values(values) => self.all(values.rows.iter().flat_map(|row| &row.content)),
            SetExpr::Table(table) => self.table(table.table_name.as_ref()),
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => self.statement(write),
            _ => {}
        }
    }

    fn table(&mut self, name: Option<&'t Ident>) {
        self.found.extend(name.filter(|name| !self.hidden.contains(&folded(name))));
    }

    fn select(&mut self, select: &'t Select) {
        self.from(&select.from);
        for item in &select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                self.expr(expr);
            }
        }
        self.all(select.selection.iter().chain(&select.having));
        if let Some(Distinct::On(keys)) = &select.distinct {
            self.all(keys);
        }
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            self.all(keys);
        }
        for definition in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
                self.window(window);
            }
        }
    }

    fn from(&mut self, items: impl IntoIterator<Item = &'t TableWithJoins>) {
        use JoinOperator::*;
        for item in items {
            self.factor(&item.relation);
            for join in &item.joins {
                self.factor(&join.relation);
                if let Join(how) | Inner(how) | Left(how) | LeftOuter(how) | Right(how) | RightOuter(how)
                | FullOuter(how) = &join.join_operator
                    && let JoinConstraint::On(condition) = how
                {
                    self.expr(condition);
                }
            }
        }
    }

    fn factor(&mut self, factor: &'t TableFactor) {
        match factor {
            TableFactor::Table { name, args: Some(call), .. } => {
                self.table(function_of_table(name).and(table_argument(&call.args)));
                self.arguments(&call.args);
            }
            TableFactor::Table { name, .. } if name.0.len() > 1 => self.found.extend(table_name(name)),
            TableFactor::Table { name, .. } => self.table(table_name(name)),
            TableFactor::Derived { subquery, .. } => self.query(subquery),
            TableFactor::Function { args, .. } => self.arguments(args),
            TableFactor::UNNEST { array_exprs, .. } => self.all(array_exprs),
            TableFactor::NestedJoin { table_with_joins, .. } => self.from([&**table_with_joins]),
            _ => {}
        }
    }

    fn window(&mut self, window: &'t WindowSpec) {
        self.all(window.partition_by.iter().chain(window.order_by.iter().map(|key| &key.expr)));
    }

    fn arguments(&mut self, arguments: &'t [FunctionArg]) {
        for argument in arguments {
            let (FunctionArg::Unnamed(arg)
            | FunctionArg::Named { arg, .. }
            | FunctionArg::ExprNamed { arg, .. }) = argument;
            if let FunctionArgExpr::Expr(expr) = arg {
                self.expr(expr);
            }
        }
    }

    fn call(&mut self, call: &'t Function) {
        match &call.args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => self.query(query),
            FunctionArguments::List(list) => {
                self.arguments(&list.args);
                for clause in &list.clauses {
                    if let FunctionArgumentClause::OrderBy(keys) = clause {
                        self.all(keys.iter().map(|key| &key.expr));
                    }
                }
            }
        }
        self.all(call.within_group.iter().map(|key| &key.expr).chain(call.filter.as_deref()));
        if let Some(WindowType::WindowSpec(window)) = &call.over {
            self.window(window);
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'t Expr>) {
        for expr in exprs {
            self.expr(expr);
        }
    }

    fn boxed(&mut self, exprs: impl IntoIterator<Item = &'t Box<Expr>>) {
        self.all(exprs.into_iter().map(|expr| &**expr));
    }

    fn expr(&mut self, tree: &'t Expr) {
        use Expr::*;
        match tree {
            Exists { subquery, .. } | Subquery(subquery) => self.query(subquery),
            Function(call) => self.call(call),
            In { expr, target, .. } => {
                self.expr(expr);
                match target {
                    InTarget::List(items) => self.all(items),
                    InTarget::Subquery(query) => self.query(query),
                    _ => {}
                }
            }
            IsFalse(expr) | IsNotFalse(expr) | IsTrue(expr) | IsNotTrue(expr) | IsNull(expr)
            | IsNotNull(expr) | IsUnknown(expr) | IsNotUnknown(expr) | Nested(expr) => self.expr(expr),
            UnaryOp { expr, .. }
            | Cast { expr, .. }
            | Extract { expr, .. }
            | Ceil { expr, .. }
            | Floor { expr, .. }
            | Collate { expr, .. } => self.expr(expr),
            IsDistinctFrom(left, right)
            | IsNotDistinctFrom(left, right)
            | BinaryOp { left, right, .. }
            | AnyOp { left, right, .. }
            | AllOp { left, right, .. }
            | AtTimeZone { timestamp: left, time_zone: right }
            | Position { expr: left, r#in: right }
            | Like { expr: left, pattern: right, .. }
            | ILike { expr: left, pattern: right, .. }
            | SimilarTo { expr: left, pattern: right, .. } => self.boxed([left, right]),
            Between { expr, low, high, .. } => self.boxed([expr, low, high]),
            Substring { expr, substring_from, substring_for, .. } => {
                self.boxed([expr].into_iter().chain(substring_from).chain(substring_for));
            }
            Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                self.boxed([expr, overlay_what, overlay_from].into_iter().chain(overlay_for));
            }
            Trim { expr, trim_what, trim_characters, .. } => {
                self.boxed([expr].into_iter().chain(trim_what));
                self.all(trim_characters.iter().flatten());
            }
            Case { operand, conditions, else_result, .. } => {
                self.boxed(operand.iter().chain(else_result));
                self.all(conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]));
            }
            CompoundFieldAccess { root, access_chain } => {
                self.expr(root);
                for step in access_chain {
                    match step {
                        AccessExpr::Subscript(Subscript::Index { index }) => self.expr(index),
                        AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, .. }) => {
                            self.all(lower_bound.iter().chain(upper_bound));
                        }
                        AccessExpr::Dot(_) => {}
                    }
                }
            }
            GroupingSets(sets) | Cube(sets) | Rollup(sets) => self.all(sets.iter().flatten()),
            Tuple(items) => self.all(items),
            Array(array) => self.all(&array.elem),
            _ => {}
        }
    }
}
