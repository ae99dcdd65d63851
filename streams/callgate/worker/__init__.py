"""The `callgate worker` process, which runs the gate, the correlator and assurance on Kafka.

A worker has one or more of those three roles. For each role, a consumer group says which partitions are this worker's,
and a supervisor keeps one service running on each of them:

    process.work                 checks the credentials, handles signals, and replaces an app that fails
      app.WorkerApp              the Faust app
        group.Membership         the gate's group on `events`, which fetches nothing
          Supervisor             a gate_service.GateService for each partition
        Faust agents             one group on `ledger`, with an agent each for the correlator and assurance
          Supervisor             a follower_service.FollowerService for each partition, fed by its agent

Groups only spread the work. A service takes its position from the ledger and its snapshots, never from a committed
offset, and two workers may safely serve one partition at once. The services only drive `callgate.ledger`, which holds
the rules for writing and following a ledger.

`faust_driver` holds every override of Faust's internals, and `metrics` serves `/metrics` and `/healthz`.
"""
