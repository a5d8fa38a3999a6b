"""The work queue: planning, leases, outcomes and recovery."""
