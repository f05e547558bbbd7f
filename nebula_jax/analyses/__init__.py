"""Questions to ask of a fitted model, and the choice between settings."""
