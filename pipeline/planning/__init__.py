"""Makes a job's `Plan`. All guessing happens here, before any work, and each guess is recorded with its reason."""
