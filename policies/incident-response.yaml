# An on-call agent investigates freely, restarts within a budget, and rolls back only with a person's approval.
# Start each run with the incident as its target: gate.run("oncall-bot", target="INC-042").
version: 1
name: incident-response

principals:
  oncall-bot: [responder]
  commander: [incident-commander]

tools:
  lookup_incident:
    effect: read
    args: {incident_id: string}
    returns: {id: string, service: string, status: string}
    target: result.id == args.incident_id  # an answer about another incident is withheld
    records:
      affected: {key: result.service, when: result.id == run.target && result.status != "resolved", ttl: 1h}
  query_metrics:
    effect: read
    args: {sql: {type: sql, dialect: postgres}}
    bounds: {size: 1MiB, time: 30s}
  search_logs:
    effect: read
    args: {service: string, query: string}
    bounds: {size: 1MiB}
    labels: [untrusted]  # anybody who can reach a service can write to its log
  restart_service:
    effect: write
    args: {service: string}
  rollback_deployment:
    effect: write
    args: {service: string, version: string}
  post_status:
    effect: write
    args: {text: {type: string, maxLength: 2000}}
  delete_incident:
    effect: destructive
    args: {incident_id: string}

rules:
  - name: investigate
    allow: [lookup_incident, query_metrics, search_logs]
    roles: [responder]
  - name: repair-the-affected-service
    allow: [restart_service, rollback_deployment]
    roles: [responder]
    when: seen("affected", args.service)
  - name: rollbacks-need-the-commander
    approve: [rollback_deployment]
    by: incident-commander
    within: 15m
  - name: report
    allow: [post_status]
    roles: [responder]
  - name: links-after-logs-need-the-commander
    approve: [post_status]
    when: '"untrusted" in run.labels && size(urls(args.text)) > 0'
    by: incident-commander
    within: 15m
  - name: keep-the-record
    deny: [delete_incident]

limits:
  - name: restarts-per-service
    tools: [restart_service]
    per: args.service
    max: 2
    window: 30m
