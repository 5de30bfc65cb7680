"""Systems whose dynamics are machine code that the rollout loop calls by address."""
