"""A dry run leaves every file as it was. docs/architecture.md, "Dry runs", has the design."""
