"""The sentences and labels that the report, the figures and verdicts.csv show."""
