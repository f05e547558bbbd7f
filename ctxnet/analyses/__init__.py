"""Questions to ask of a cohort or of a fitted model."""
