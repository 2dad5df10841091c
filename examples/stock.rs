//! The stock model of `stock.yaml`: a moving average cost, and balances for each day, which follow a late correction.

use tallyflow::{Engine, Pipeline, Result};

fn print(engine: &Engine, view: &str) -> Result<()> {
    println!("{view}");
    for row in engine.view(view)?.snapshot()?.rows {
        println!("  {row}");
    }
    Ok(())
}

/// The value of the tea on each day.
fn tea_values(engine: &Engine) -> Result<Vec<String>> {
    let answer = engine.sql("select value from balances where item = 'tea' order by day", &[])?;
    Ok(answer.rows.iter().flat_map(|row| row.values()).map(|value| value.to_string()).collect())
}

fn main() -> Result<()> {
    let engine = Engine::builder().build()?;
    engine.install(&Pipeline::from_yaml(include_str!("stock.yaml"))?)?;
    engine.sql("insert into terms values (0.001)", &[])?;
    engine.sql(
        "insert into moves values
           (1, '2026-03-02', 'tea', 100, 2.00), (2, '2026-03-02', 'rice', 40, 1.50), (3, '2026-03-03', 'tea', -60, null),
           (4, '2026-03-05', 'tea', 60, 3.00), (5, '2026-03-06', 'tea', -50, null), (6, '2026-03-06', 'rice', -10, null)",
        &[],
    )?;
    for view in ["ledger", "balances", "by_day"] {
        print(&engine, view)?;
    }
    assert_eq!(tea_values(&engine)?, ["200.00", "80.00", "80.00", "260.00", "130.00"]);

    // The first invoice was wrong. Every later cost and balance of the tea follows, and those of the rice are not touched.
    engine.sql("update moves set price = 2.50 where id = 1", &[])?;
    print(&engine, "balances")?;
    assert_eq!(tea_values(&engine)?, ["250.00", "100.00", "100.00", "280.00", "140.00"]);
    Ok(())
}
