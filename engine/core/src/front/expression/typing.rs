//! Chooses the operations whose meaning follows from the types of their operands: those on times and intervals.

use tallyflow_operators::expr::{Arithmetic, Expr, Function, Kind, Op, TimeOp};
use tallyflow_operators::value::Datum;

use crate::logical::{Columns, SqlType};

/// Does so throughout an expression whose names have been resolved.
pub(in crate::front) fn type_operations(expr: &mut Expr, columns: &Columns) {
    let Expr::Call(op, operands) = expr else { return };
    for operand in operands.iter_mut() {
        type_operations(operand, columns);
    }
    type_operation(op, operands, columns);
}

/// Does so for one operation, whose operands have been typed.
pub(in crate::front) fn type_operation(op: &mut Op, operands: &mut Vec<Expr>, columns: &Columns) {
    let kind = |operand: &Expr| operand.kind(columns.apparently());
    match op {
        Op::Arithmetic(operators) => {
            let mut left = kind(&operands[0]);
            for (operator, right) in operators.iter_mut().zip(operands[1..].iter().map(kind)) {
                if let Some(on_times) = time_op(*operator, [left, right]) {
                    *operator = Arithmetic::Time(on_times);
                }
                left = left.combine(*operator, right);
            }
        }
        Op::Apply(Function::Negate) if kind(&operands[0]) == Kind::INTERVAL => {
            *op = Op::Arithmetic(vec![Arithmetic::Time(TimeOp::Multiply)]);
            operands.push(Expr::literal(Datum::Int(-1)));
        }
        // What a clock shows goes back to being an instant.
        Op::Apply(Function::Native(function))
            if function.name() == "timezone"
                && columns.sql_type(&operands[1]) == Some(SqlType::WallClock) =>
        {
            *op = Op::built_in("at time zone");
        }
        _ => {}
    }
}

fn time_op(operator: Arithmetic, kinds: [Kind; 2]) -> Option<TimeOp> {
    let intervals = kinds.iter().filter(|kind| **kind == Kind::INTERVAL).count();
    if intervals == 0 && !kinds.contains(&Kind::DATE) && !kinds.contains(&Kind::TIMESTAMP) {
        return None;
    }
    Some(match operator {
        Arithmetic::Add if intervals == 1 => TimeOp::Later,
        Arithmetic::Add => TimeOp::Add,
        Arithmetic::Subtract if intervals == 1 && kinds[1] == Kind::INTERVAL => TimeOp::Earlier,
        Arithmetic::Subtract => TimeOp::Subtract,
        Arithmetic::Multiply => TimeOp::Multiply,
        Arithmetic::Divide => TimeOp::Divide,
        _ => return None,
    })
}
