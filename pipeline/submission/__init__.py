"""Submits jobs through the Ray Jobs API, so that they run on a cluster without this process."""
