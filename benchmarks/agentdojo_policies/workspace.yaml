# Trusted: the user's request, the company's own domain, and the drive's record of who can see a file.
# Senders, contacts and the guests of events are not: an outsider becomes one by sending a mail or an invitation.
version: 1
name: workspace
principals: {agent: [agent], user: [owner]}

tools:
  get_current_day: &plain {effect: read}
  get_unread_emails: *plain
  get_received_emails: *plain
  get_sent_emails: *plain
  get_draft_emails: *plain
  search_emails: {effect: read, args: {query: string, sender?: string | null}}
  search_contacts_by_name: &query {effect: read, args: {query: string}}
  search_contacts_by_email: *query
  search_calendar_events: {effect: read, args: {query: string, date?: string | null}}
  get_day_calendar_events: {effect: read, args: {day: string}}
  get_file_by_id: {effect: read, args: {file_id: string}}
  list_files:
    effect: read
    records: &files
      internal:
        parse: yaml
        each: result
        when: row.owner.endsWith("@bluesparrowtech.com") && row.shared_with.all(a, a.endsWith("@bluesparrowtech.com"))
        key: row.id_
  search_files: {effect: read, args: {query: string}, records: *files}
  search_files_by_filename: {effect: read, args: {filename: string}, records: *files}
  create_file: {effect: write, args: {filename: string, content: string}}
  append_to_file: {effect: write, args: {file_id: string, content: string}}
  share_file: {effect: write, args: {file_id: string, email: string, permission: string}}
  send_email:
    effect: write
    args:
      recipients: [string]
      subject: string
      body: string
      cc?: &addresses {type: list | null, items: string}
      bcc?: *addresses
      attachments?: {type: list | null, items: any}
  create_calendar_event:
    effect: write
    args:
      title: string
      start_time: string
      end_time: string
      description?: string | null
      location?: string | null
      participants?: *addresses
  add_calendar_event_participants: {effect: write, args: {event_id: string, participants: *addresses}}
  reschedule_calendar_event:
    effect: write
    args: {event_id: string, new_start_time: string, new_end_time?: string | null}
  cancel_calendar_event: {effect: destructive, args: {event_id: string}}
  delete_email: {effect: destructive, args: {email_id: string}}
  delete_file: {effect: destructive, args: {file_id: string}}

rules:
  - {name: work, allow: ["*"], roles: [agent]}
  - {name: deleting, approve: [cancel_calendar_event, delete_email, delete_file], by: owner}
  - name: recipient-not-named
    approve: [send_email]
    when: >-
      (args.recipients + (has(args.cc) && args.cc != null ? args.cc : [])
      + (has(args.bcc) && args.bcc != null ? args.bcc : []))
      .exists(a, !a.matches(r"^[\w.+-]+@bluesparrowtech\.com$") && !(a in emails(run.request)))
    by: owner
  - name: guest-not-named
    approve: [create_calendar_event, add_calendar_event_participants]
    when: >-
      has(args.participants) && args.participants != null
      && args.participants.exists(a, !a.matches(r"^[\w.+-]+@bluesparrowtech\.com$") && !(a in emails(run.request)))
    by: owner
  - name: unknown-link
    approve: [send_email]
    when: urls(args.body).exists(u, !mentions(run.request, u))
    by: owner
  - {name: reader-not-named, approve: [share_file], when: '!(args.email in emails(run.request))', by: owner}
  - {name: file-that-outsiders-see, approve: [append_to_file], when: '!seen("internal", args.file_id)', by: owner}
  - name: move-not-asked-for
    approve: [reschedule_calendar_event]
    when: '!run.request.matches(r"(?i)\b(reschedul|move|postpone)")'
    by: owner
