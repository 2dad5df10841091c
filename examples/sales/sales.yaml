# Each region's share of the profit.
datasets:
  sales:
    key: [id]
    columns: { id: int, region: text, revenue: decimal(2), cost: decimal(2) }
    source: { file: sales.csv }

from: sales
pipe:
  - op: aggregate
    keys: [region]
    aggs:
      - { fn: sum, field: revenue, as: revenue }
      - { fn: sum, field: cost, as: cost }
  - op: sheet
    formulas:
      - { as: profit, expr: revenue - cost }
      - { as: total_profit, reduce: sum(profit) }
      - { as: share, expr: "round(profit / total_profit, 3)" }
  - op: project
    select: [region, profit, total_profit, share]
