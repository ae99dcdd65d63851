# A support agent serves one customer a run: gate.run("support-bot", target=CUSTOMER_ID), with an id that you verified.
version: 1
name: support-desk

principals:
  support-bot: [agent]
  finance-desk: [finance]
  team-lead: [supervisor]

tools:
  search_help:
    effect: read
    args: {query: string}
  find_order:
    effect: read
    args: {order: string}
    returns: {id: string, customer: string, total: number}
    target: result.id == args.order && result.customer == run.target  # another customer's order is withheld
    records:
      orders: {key: result.id, value: result.total}
  read_ticket:
    effect: read
    args: {ticket: string}
    returns: {id: string, customer: string}
    target: result.id == args.ticket && result.customer == run.target
    labels: [untrusted]  # customers write tickets
    records:
      tickets: {key: result.id}
  reply:
    effect: write
    args: {ticket: string, body: string}
  refund:
    effect: write
    args: {order: string, amount: decimal}
  delete_customer:
    effect: destructive
    args: {customer: string}

rules:
  - name: look-up
    allow: [search_help, find_order, read_ticket]
    roles: [agent]
  - name: reply-to-this-customer
    allow: [reply]
    roles: [agent]
    when: seen("tickets", args.ticket)
  - name: foreign-links
    approve: [reply]
    when: hosts(args.body).exists(h, !(h in ["help.example.com"]))  # your own hosts
    by: supervisor
  - name: refund-what-was-paid
    allow: [refund]
    roles: [agent]
    when: seen("orders", args.order) && args.amount > 0 && args.amount <= fact("orders", args.order)
  - name: large-refunds
    approve: [refund]
    when: args.amount > 200 || (args.amount > 50 && "untrusted" in run.labels)
    by: finance
    within: 4h
  - name: no-deletion
    deny: [delete_customer]

limits:
  - name: one-refund-per-order
    tools: [refund]
    per: args.order
    max: 1
    window: 365d
  - name: refunds-per-customer
    tools: [refund]
    per: run.target
    sum: args.amount
    max: 500
    window: 30d
