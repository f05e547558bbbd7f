"""What both methods need: tables, simulated cohorts, progress and the plumbing of commands."""
