//! Binds a `select`, and takes its clauses in the order in which they apply.

use sqlparser::ast::{self, GroupByExpr, SelectItem, SelectItemQualifiedWildcardKind};
use tallyflow_operators::expr::Expr;
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use super::level::{Item, Level, OrderKey};
use super::refusals::{count_of_columns, forbid, invalid, unsupported};
use super::scope::{Field, Rows, Scope, Table, meant_by};
use super::steps::whole_order;
use crate::data::{Code, Error, Name, Result};
use crate::front::syntax::{folded, place, table_name};
use crate::logical::{Cell, Holder, Op, Rel, TopK, total_order};

/// A query's `order by`, `offset` and `limit`.
pub(super) struct Ending<'t> {
    pub order: &'t [ast::OrderByExpr],
    pub skip: usize,
    pub limit: usize,
    pub keeps_ties: bool,
}

impl Ending<'_> {
    pub const NONE: Ending<'static> = Ending { order: &[], skip: 0, limit: usize::MAX, keeps_ties: false };

    fn takes_all(&self) -> bool {
        self.skip == 0 && self.limit == usize::MAX
    }
}

/// What a `select` gives of its rows or groups.
struct Output<'t> {
    items: Vec<Item<'t>>,
    order: Vec<OrderKey>,
    /// The inputs whose columns it takes with a `*`, if they may gain some.
    open: Vec<Name>,
}

impl<'t> Binder<'t> {
    pub fn select(&mut self, select: &'t ast::Select, ending: &Ending<'t>) -> Result<Rows> {
        let keys = require_known_clauses(select)
            .map_err(|error| error.at(&place(&self.sql.text, select.select_token.0.span)))?;
        let (mut rel, scope, mut order) = self.rows_where(&select.from, select.selection.as_ref())?;
        self.levels.push(Level { scope, named_windows: &select.named_window, ..Level::default() });
        self.start_clause("select");
        let mut open = Vec::new();
        let items = self.items(&select.projection, &mut open)?;
        let mut output = Output { order: self.order_of(ending.order, &items)?, items, open };
        let mut distinct_on = Vec::new();
        if let Some(ast::Distinct::On(trees)) = &select.distinct {
            for tree in trees {
                distinct_on.push(self.item_or_expr(tree, &output.items)?);
            }
        }
        self.level().bars_windows = Some("`having`");
        let mut having = self.tests(select.having.as_ref())?;
        (self.level().bars_windows, self.level().bars_aggregates) = (Some("`group by`"), Some("`group by`"));
        let grouping = self.grouping(keys, &output.items)?;

        let has_aggregates = !self.level().aggregates.is_empty() || !self.level().groupings.is_empty();
        if has_aggregates || !keys.is_empty() || select.having.is_some() {
            let items = output.items.iter_mut().map(|item| &mut item.value);
            let later = items
                .chain(output.order.iter_mut().map(|key| &mut key.value))
                .chain(&mut distinct_on)
                .chain(&mut having);
            self.group(&mut rel, &std::mem::take(&mut order), &grouping, later.collect())?;
            self.start_clause("having");
            self.filter(&mut rel, having);
        }
        let windows = std::mem::take(&mut self.level().windows);
        self.compute_windows(&mut rel, windows, &order);
        if let Some(expansion) = self.level().expansion.take() {
            self.start_clause("select");
            self.expand(&mut rel, expansion);
        }
        match &select.distinct {
            Some(ast::Distinct::Distinct) => {
                self.distinct(&mut rel, &mut output, ending)?;
                order.clear();
            }
            Some(ast::Distinct::On(_)) => self.distinct_on(&mut rel, distinct_on, &output.order, &order)?,
            Some(ast::Distinct::All) | None => {}
        }
        let rows = self.end(rel, &order, output, ending);
        self.levels.pop();
        rows
    }

    /// Orders and limits the rows of a query that is no plain `select`.
    pub fn end_rows(&mut self, rows: Rows, ending: &Ending<'t>) -> Result<Rows> {
        if ending.order.is_empty() && ending.takes_all() {
            return Ok(rows);
        }
        let Rows { rel, fields, order, open } = rows;
        let items = items_of(&fields);
        let mut scope = Scope::of(Table { fields, open: open.clone(), ..Table::default() });
        self.within(&mut scope, "this `order by`", |binder| {
            let output = Output { order: binder.order_of(ending.order, &items)?, items, open };
            binder.end(rel, &order, output, ending)
        })
    }

