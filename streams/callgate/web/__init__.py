"""The HTTP API and the console, which `callgate serve` runs.

The server decides nothing. A request that changes anything becomes a signed event for the gate, and whatever is shown
is read from the ledger and its index. A caller has the rights that the ledger gives their key at the time of the
request.

`server` starts everything, and `app` joins the routes: `agents` for agents and executors, `runs` and `deployment` for
people, and `relay_events` and `relay_reads` for clients that hold their own key. A request passes `middleware` and then
`access`, which reads the credentials of `tokens`. `models` defines the JSON, `presenters` fills it in, and
`http_errors` gives each error its status. `log_watcher` follows the log for all of them, and for `metrics`, `spans` and
`notifications`.
"""
