"""What agents, approvers, executors and admins call."""
