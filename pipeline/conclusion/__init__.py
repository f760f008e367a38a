"""Turns a job's tally and stored scores into its `Summary`: the metrics, the verdicts and the gates."""
