datasets:
  # Goods that come in have a price. Those that go out have units below zero.
  moves:
    key: id
    columns: { id: int, day: date, item: text, units: int, price: decimal(2) }
    closed: true
  # One row, which holds the model's parameters.
  terms:
    columns: { daily_rate: decimal(4) }
    closed: true

views:
  # Each purchase moves the average cost, and each sale goes out at that cost.
  ledger:
    from: moves
    pipe:
      - op: carry
        partitionBy: item
        orderBy: [day, id]
        formulas:
          - { as: held, expr: "prev(held, 0) + units" }
          - as: cost
            expr: if(units > 0, round(divide(prev(held, 0) * prev(cost, 0) + units * price, held), 2), prev(cost))

  # What is held at the end of every day, whether or not anything moved, and what it costs to hold.
  balances:
    from: ledger
    pipe:
      - { op: topPerGroup, n: 1, partitionBy: [item, day], by: { field: id, dir: desc } }
      - { op: fill, field: day, every: 1d, partitionBy: item }
      - op: carry
        partitionBy: item
        orderBy: day
        formulas:
          - { as: stock, expr: "coalesce(held, prev(stock))" }
          - { as: value, expr: "coalesce(held * cost, prev(value))" }
      - op: sheet
        formulas:
          - { as: rate, reduce: max(daily_rate), from: terms }
          - { as: interest, expr: "round(value * rate, 2)" }
          - { as: all_items, reduce: sum(value), partitionBy: day }
      - { op: project, select: [item, day, stock, value, interest, all_items] }

  # A column for each item.
  by_day:
    from: balances
    pipe:
      - { op: pivot, keys: day, field: item, values: [rice, tea], agg: { fn: sum, field: stock } }
