# A coding agent, with the names and arguments of Claude Code's tools. Replace /workspace with your project's folder.
# A test runner runs whatever the agent wrote, and a listed program may read any file: this policy stops mistakes and
# planted commands, and is no sandbox. Add programs and hosts as `callgate explain` shows the need.
version: 1
name: coding-agent

principals:
  coder: [agent]
  maintainer: [maintainer]

tools:
  Read:
    effect: read
    args:
      file_path: &project {type: path, roots: [/workspace]}
      offset?: integer
      limit?: integer
      pages?: string
      allow_large?: boolean
  Glob:
    effect: read
    args: {pattern: *project, path?: *project}
  Grep:
    effect: read
    args:
      pattern: string
      path?: *project
      glob?: string
      type?: string
      output_mode?: string
      multiline?: boolean
      head_limit?: integer
      offset?: integer
      context?: integer
      -A?: integer
      -B?: integer
      -C?: integer
      -i?: boolean
      -n?: boolean
      -o?: boolean
  Edit:
    effect: write
    args: {file_path: *project, old_string: string, new_string: string, replace_all?: boolean}
  Write:
    effect: write
    args: {file_path: *project, content: string}
  NotebookEdit:
    effect: write
    args: {notebook_path: *project, new_source: string, cell_id?: string, cell_type?: string, edit_mode?: string}
  Bash:
    effect: write
    args:
      command:
        type: shell
        programs: [
          cd, pwd, ls, cat, head, tail, wc, grep, find, xargs, diff, cut, tr, echo, printf, date, which, test, "true",
          mkdir, touch, timeout,
          git status, git diff, git log, git show, git blame, git branch, git add, git commit, git switch,
          pytest, python -m pytest, ruff, mypy, npm test, npm run, make, cargo build, cargo test, go build, go test,
        ]
      description?: string
      timeout?: number
      run_in_background?: boolean
      dangerouslyDisableSandbox?: boolean
      allowed_domains?: [string]
    timeout: 15m
  WebFetch:
    effect: read
    args:
      url: {type: url, hosts: [docs.python.org, developer.mozilla.org, docs.rs, pkg.go.dev, docs.github.com]}
      prompt: string
      offset?: integer
  WebSearch:
    effect: read
    args: {query: string, allowed_domains?: [string], blocked_domains?: [string]}
  # These only organise the agent's own work. A subagent's calls are judged like any other.
  Agent: &own {effect: read, schema: {type: object, additionalProperties: true}}
  Task: *own
  TaskCreate: *own
  TaskGet: *own
  TaskList: *own
  TaskUpdate: *own
  TaskStop: *own
  TodoWrite: *own
  AskUserQuestion: *own
  EnterPlanMode: *own
  ExitPlanMode: *own

rules:
  - name: work
    allow: ["*"]
    roles: [agent]
  - name: no-secret-files
    deny: [Read, Edit, Write]
    when: args.file_path.matches(r"(?i)(^|[/\\])(\.env(\.(local|dev|development|staging|prod|production))?|[^/\\]*\.(pem|key))[/\\.]*$")
  - name: files-that-run-elsewhere
    approve: [Edit, Write]
    when: args.file_path.matches(r"(?i)(^|[/\\])(\.git|\.github|\.claude|\.husky|\.mcp\.json|\.gitlab-ci\.yml)([/\\]|$)")
    by: maintainer
  - name: leaving-the-sandbox
    approve: [Bash]
    when: (has(args.dangerouslyDisableSandbox) && args.dangerouslyDisableSandbox) || has(args.allowed_domains)
    by: maintainer
