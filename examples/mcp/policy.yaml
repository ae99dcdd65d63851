version: 1
name: incident-desk
principals:
  responder: [agent]
  lead: [oncall]
tools:
  lookup_incident:
    effect: read
    args: {incident_id: string}
    parse: json
    returns: {found: boolean, incident_id: string}
    target: result.incident_id == args.incident_id
    timeout: 2s
  rollback_incident:
    effect: write
    args: {incident_id: string}
    parse: json
    returns: {incident_id: string, status: string}
  delete_incident:
    effect: destructive
    args: {incident_id: string}
rules:
  - allow: [lookup_incident, rollback_incident]
    roles: [agent]
  - approve: [rollback_incident]
    by: oncall
contracts:
  - roles: [agent]
    contract:
      name: investigate
      limits: {maxRetries: 2}
      requirements: {requiredActions: [lookup_incident]}
      ordering: {before: [{action: lookup_incident, before: rollback_incident}]}
