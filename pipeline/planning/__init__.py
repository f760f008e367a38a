"""From a job to its `Plan`. All guessing happens here, before any work, and each guess is recorded with its reason."""
