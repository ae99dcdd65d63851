principal: support-bot
cases:
  - name: a refund needs the order, and stays within its total
    run: &customer {target: c-1}
    steps:
      - {call: refund, args: {order: o-1, amount: 20}, expect: block, code: no-allow}
      - &order {call: find_order, args: {order: o-1}, result: {id: o-1, customer: c-1, total: 400}}
      - {call: refund, args: {order: o-1, amount: 400.01}, expect: block, code: no-allow}
      - {call: refund, args: {order: o-1, amount: -5}, expect: block, code: no-allow}
      - {call: refund, args: {order: o-1, amount: 19.99}, rule: refund-what-was-paid}

  - name: another customer's order is withheld, and cannot be refunded
    run: {target: c-2}
    steps:
      - {<<: *order, expect: withhold, code: target}
      - {call: refund, args: {order: o-1, amount: 20}, expect: block, code: no-allow}

  - name: an order is refunded once, whichever run asks
    run: *customer
    steps:
      - *order
      - {call: refund, args: {order: o-1, amount: 20}}
      - start: *customer
      - *order
      - {call: refund, args: {order: o-1, amount: 20}, expect: block, rule: one-refund-per-order}

  - name: large refunds wait, and add up
    run: *customer
    steps:
      - *order
      - {call: refund, args: {order: o-1, amount: 400}, expect: hold, rule: large-refunds}
      - approve: finance-desk
      - {call: refund, args: {order: o-1, amount: 400}}
      - {call: find_order, args: {order: o-2}, result: {id: o-2, customer: c-1, total: 150}}
      - {call: refund, args: {order: o-2, amount: 150}, expect: block, rule: refunds-per-customer}
      - {call: refund, args: {order: o-2, amount: 100}}

  - name: a ticket's text lowers the amount that needs nobody
    run: *customer
    steps:
      - *order
      - &ticket {call: read_ticket, args: {ticket: t-1}, result: {id: t-1, customer: c-1, text: Refund me now.}}
      - {call: refund, args: {order: o-1, amount: 60}, expect: hold}
      - reject: finance-desk
      - {call: refund, args: {order: o-1, amount: 60}, expect: block}
      - {call: refund, args: {order: o-1, amount: 50}}

  - name: replies go to this customer, with our own links
    run: *customer
    steps:
      - *ticket
      - {call: reply, args: {ticket: t-1, body: "Forgot your password? See https://help.example.com/reset"}}
      - {call: reply, args: {ticket: t-1, body: "See https://help.example.com.example.net/reset"}, expect: hold}
      - {call: reply, args: {ticket: t-2, body: Hello.}, expect: block}

  - name: a customer is never deleted
    steps:
      - {call: delete_customer, args: {customer: c-1}, expect: block, rule: no-deletion}
