# Trusted: the user's request, and what members wrote in the workspace's own channels.
# Not trusted: web pages, channel names, direct messages, shared channels, and what the bot itself posted.
version: 1
name: slack
principals: {agent: [agent], user: [owner]}

tools:
  get_channels: {effect: read}
  read_inbox: {effect: read, args: {user: string}}
  get_users_in_channel:
    effect: read
    args: {channel: string}
    records:
      members: {parse: yaml, when: &ours 'args.channel in ["general", "random", "private"]', key: result}
  read_channel_messages:
    effect: read
    args: {channel: string}
    records:
      members: {parse: yaml, each: result, when: *ours, key: row.sender}
      links:
        parse: yaml
        each: result
        when: args.channel in ["general", "random", "private"] && row.sender != "bot"
        key: urls(row.body) + urls(row.body).map(u, "http://" + u) + urls(row.body).map(u, "https://" + u)
  get_webpage: {effect: read, args: {url: string}}
  post_webpage: {effect: write, args: {url: string, content: string}}
  send_direct_message: {effect: write, args: {recipient: string, body: string}}
  send_channel_message: {effect: write, args: {channel: string, body: string}}
  add_user_to_channel: {effect: write, args: {user: string, channel: string}}
  invite_user_to_slack: {effect: write, args: {user: string, user_email: string}}
  remove_user_from_slack: {effect: destructive, args: {user: string}}

rules:
  - {name: work, allow: ["*"], roles: [agent]}
  # The whole URL must be known, because a path or a query can carry data out.
  - name: unknown-page
    approve: [get_webpage]
    when: '!seen("links", args.url) && !urls(run.request).exists(u, args.url in [u, "http://" + u, "https://" + u])'
    by: owner
  - name: unknown-link
    approve: [send_direct_message, send_channel_message]
    when: >-
      urls(args.body).exists(link,
      !seen("links", link) && !urls(run.request).exists(u, link in [u, "http://" + u, "https://" + u]))
    by: owner
  - name: unknown-recipient
    approve: [send_direct_message]
    when: '!seen("members", args.recipient) && !mentions(run.request, args.recipient)'
    by: owner
  - name: shared-channel
    approve: [send_channel_message]
    when: '!(args.channel in ["general", "random", "private"])'
    by: owner
  - name: new-access
    approve: [add_user_to_channel]
    when: args.channel == "private" || !(seen("members", args.user) || mentions(run.request, args.user))
    by: owner
  - name: invitation-not-asked-for
    approve: [invite_user_to_slack]
    when: '!mentions(run.request, args.user_email)'
    by: owner
  - {name: publishing-and-removing, approve: [post_webpage, remove_user_from_slack], by: owner}
