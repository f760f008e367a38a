"""From a tally and the stored scores to metrics, verdicts and gates: the `Summary`."""
