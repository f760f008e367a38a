"""Jobs that run on a cluster without us, through the Ray Jobs API."""
