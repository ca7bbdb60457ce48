"""From data to verdict: the passes, the comparison, and the diagnosis of a failure."""