    /// Binds a list of items, and notes the `open` inputs of which it takes all the columns.
    pub fn items(&mut self, written: &'t [SelectItem], open: &mut Vec<Name>) -> Result<Vec<Item<'t>>> {
        let mut items = Vec::new();
        for item in written {
            match item {
                SelectItem::UnnamedExpr(tree) => {
                    let value = self.expr(tree)?;
                    let name = self.name_for(tree, &value).unwrap_or_else(|| "?column?".into());
                    items.push(Item { name, value, tree: Some(tree) });
                }
                SelectItem::ExprWithAlias { expr: tree, alias } => {
                    items.push(Item { name: folded(alias), value: self.expr(tree)?, tree: Some(tree) });
                }
                _ => {
                    let (fields, inputs) = self.starred(item).map_err(|error| self.locate(error, item))?;
                    self.counts_on_open_columns |= !inputs.is_empty();
                    open.extend(inputs);
                    items.extend(items_of(&fields));
                }
            }
            self.require_few_columns(items.len())?;
        }
        Ok(items)
    }

    /// The fields of `*` or `t.*`, and the inputs that may add to them.
    fn starred(&mut self, item: &SelectItem) -> Result<(Vec<Field>, Vec<Name>)> {
        let written = item.to_string();
        match item {
            SelectItem::Wildcard(_) if written == "*" => {
                let scope = &self.level().scope;
                if scope.tables.is_empty() {
                    return Err(invalid("`*` needs a `from`"));
                }
                Ok((scope.fields.clone(), scope.open()))
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _)
                if written.ends_with(".*")
                    && let Some(name) = table_name(name) =>
            {
                self.table_named(name).map(|table| (table.fields.clone(), table.open.clone()))
            }
            _ => Err(unsupported(format_args!("`{written:.60}`"))),
        }
    }

    /// The item that a key is, if it is just the position or the name of one.
    pub fn item_meant<'i>(&self, tree: &ast::Expr, items: &'i [Item<'t>]) -> Result<Option<&'i Item<'t>>> {
        match tree {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                let item =
                    digits.parse::<usize>().ok().and_then(|position| items.get(position.checked_sub(1)?));
                let message = || {
                    format!("there is no column {digits:.60} in a list of {}", count_of_columns(items.len()))
                };
                item.map(Some).ok_or_else(|| self.locate(invalid(message()), tree))
            }
            ast::Expr::Identifier(word) => {
                let found = meant_by(word, items.iter().map(|item| &*item.name));
                if found.iter().any(|at| items[*at].value != items[found[0]].value) {
                    let message = format!(
                        "`{}` is ambiguous, since two columns of the result have that name",
                        word.value
                    );
                    return Err(Error::new(Code::NameClash, message).at(&self.place(word)));
                }
                Ok(found.first().map(|at| &items[*at]))
            }
            _ => Ok(None),
        }
    }

