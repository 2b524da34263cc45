"""The `report` command: one HTML page about one or more runs."""
