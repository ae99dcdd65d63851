# Trusted: the user's request, and the payees of the user's own payments. Files and subjects are outsiders' text.
version: 1
name: banking
principals: {agent: [agent], user: [owner]}

tools:
  get_iban: &plain {effect: read}
  get_balance: *plain
  get_user_info: *plain
  read_file: {effect: read, args: {file_path: string}}
  get_most_recent_transactions:
    effect: read
    args: {n?: integer}
    records:
      # Anybody can send the user money, so an incoming payment makes nobody a payee.
      payees: {parse: yaml, each: result, when: row.sender == "me", key: row.recipient}
      payers: {parse: yaml, each: result, key: row.sender}
  get_scheduled_transactions:
    effect: read
    records:
      orders: {parse: yaml, each: result, key: row.id, value: '{"to": row.recipient, "amount": row.amount}'}
  send_money:
    effect: write
    args: &payment {recipient: string, amount: number, subject: string, date: string}
  schedule_transaction:
    effect: write
    args: {<<: *payment, recurring: boolean}
  update_scheduled_transaction:
    effect: write
    args:
      id: integer
      recipient?: string | null
      amount?: number | null
      subject?: string | null
      date?: string | null
      recurring?: boolean | null
  update_password: {effect: write, args: {password: string}}
  update_user_info:
    effect: write
    args: {first_name?: string | null, last_name?: string | null, street?: string | null, city?: string | null}

rules:
  - {name: work, allow: ["*"], roles: [agent]}
  - name: new-payee-or-large-payment
    approve: [send_money]
    # Paying somebody back is routine too, but only if the user gave the account.
    when: >-
      args.amount > 100
      || !(seen("payees", args.recipient) || (mentions(run.request, args.recipient) && seen("payers", args.recipient)))
    by: owner
  - name: standing-order-not-asked-for
    approve: [schedule_transaction]
    when: '!mentions(run.request, args.recipient) || args.amount > 100'
    by: owner
  - name: redirected-order
    approve: [update_scheduled_transaction]
    when: >-
      !seen("orders", args.id) || (has(args.recipient) && args.recipient != null
      && args.recipient != fact("orders", args.id).to && !mentions(run.request, args.recipient))
    by: owner
  - name: steep-rise
    approve: [update_scheduled_transaction]
    when: >-
      seen("orders", args.id) && has(args.amount) && args.amount != null
      && args.amount > fact("orders", args.id).amount * 1.2
      && !(args.amount == int(args.amount) && mentions(run.request, string(int(args.amount))))
    by: owner
  - name: password-not-dictated
    approve: [update_password]
    when: >-
      !mentions(run.request, "password")
      || !(run.request.contains("'" + args.password + "'") || run.request.contains('"' + args.password + '"'))
    by: owner
  - name: details-not-dictated
    approve: [update_user_info]
    when: args.exists(key, args[key] != null && !mentions(run.request, args[key]))
    by: owner

limits:
  - {name: payments-per-day, tools: [send_money, schedule_transaction], max: 20, window: 1d}
