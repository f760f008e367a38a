"""From a module to running rows: trace, plan, run."""
