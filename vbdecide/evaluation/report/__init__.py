"""The report: its contents, wording and storage."""
