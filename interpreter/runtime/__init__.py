"""From a trace to running rows: plan, run, time."""
