"""The logs of other tools: CSV, TSV and JSON lines with a step or an epoch in each row."""