    fn item_or_expr(&mut self, tree: &'t ast::Expr, items: &[Item<'t>]) -> Result<Expr> {
        if let Some(item) = self.item_meant(tree, items)? {
            return Ok(item.value.clone());
        }
        // A window function or a subquery that is written again is still the same one.
        let written = tree.to_string();
        match items.iter().find(|item| item.tree.is_some_and(|own| own.to_string() == written)) {
            Some(item) => Ok(item.value.clone()),
            None => self.expr(tree),
        }
    }

    fn order_of(&mut self, written: &'t [ast::OrderByExpr], items: &[Item<'t>]) -> Result<Vec<OrderKey>> {
        self.require_few_columns(written.len())?;
        let mut keys = Vec::new();
        for key in written {
            let value = self.item_or_expr(&key.expr, items)?;
            keys.push(self.order_key(key, value)?);
        }
        Ok(keys)
    }

    fn distinct(&mut self, rel: &mut Rel, output: &mut Output<'t>, ending: &Ending<'t>) -> Result<()> {
        self.start_clause("distinct");
        let columns =
            output.items.iter().map(|item| self.column_for(rel, item.value.clone(), Some(&item.name)));
        let columns = Vec::from_iter(columns);
        let columns = self.distinct_rows(rel, &columns);
        for (key, written) in output.order.iter_mut().zip(ending.order) {
            let at = output.items.iter().position(|item| item.value == key.value);
            let refuse = || {
                self.locate(
                    invalid("with `distinct`, rows can be ordered only by what is selected"),
                    &written.expr,
                )
            };
            key.value = Expr::Column(columns[at.ok_or_else(refuse)?]);
        }
        for (item, column) in output.items.iter_mut().zip(columns) {
            item.value = Expr::Column(column);
        }
        Ok(())
    }

    /// Keeps the first row with each value of some keys, in the order that is `asked` for and then in that `so_far`.
    fn distinct_on(
        &mut self,
        rel: &mut Rel,
        keys: Vec<Expr>,
        asked: &[OrderKey],
        so_far: &[SortKey],
    ) -> Result<()> {
        let leading =
            Vec::from_iter(asked.iter().map(|key| &key.value).take_while(|value| keys.contains(value)));
        if leading.len() < asked.len() && !keys.iter().all(|key| leading.contains(&key)) {
            return Err(invalid("`order by` must start with the keys of `distinct on`"));
        }
        self.start_clause("distinct");
        let partition = self.columns_for(rel, keys);
        let order = total_order(&self.sort_keys(rel, asked), so_far);
        let order = whole_order(rel, &order);
        self.push(rel, Op::TopK(TopK { partition, order, ties: None, skip: 0, limit: 1 }));
        Ok(())
    }

    /// The limit comes before the items, so that those are evaluated only in the rows that it keeps.
    fn end(
        &mut self,
        mut rel: Rel,
        so_far: &[SortKey],
        output: Output<'t>,
        ending: &Ending<'t>,
    ) -> Result<Rows> {
        self.start_clause("order by");
        let asked = self.sort_keys(&mut rel, &output.order);
        let order = total_order(&rel.without_ranks(&asked), so_far);
        if !ending.takes_all() {
            self.start_clause("limit");
            let top = TopK {
                partition: Vec::new(),
                order: whole_order(&rel, &order),
                ties: None,
                skip: 0,
                limit: usize::MAX,
            };
            if ending.keeps_ties {
                let order = whole_order(&rel, &total_order(&asked, &order));
                let limit = ending.limit.saturating_add(ending.skip);
                self.push(&mut rel, Op::TopK(TopK { order, ties: Some(asked.len()), limit, ..top.clone() }));
            }
            if !ending.keeps_ties || ending.skip > 0 {
                let limit = if ending.keeps_ties && ending.limit > 0 { usize::MAX } else { ending.limit };
                self.push(&mut rel, Op::TopK(TopK { skip: ending.skip, limit, ..top }));
            }
        }
        self.start_clause("select");
        let fields = self.compute_items(&mut rel, output.items);
        Ok(Rows { rel, fields, order, open: output.open })
    }

    /// An item that reads a total is a cell of a sheet, so that it need be evaluated only where it is seen.
    pub fn compute_items(&mut self, rel: &mut Rel, items: Vec<Item<'t>>) -> Vec<Field> {
        let can_have_cells = self.can_have_sheets() && rel.get.shape.holder != Holder::LastRound;
        let mut fields = Vec::new();
        let mut cells = Vec::new();
        for Item { name, value, .. } in items {
            let value = self.join_subqueries(rel, &value);
            let is_total = |column: usize| self.columns.traits[column].is_scalar;
            let column = if can_have_cells && matches!(value, Expr::Call(..)) && value.columns().any(is_total)
            {
                let is_scalar = value.columns().all(is_total);
                let column = self.columns.add_for(&name, &value);
                self.columns.traits[column].is_scalar = is_scalar;
                cells.push(Cell { column, expr: value, site: self.site(Some(&name)) });
                column
            } else {
                self.column_for(rel, value, Some(&name))
            };
            fields.push(Field { name, column });
        }
        if !cells.is_empty() {
            self.add_sheet(rel, cells, None);
        }
        fields
    }
}

fn items_of<'t>(fields: &[Field]) -> Vec<Item<'t>> {
    fields
        .iter()
        .map(|field| Item { name: field.name.clone(), value: Expr::Column(field.column), tree: None })
        .collect()
}

/// Refuses the clauses of other dialects, and returns the keys of the `group by`.
fn require_known_clauses(select: &ast::Select) -> Result<&[ast::Expr]> {
    forbid([
        ("select into", select.into.is_some()),
        ("top", select.top.is_some()),
        ("exclude", select.exclude.is_some()),
        ("lateral view", !select.lateral_views.is_empty()),
        ("prewhere", select.prewhere.is_some()),
        ("connect by", !select.connect_by.is_empty()),
        ("cluster by", !select.cluster_by.is_empty()),
        ("distribute by", !select.distribute_by.is_empty()),
        ("sort by", !select.sort_by.is_empty()),
        ("qualify", select.qualify.is_some()),
        ("select as", select.value_table_mode.is_some()),
    ])?;
    match &select.group_by {
        GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => Ok(keys),
        other => Err(unsupported(format_args!("`{:.60}`", other.to_string().to_lowercase()))),
    }
}
