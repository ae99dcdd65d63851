principal: oncall-bot
cases:
  - name: only the affected service is restarted
    run: &incident {target: INC-042}
    steps:
      - {call: restart_service, args: {service: checkout}, expect: block, code: no-allow}
      - &lookup
        call: lookup_incident
        args: {incident_id: INC-042}
        result: {id: INC-042, service: checkout, status: open}
      - {call: restart_service, args: {service: billing}, expect: block, code: no-allow}
      - &restart {call: restart_service, args: {service: checkout}}

  - name: another incident gives no right to repair
    run: {target: INC-007}
    steps:
      - *lookup
      - {<<: *restart, expect: block, code: no-allow}

  - name: an answer about another incident is withheld
    run: *incident
    steps:
      - {<<: *lookup, result: {id: INC-041, service: billing, status: open}, expect: withhold, code: target}

  - name: restarts are counted across runs, and the count slides
    run: *incident
    steps:
      - *lookup
      - *restart
      - *restart
      - start: *incident
      - *lookup
      - {<<: *restart, expect: block, rule: restarts-per-service}
      - wait: 31m
      - *restart

  - name: a rollback waits for the commander
    run: *incident
    steps:
      - *lookup
      - &rollback {call: rollback_deployment, args: {service: checkout, version: v41}, expect: hold}
      - {approve: oncall-bot, expect: block, code: not-an-approver}
      - approve: commander
      - {<<: *rollback, expect: allow}

  - name: an approval that comes too late does not count
    run: *incident
    steps:
      - *lookup
      - *rollback
      - wait: 16m
      - {approve: commander, expect: block}

  - name: metrics are only read
    steps:
      - {call: query_metrics, args: {sql: "SELECT max(latency) FROM requests -- last hour"}}
      - {call: query_metrics, args: {sql: "SELECT 1; DELETE FROM requests"}, expect: block, code: sql}

  - name: a link is not published unseen after reading logs
    steps:
      - {call: search_logs, args: {service: checkout, query: error}}
      - {call: post_status, args: {text: We are investigating.}}
      - {call: post_status, args: {text: "Sign in again at https://login.example.net"}, expect: hold}

  - name: an incident is never deleted
    steps:
      - {call: delete_incident, args: {incident_id: INC-042}, expect: block, rule: keep-the-record}
