"""From stored results to estimates, verdicts and checks. docs/statistics.md gives the methods."""
