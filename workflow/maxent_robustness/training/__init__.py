"""The training loop, the `Learner` interface, and the PPO and SAC learners."""
