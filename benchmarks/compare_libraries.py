"""Time complete training jobs of this package, RLtools, Rejax and Stable-Baselines3.

    python benchmarks/compare_libraries.py PEER_PYTHON [ppo|sac]

PEER_PYTHON is the interpreter of a virtual environment with Rejax and RLtools, which `make bench`
creates. RLtools also needs g++ and OpenBLAS (Debian: g++ libopenblas-dev).
"""

import json
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from typing import Any

from timing import BIN, ROOT, Timing, pin_to_one_core, print_table, time_interleaved, time_process

pin_to_one_core()

from maxent_robustness.arrays import Float32Array  # noqa: E402
from maxent_robustness.config.resolver import resolve_study  # noqa: E402
from maxent_robustness.numerics import simd  # noqa: E402
from maxent_robustness.numerics.jit import kernel  # noqa: E402
from maxent_robustness.study.planning.plan import create_plan  # noqa: E402
from maxent_robustness.study.planning.start import write_specifications  # noqa: E402

PEER_PYTHON = Path(sys.argv[1]).absolute()
STEPS, WIDE_STEPS, PENDULUM_STEPS, SAC_STEPS = 2_000_896, 409_600, 204_800, 60_032
SB3_STEPS = {"ppo": 20_480, "sac": 1500}
EIGHT_REGISTERS, FOUR_REGISTERS = 8 * simd.LANES, 4 * simd.LANES
WIDE_SETTINGS = {"hidden": [256, 256], "minibatch_size": 512, "steps": WIDE_STEPS}
# The fastest flags for Rejax in a search over XLA's CPU flags and the number of environments.
XLA_FLAGS = "--xla_cpu_use_onednn=true --xla_cpu_multi_thread_eigen=false"


# Restricts numba to AVX2 on a CPU that has AVX-512.
NUMBA_AVX2_VARIABLES = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def time_native(directory: Path, system: str, avx2: bool = False, **training: Any) -> Timing:
    """Time the command of the `train` rule, from process start until the policy is written."""
    training["adapt_to_system"] = False  # the same arithmetic as the peers
    with chdir(directory):
        plan = create_plan(
            resolve_study({"systems": system, "treatments": [{"name": "timed", **training}]})
        )
        write_specifications(plan)
    policy = plan.gathers[0].cells[0].run.get_policy_path()
    return time_process(
        [BIN / "maxent-robustness", "train", policy],
        directory,
        **(NUMBA_AVX2_VARIABLES if avx2 else {}),
    )


@cache
def _compile_rltools_job(directory: Path, name: str, cpu: str, **sizes: int) -> Path:
    """Compile peers/`name`.cpp for `cpu`, with each of `sizes` as a macro JOB_<KEY>."""
    headers = next(
        PEER_PYTHON.parents[1].glob("lib/*/site-packages/rltools/external/rl_tools/include")
    )
    program = directory / "-".join(map(str, (name, cpu, *sizes.values())))
    flags = ["-std=c++17", "-O3", "-ffast-math", f"-march={cpu}", "-DNDEBUG", f"-I{headers}"]
    flags += ["-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS"]
    flags += [f"-DJOB_{key.upper()}={size}" for key, size in sizes.items()]
    source = ROOT / "benchmarks" / "peers" / f"{name}.cpp"
    time_process(["g++", *flags, source, "-lopenblas", "-o", program])
    return program


def time_rltools(
    directory: Path, avx2: bool = False, job: str = "rltools_job", **sizes: int
) -> Timing:
    """Time an RLtools job, by default with 64 environments.

    OpenBLAS's kernels are selected explicitly, because it detects slower ones on new CPUs.
    """
    sizes = {"steps": STEPS, "width": 64, "minibatch": 64, "environments": 64} | sizes
    program = _compile_rltools_job(directory, job, "haswell" if avx2 else "native", **sizes)
    core_type = "SkylakeX" if simd.HAS_AVX512 and not avx2 else "Haswell"
    return time_process([program], OPENBLAS_CORETYPE=core_type)


def time_rejax(*options: Any, cache_directory: Path | None = None) -> Timing:
    """Time a Rejax job with the command-line `options`, optionally with JAX's compilation cache."""
    variables = {"JAX_COMPILATION_CACHE_DIR": str(cache_directory)} if cache_directory else {}
    job = ROOT / "benchmarks" / "peers" / "rejax_job.py"
    return time_process([PEER_PYTHON, job, *options], XLA_FLAGS=XLA_FLAGS, **variables)


def time_sb3(env: str, environments: int, steps: int, algorithm: str = "ppo") -> Timing:
    """Time a job of `SB3_STEPS` steps, and extrapolate to `steps` at its steady-state rate."""
    job, measured_steps = ROOT / "benchmarks" / "peers" / "sb3_job.py", SB3_STEPS[algorithm]
    run = time_process([sys.executable, job, env, measured_steps, environments, algorithm])
    steady = parse_steady_seconds(run) * steps / measured_steps
    return Timing(run.seconds - parse_steady_seconds(run) + steady, run.megabytes, str(steady))


def parse_steady_seconds(run: Timing) -> float:
    """Return the training time without start-up, which a peer's job prints last."""
    return json.loads(run.output.split()[-1])


@kernel
def _multiply_add(values: Float32Array, rounds: int) -> None:
    """Run fused multiply-adds on twelve independent vector registers."""
    first_sums = simd.load(simd.zeros(values, EIGHT_REGISTERS), values, 0)
    second_sums = simd.load(simd.zeros(values, FOUR_REGISTERS), values, EIGHT_REGISTERS)
    for _ in range(rounds):
        first_sums, second_sums = simd.fma(first_sums, 0.5, 0.25), simd.fma(second_sums, 0.5, 0.25)
    simd.store(values, 0, first_sums)
    simd.store(values, EIGHT_REGISTERS, second_sums)


