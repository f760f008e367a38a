"""From outputs to result columns, metrics and verdicts."""
