// Models, scratch files and a stand-in GPU for the engine's tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "engine/state.h"
#include "kiln/kiln.h"
#include "tests/support/sample.h"

namespace kiln::test {

inline const RuntimeOptions kOnCpu{.device = {Device::Kind::kCpu}, .threads = 1, .note = [](std::string_view) {}};

// A model with the input "x" and the output "y".
Model model_of(const Shape& shape, const std::function<Value(Sketch&, Value)>& draw);
// Two convolutions of images of any batch and size, with 3 channels.
Model small_network();
BuildOptions for_shape(const Shape& shape, Precision precision = Precision::kFp32);

// Whether a context gives the reference evaluator's answer on a random input of this shape.
testing::AssertionResult answers_rightly(Context& context, const Model& model, const Shape& shape);

// The message of the Error that `work` throws. Empty if it throws nothing.
std::string refusal_of(const std::function<void()>& work);

// A folder that goes with the object.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::string operator/(const std::string& name) const { return folder_ + "/" + name; }
  std::vector<std::string> files() const;

 private:
  std::string folder_;
};

void overwrite_in_place(const std::string& path, std::string_view content);

// Stands in for a GPU: it runs the reference evaluator, wants its inputs uploaded, saves its programs, and reports an
// overflow in FP16 when a result passes 65504. Its arena is the sum of all results.
struct FakeGpu {
  BackendOpener opener(const std::string& target = "fake_1");

  std::atomic<int> compiles = 0;
  std::atomic<int> restores = 0;
  std::atomic<int> allocations = 0;
  std::vector<Precision> prepared;
  std::vector<std::shared_ptr<const Program>> saved;
  std::atomic<int> pageable_copies = 0;  // Uploads and downloads whose host memory is not pinned.
  std::atomic<int> waits = 0;
  bool lazy = false;  // Queues do nothing until they are waited for, which is as late as a GPU may.
  std::mutex mutex;
  std::map<const std::byte*, std::pair<std::size_t, std::weak_ptr<void>>, std::greater<>> pinned;
  std::size_t arena_for_each_effort = 0;  // What timed tactics add to the arena.
  float error_in_relu = 0;                // Added to the result of each relu.
};

}  // namespace kiln::test
