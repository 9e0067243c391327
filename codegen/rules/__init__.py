"""What a header cannot say: one TOML file for each, and their reader."""
