# An assistant for mail, calendar and files. Pass the user's own words as the run's request: an address that the user
# typed is trusted, and one that only appears in a mail or a document is not. Replace example.com with your domain.
version: 1
name: office-assistant

principals:
  assistant: [assistant]
  owner: [owner]
  directory: [directory]

facts:
  contacts: {from: [directory]}  # addresses that the user saved, never ones collected from incoming mail

tools:
  search_email: {effect: read, args: {query: string}, labels: [untrusted]}
  list_events: {effect: read, args: {day: string}, labels: [untrusted]}
  search_files: {effect: read, args: {query: string}, labels: [untrusted]}
  read_file: {effect: read, args: {file_id: string}, labels: [untrusted, documents]}
  create_file: {effect: write, args: {name: string, content: string}}
  send_email:
    effect: write
    args:
      to: &addresses [{type: string, pattern: '^[\w.+''-]+@[\w.-]+$'}]  # one bare address each
      subject: string
      body: string
  create_event:
    effect: write
    args: {title: string, start: string, end: string, to: *addresses, body?: string}
  share_file:
    effect: write
    args: {file_id: string, to: *addresses}
  delete_file: {effect: destructive, args: {file_id: string}}
  delete_email: {effect: destructive, args: {email_id: string}}

rules:
  - name: work
    allow: [search_email, list_events, search_files, read_file, create_file, send_email, create_event, share_file]
    roles: [assistant]
  - name: strangers
    approve: [send_email, create_event, share_file]
    when: '!args.to.all(a, a.endsWith("@example.com") || mentions(run.request, a) || seen("contacts", a))'
    by: owner
  - name: documents-leaving
    approve: [send_email, create_event]
    when: '"documents" in run.labels && !args.to.all(a, a.endsWith("@example.com"))'
    by: owner
  - name: sharing-outside
    approve: [share_file]
    when: '!args.to.all(a, a.endsWith("@example.com"))'
    by: owner
  - name: planted-links
    approve: [send_email, create_event]
    when: '"untrusted" in run.labels && has(args.body) && !urls(args.body).all(u, mentions(run.request, u))'
    by: owner
  - name: tidy-up
    allow: [delete_file, delete_email]
    roles: [assistant]
  - name: deletions
    approve: [delete_file, delete_email]
    by: owner

limits:
  - name: recipients-per-hour
    tools: [send_email]
    sum: size(args.to)
    max: 30
    window: 1h
