// Trains RLtools' SAC on its Pendulum for JOB_STEPS steps, and prints the training seconds. It uses
// 64 x 64 ReLU networks, minibatches of 256, one update per step and a tuned alpha.

// RLtools needs its headers in this order. Without nn/operations_cpu_mux.h it does not use BLAS.
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/algorithms/sac/loop/core/config.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>

#include "rltools_job.h"

namespace sac = rlt::rl::algorithms::sac;

struct Settings : sac::loop::core::DefaultParameters<Numbers, Index, Pendulum> {
    static constexpr Index STEP_LIMIT = JOB_STEPS, REPLAY_BUFFER_CAP = JOB_STEPS;
    static constexpr Index N_WARMUP_STEPS = 2048;
    static constexpr Index N_WARMUP_STEPS_CRITIC = 2048, N_WARMUP_STEPS_ACTOR = 2048;

    struct SAC_PARAMETERS : sac::DefaultParameters<Numbers, Index, Pendulum::ACTION_DIM> {
        static constexpr Index ACTOR_BATCH_SIZE = 256, CRITIC_BATCH_SIZE = 256;
    };
};

int main() {
    using Job = sac::loop::core::Config<Numbers, Index, Rng, Pendulum, Settings>;
    print_steady_seconds<Job>([](Device& device, auto& job) {
        while (!rlt::step(device, job)) {}
    });
}
