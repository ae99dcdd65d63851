version: 1
name: refund-desk
principals:
  bot: [agent]
  dana: [finance]
tools:
  refund:
    effect: write
    args: {order: string, amount: integer}
rules:
  - allow: [refund]
    roles: [agent]
    when: args.amount > 0
  - approve: [refund]
    when: args.amount > 200
    by: finance
    within: 15m
