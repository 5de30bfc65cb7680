// Types and timing for both RLtools jobs. Include this file after RLtools' headers, whose order
// depends on the algorithm.

#include <chrono>
#include <cstdio>
#include <memory>

namespace rlt = rl_tools;

using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Numbers = rlt::numeric_types::Policy<float>;
using Rng = Device::SPEC::RANDOM::ENGINE<>;
using Pendulum = rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<
    float, Index, rlt::rl::environments::pendulum::DefaultParameters<float>>>;

static_assert(Device::DEVICE_ID == rlt::devices::DeviceId::CPU_OPENBLAS);

// Sets up a job, and prints the seconds that `train(device, job)` takes.
template <typename Job, typename Train>
void print_steady_seconds(Train train) {
    Device device;
    auto job = std::make_unique<typename Job::template State<Job>>();
    rlt::malloc(device, *job);
    rlt::init(device, *job, 0);
    auto start_time = std::chrono::steady_clock::now();
    train(device, *job);
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start_time;
    std::printf("%f\n", seconds.count());
}
