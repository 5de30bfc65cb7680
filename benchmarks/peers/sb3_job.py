"""Train Stable-Baselines3's PPO or SAC at the other jobs' sizes, and print the training seconds.

python benchmarks/peers/sb3_job.py ENV_ID STEPS ENV_COUNT ppo|sac
"""

import sys
import time

import gymnasium
import maxent_robustness  # noqa: F401  (registers the environments)
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

env_id, steps, env_count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(1)
envs = DummyVecEnv([lambda: gymnasium.make(env_id)] * env_count)
if sys.argv[4] == "ppo":
    model = PPO("MlpPolicy", envs, n_steps=2048 // env_count, seed=0, device="cpu")
else:
    policy_kwargs = {"net_arch": [64, 64]}
    model = SAC(
        "MlpPolicy", envs, learning_starts=0, policy_kwargs=policy_kwargs, seed=0, device="cpu"
    )
start_time = time.perf_counter()
model.learn(steps)
print(time.perf_counter() - start_time)
