"""The scheduler and its workers, in local processes or on Ray."""
