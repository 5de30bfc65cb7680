// Trains RLtools' PPO on its Pendulum, with the native job's batch size, minibatch size and epochs,
// and prints the training seconds. The JOB_* macros set the sizes.

// RLtools needs its headers in this order. Without nn/operations_cpu_mux.h it does not use BLAS.
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>

#include "rltools_job.h"

namespace ppo = rlt::rl::algorithms::ppo;

constexpr Index BATCH = 2048;

struct Settings : ppo::loop::core::DefaultParameters<Numbers, Index, Pendulum> {
    static constexpr Index STEP_LIMIT = JOB_STEPS / BATCH;
    static constexpr Index ACTOR_HIDDEN_DIM = JOB_WIDTH, CRITIC_HIDDEN_DIM = JOB_WIDTH;
    static constexpr auto ACTOR_ACTIVATION_FUNCTION = rlt::nn::activation_functions::FAST_TANH;
    static constexpr auto CRITIC_ACTIVATION_FUNCTION = ACTOR_ACTIVATION_FUNCTION;
    static constexpr Index EPISODE_STEP_LIMIT = 200;
    static constexpr Index N_ENVIRONMENTS = JOB_ENVIRONMENTS;
    static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = BATCH / JOB_ENVIRONMENTS;
    static constexpr Index BATCH_SIZE = JOB_MINIBATCH;

    struct OPTIMIZER_PARAMETERS : rlt::nn::optimizers::adam::DEFAULT_PARAMETERS_TENSORFLOW<Numbers> {
        static constexpr float ALPHA = 3e-4;
    };
    struct PPO_PARAMETERS : ppo::DefaultParameters<Numbers, Index, JOB_MINIBATCH> {
        static constexpr Index N_EPOCHS = 10;
    };
};

int main() {
    using Job = ppo::loop::core::Config<Numbers, Index, Rng, Pendulum, Settings>;
    print_steady_seconds<Job>([](Device& device, auto& job) {
        for (Index update = 0; update < Settings::STEP_LIMIT; update++) rlt::step(device, job);
    });
}
