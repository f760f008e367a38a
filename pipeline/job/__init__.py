"""The one validated description of a job that flags, job files and Python share."""
