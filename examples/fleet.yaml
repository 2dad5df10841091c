datasets:
  readings:
    columns: { ts: timestamp, device: int, celsius: int }
    closed: true
    keepRows: false
    # If the whole fleet falls silent, its time goes on with the machine's clock.
    time: { field: ts, lateness: 10s, advanceAfter: 5m }
  devices:
    key: id
    columns: { id: int, site: text }

views:
  # An alarm goes on above 80 degrees, and off only below 70. Each switch is sent once.
  overheating:
    from: readings
    emit: final
    pipe:
      - op: carry
        partitionBy: device
        orderBy: ts
        formulas:
          - { as: alarm, expr: "celsius > 80 or (prev(alarm, false) and celsius >= 70)" }
          - { as: switched, expr: "alarm != prev(alarm, false)" }
      - { op: filter, where: switched }
      - { op: lookup, dataset: devices, on: { left: device, right: id }, select: site }
      - { op: project, select: [ts, device, site, celsius, alarm] }

  # A reading that no other from its device follows within three minutes.
  silent:
    from: readings
    emit: final
    pipe:
      - op: join
        dataset: readings
        mode: anti
        on: { left: device, right: device }
        within: { left: ts, right: ts, after: 3m }
        condition: right.ts > left.ts
      - { op: project, select: [device, { expr: ts, as: last_heard }] }
