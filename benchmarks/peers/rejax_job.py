"""Train Rejax's PPO on gymnax's Pendulum, and print the seconds that it takes once compiled."""

import argparse
import time

import jax
from rejax import PPO

BATCH_SIZE = 2048

parser = argparse.ArgumentParser()
for name, default in {"steps": 2_000_000, "width": 64, "minibatch": 64, "environments": 64}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
arguments = parser.parse_args()

algorithm = PPO.create(
    env="Pendulum-v1",
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (arguments.width,) * 2},
    num_envs=arguments.environments,
    num_steps=BATCH_SIZE // arguments.environments,
    num_minibatches=BATCH_SIZE // arguments.minibatch,
    num_epochs=10,
    max_grad_norm=0.5,
    total_timesteps=arguments.steps,
    eval_freq=arguments.steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())  # unlike the native job, which validates 50 times
key = jax.random.PRNGKey(0)
train = jax.jit(algorithm.train).lower(key).compile()
start_time = time.perf_counter()
jax.block_until_ready(train(key))
print(time.perf_counter() - start_time)
