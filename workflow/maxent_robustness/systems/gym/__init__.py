"""Systems that are Gymnasium environments, which the rollout loop steps from Python."""