def measure_peak_flops() -> float:
    """Return the float32 operations per second that one core reaches."""
    values, rounds = simd.allocate_aligned_zeros(12 * simd.LANES), 200_000_000
    _multiply_add(values, 1)
    start_time = time.perf_counter()
    _multiply_add(values, rounds)
    return rounds * 2 * values.size / (time.perf_counter() - start_time)


def benchmark_sac(directory: Path) -> None:
    """Compare SAC: 64 x 64 ReLU networks, minibatches of 256, one update per step, tuned alpha."""
    job = partial(time_native, directory, algorithm="sac", steps=SAC_STEPS)
    rltools_job = partial(time_rltools, directory, job="rltools_sac_job", steps=SAC_STEPS)
    jobs = {f"native, {env}": partial(job, env) for env in ("Pendulum-v1", "lorenz", "ks")}
    jobs["RLtools"] = rltools_job
    if simd.HAS_AVX512:
        jobs["native, Pendulum-v1, AVX2 only"] = partial(job, "Pendulum-v1", avx2=True)
        jobs["RLtools, AVX2 only"] = partial(rltools_job, avx2=True)
    for name, warm_up in jobs.items():  # fill the compilation caches
        if name.startswith("native"):
            warm_up(steps=4096)
    jobs["SB3, Pendulum-v1 (extrapolated)"] = partial(time_sb3, "Pendulum-v1", 1, SAC_STEPS, "sac")
    runs = time_interleaved(jobs)
    native_seconds = runs["native, Pendulum-v1"].seconds
    print_table(
        ["SAC job", "Seconds", "Steps per second", "Relative to native on Pendulum-v1", "MB"],
        [
            [
                name,
                run.seconds,
                SAC_STEPS / run.seconds,
                run.seconds / native_seconds,
                run.megabytes,
            ]
            for name, run in runs.items()
        ],
    )


def benchmark_ppo(directory: Path) -> None:
    """Compare PPO with 64 x 64 and 256 x 256 networks, and print the fraction of peak FLOP/s."""
    lorenz, ks = "maxent_robustness/Lorenz-v0", "maxent_robustness/KuramotoSivashinsky-v0"
    wide_options = ["--steps", WIDE_STEPS, "--width", 256, "--minibatch", 512]
    user_system = f"{ROOT / 'benchmarks' / 'user_lorenz.py'}:system"
    for system in ("lorenz", "ks", user_system, "Pendulum-v1"):  # fill the compilation caches
        time_native(directory, system, steps=1)
    time_rejax(cache_directory=directory / "jax")
    avx2_jobs = {}
    if simd.HAS_AVX512:
        time_native(directory, "lorenz", avx2=True, steps=1)
        avx2_jobs = {
            "native, Lorenz, AVX2 only": partial(time_native, directory, "lorenz", avx2=True),
            "RLtools, AVX2 only": partial(time_rltools, directory, avx2=True),
        }
    runs = time_interleaved(
        {
            "native, Lorenz": partial(time_native, directory, "lorenz"),
            "native, KS": partial(time_native, directory, "ks"),
            "native, user-defined Lorenz": partial(time_native, directory, user_system),
            "RLtools": partial(time_rltools, directory),
            **avx2_jobs,
            "Rejax": time_rejax,
            "Rejax, with its compilation cache": partial(
                time_rejax, cache_directory=directory / "jax"
            ),
            "SB3 defaults, Lorenz (extrapolated)": partial(time_sb3, lorenz, 1, STEPS),
            "SB3 defaults, KS (extrapolated)": partial(time_sb3, ks, 1, STEPS),
            "native, Lorenz, one update": partial(time_native, directory, "lorenz", steps=1),
            "native, wide": partial(time_native, directory, "lorenz", **WIDE_SETTINGS),
            "RLtools, wide": partial(
                time_rltools, directory, steps=WIDE_STEPS, width=256, minibatch=512
            ),
            "Rejax, wide": partial(time_rejax, *wide_options),
            "native, Pendulum": partial(
                time_native, directory, "Pendulum-v1", steps=PENDULUM_STEPS
            ),
            "SB3, Pendulum, 8 environments (extrapolated)": partial(
                time_sb3, "Pendulum-v1", 8, PENDULUM_STEPS
            ),
        }
    )
    steady = runs["native, Lorenz"].seconds - runs["native, Lorenz, one update"].seconds
    print_table(
        ["Job", "Seconds", "Steady seconds", "MB"],
        [
            [
                name,
                run.seconds,
                "" if name.startswith("native") else parse_steady_seconds(run),
                run.megabytes,
            ]
            for name, run in runs.items()
        ],
    )
    # Each layer of both networks takes three matrix products per epoch, except that no gradient is
    # propagated to the first layer's inputs.
    multiply_adds = sum(3 * (3 * 64 + 64 * 64 + 64 * outputs) - 3 * 64 for outputs in (3, 1))
    epochs = 10
    flops = STEPS * epochs * 2 * multiply_adds
    peak = measure_peak_flops()
    print(f"\nNative steady-state seconds on Lorenz: {steady:.2f}.")
    print(f"Peak float32: {peak / 1e9:.0f} GFLOP/s.")
    peak_fraction = flops / runs["native, Lorenz"].seconds / peak
    print(f"Over the job, the update's matrix products average {peak_fraction:.0%} of the peak.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for algorithm in sys.argv[2:] or ("ppo", "sac"):
            {"ppo": benchmark_ppo, "sac": benchmark_sac}[algorithm](Path(temporary_directory))
