#include "sim/access/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/full.h>
#include <torch/version.h>

#include <cstring>
#include <memory>

#include "sim/access/capture.h"
#include "sim/access/scope.h"
#include "sim/core/devices.h"
#include "sim/core/fork_safe.h"

namespace devcheck::sim {
namespace {

constexpr uint64_t kOffsetStep = 4;  // Philox offsets are multiples of it

using State = RandomState;

std::shared_ptr<Capture> current_capture() {
  return capture_of(current_stream(current_device()));
}

void forbid_capture(const char* attempt) {
  if (const auto capture = current_capture()) {
    refuse_in_capture(capture, Refusal::kGeneratorCall, attempt);
  }
}

struct SimulatedGenerator final : c10::GeneratorImpl {
  // Shared by the generators that the graphsafe methods have joined.
  std::shared_ptr<State> state = std::make_shared<State>();

  explicit SimulatedGenerator(c10::DeviceIndex device)
      : GeneratorImpl({c10::kCUDA, device}, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override {
    if (const auto capture = current_capture(); capture == nullptr) {
      *state = {seed, 0};
    } else if (seed != state->seed) {
      refuse_in_capture(capture, Refusal::kNewSeed, "manual_seed");
    }
  }

  uint64_t current_seed() const override { return state->seed; }

  uint64_t get_offset() const override {
    forbid_capture("Cannot call CUDAGeneratorImpl::get_offset");
    return state->offset;
  }

  void set_offset(uint64_t offset) override {
    forbid_capture("Cannot call CUDAGeneratorImpl::set_offset");
    TORCH_CHECK(offset % kOffsetStep == 0, "offset must be a multiple of 4");
    state->offset = offset;
  }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return state->seed;
  }

  void set_state(const c10::TensorImpl& saved) override {
    at::detail::check_rng_state(saved);
    const auto bytes = static_cast<size_t>(saved.numel());
    TORCH_CHECK(bytes == sizeof(State) || bytes == sizeof(State::seed), "RNG state is wrong size");
    State restored;
    std::memcpy(static_cast<void*>(&restored), saved.data(), bytes);
    set_current_seed(restored.seed);
    if (const auto capture = current_capture()) {
      capture->follow(state);
    }
    *state = restored;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase saved = at::detail::empty_cpu({int64_t{sizeof(State)}}, at::kByte);
    std::memcpy(saved.mutable_data_ptr(), state.get(), sizeof(State));
    return saved.getIntrusivePtr();
  }

  void graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl>& other) override {
    const auto* simulated = dynamic_cast<const SimulatedGenerator*>(other.get());
    TORCH_CHECK(simulated, "Expected a CUDA Generator");
    state = simulated->state;
  }

  c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
    auto sharing = c10::make_intrusive<SimulatedGenerator>(device_.index());
    sharing->state = state;
    return sharing;
  }

#if TORCH_VERSION_MINOR >= 14
  void philox_state(
      uint64_t increment, at::Tensor& seed, at::Tensor& offset,
      at::Tensor& intragraph_offset) override {
    const auto on_host = [](uint64_t bits) {
      return at::full({1}, static_cast<int64_t>(bits), at::kLong);
    };
    seed = on_host(state->seed);
    offset = on_host(state->offset);
    intragraph_offset = on_host(0);
    state->offset += round_up(increment, kOffsetStep);
  }
#endif

  SimulatedGenerator* clone_impl() const override {
    forbid_capture("Cannot call CUDAGeneratorImpl::clone_impl");
    auto* copy = new SimulatedGenerator(device_.index());
    *copy->state = *state;
    return copy;
  }
};

struct Defaults {
  std::vector<at::Generator> generators;

  Defaults() {
    for (c10::DeviceIndex device = 0; device < kMaxDevices; ++device) {
      generators.push_back(at::make_generator<SimulatedGenerator>(device));
      generators.back().get<SimulatedGenerator>()->state->seed =
          c10::detail::getNonDeterministicRandom(/*is_cuda=*/true);
    }
  }
};

// SplitMix64's output function.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

const at::Generator& default_generator(c10::DeviceIndex device) {
  return immortal<Defaults>().generators[resolve({c10::kCUDA, device}).index()];
}

at::Generator new_generator(c10::DeviceIndex device) {
  forbid_capture("Cannot construct a new CUDAGeneratorImpl");
  return at::make_generator<SimulatedGenerator>(device);
}

RandomState advance(const at::Generator& generator, uint64_t increment) {
  auto* source = generator.get<SimulatedGenerator>();
  const std::lock_guard lock(source->mutex_);
  // A graph stays with the state that it was captured with.
  const bool is_replay = replayed != nullptr && replayed->draw.state != nullptr;
  const std::shared_ptr<State>& shared = is_replay ? replayed->draw.state : source->state;
  if (SideRun::is_on()) {
    return *shared;
  }
  if (AccessScope* scope = AccessScope::outermost()) {
    scope->draws_from(shared);
  }
  const State state = *shared;
  shared->offset += round_up(increment, kOffsetStep);
  return state;
}

at::Generator host_generator(RandomState state) {
  at::Generator draws = at::detail::createCPUGenerator(state.seed);
  // The whole engine is filled: its seed has 32 bits, so streams would soon repeat, and the first
  // would be the CPU's.
  auto* cpu = draws.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  at::mt19937_data_pod data = engine.data();
  uint64_t counter = scramble(scramble(state.seed) + state.offset);
  for (uint32_t& word : data.state_) {
    word = static_cast<uint32_t>(scramble(counter += 0x9e3779b97f4a7c15));
  }
  engine.set_data(data);
  cpu->set_engine(engine);
  return draws;
}

}  // namespace devcheck::sim
