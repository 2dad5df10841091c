datasets:
  payments:
    columns: { ts: timestamp, card: int, currency: text, amount: decimal(2) }
    closed: true
    keepRows: false
    time: { field: ts, lateness: 5s, maxAhead: 1d }
  rates:
    columns: { ts: timestamp, currency: text, rate: decimal(4) }
    closed: true
    keepRows: false
    time: { field: ts, lateness: 5s, maxAhead: 1d }

views:
  # Each minute's takings, once that minute has closed.
  totals:
    from: payments
    emit: final
    onError: skip
    pipe:
      - { op: timeBucket, field: ts, interval: 1m, as: minute }
      - { op: aggregate, keys: [minute, currency], aggs: [{ fn: count }, { fn: sum, field: amount, as: total }] }

  # A card that pays five times in ten minutes.
  alerts:
    from: payments
    emit: final
    onError: skip
    pipe:
      - { op: window, fn: count, as: recent, partitionBy: card, orderBy: ts, frame: { mode: range, preceding: 10m } }
      - { op: filter, where: recent >= 5 }
      - { op: project, select: [ts, card, recent] }

  # Each payment in dollars, at the rate of its moment.
  priced:
    from: payments
    emit: final
    onError: skip
    pipe:
      - { op: lookup, dataset: rates, on: { left: currency, right: currency }, select: rate, asOf: { left: ts, right: ts } }
      - { op: project, select: [ts, card, { expr: "round(amount * rate, 2)", as: dollars }] }
