// Each batch in flight has a lane: a Session, with its own queue and working memory. The device overlaps the lanes by
// itself, and a fault can only be that of the lane's one batch.
#include "kiln/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <exception>
#include <utility>

#include "engine/session.h"

namespace kiln {

class Pipeline::Lanes {
 public:
  Lanes(std::shared_ptr<Engine::State> engine, std::size_t depth)
      : engine_(std::move(engine)),
        depth_(engine_->info.device.uses_host_memory ? 1 : depth),
        output_buffers_(engine_->info.model.outputs.size(), std::vector<PinnedBuffer>(depth_ + kResultsHeld)) {}

  std::size_t size() const { return running_.size() + finished_.size(); }
  std::size_t depth() const { return depth_; }

  void push(std::span<const Tensor> inputs) {
    while (running_.size() >= depth_) finish_oldest();
    Batch batch{.inputs = {inputs.begin(), inputs.end()}, .lane = take_lane()};
    try {
      batch.outputs = pinned_outputs(batch.lane->queue(), batch.lane->workspace(shapes_of(inputs)).outputs);
      batch.lane->start(batch.inputs, batch.outputs);
    } catch (const Error&) {
      give_back(std::move(batch.lane));
      throw;
    }
    running_.push_back(std::move(batch));
  }

  std::vector<Tensor> pop() {
    check_not_forked();
    if (size() == 0) throw Error("the pipeline is empty: push a batch before each pop");
    if (finished_.empty()) finish_oldest();
    Result result = std::move(finished_.front());
    finished_.pop_front();
    if (result.failure) std::rethrow_exception(result.failure);
    return std::move(result.outputs);
  }

 private:
  // How many results a caller may keep before further ones come in ordinary memory.
  static constexpr std::size_t kResultsHeld = 2;

  struct Batch {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::unique_ptr<Session> lane;  // Waits for its work as it goes, so it is destroyed first.
  };
  struct Result {
    std::vector<Tensor> outputs;
    std::exception_ptr failure;
  };

  std::unique_ptr<Session> take_lane() {
    if (idle_.empty()) return std::make_unique<Session>(engine_, std::nullopt, [this] { return give_up_a_lane(); });
    std::unique_ptr<Session> lane = std::move(idle_.back());
    idle_.pop_back();
    return lane;
  }

  void give_back(std::unique_ptr<Session> lane) {
    if (lane->holds_memory()) idle_.push_back(std::move(lane));
  }

  // Frees the memory of a lane other than the one in need, which is in neither list. False if there is none.
  bool give_up_a_lane() {
    const auto busy = std::ranges::find_if(running_, [](const Batch& batch) { return batch.lane->holds_memory(); });
    if (!idle_.empty()) {
      idle_.pop_back();
    } else if (busy != running_.end()) {
      busy->lane->release_memory();
    } else {
      return false;
    }
    depth_ = std::max<std::size_t>(depth_ - 1, 1);
    engine_->note("to fit in memory, fewer batches run at a time");
    return true;
  }

  // Those left empty are allocated by the lane.
  std::vector<Tensor> pinned_outputs(Queue& queue, const std::vector<TensorType>& types) {
    std::vector<Tensor> outputs(types.size());
    for (std::size_t i = 0; i < types.size(); ++i) {
      const auto spare = std::ranges::find_if_not(output_buffers_[i], &PinnedBuffer::is_lent);
      if (spare == output_buffers_[i].end() || !is_static(types[i].shape)) continue;
      if (const auto memory = spare->lend(queue, types[i].byte_size())) outputs[i] = {types[i], memory.get(), memory};
    }
    return outputs;
  }

  void finish_oldest() {
    Batch batch = std::move(running_.front());
    running_.pop_front();
    Result& result = finished_.emplace_back();
    try {
      batch.lane->finish(batch.outputs);
      result.outputs = std::move(batch.outputs);
      give_back(std::move(batch.lane));
    } catch (...) {
      result.failure = std::current_exception();
    }
  }

  const std::shared_ptr<Engine::State> engine_;
  std::size_t depth_;
  std::vector<std::vector<PinnedBuffer>> output_buffers_;  // By port.
  std::vector<std::unique_ptr<Session>> idle_;
  std::deque<Batch> running_;
  std::deque<Result> finished_;  // All older than those running.
};

Pipeline::Pipeline(const Engine& engine, int depth) {
  constexpr int kDeepest = 64;
  if (depth < 1 || depth > kDeepest) throw Error(fmt::format("the depth is {}, not 1 to {}", depth, kDeepest));
  lanes_ = std::make_unique<Lanes>(engine.state(), depth);
}

Pipeline::~Pipeline() = default;
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;

void Pipeline::push(std::span<const Tensor> inputs) { lanes_->push(inputs); }
std::vector<Tensor> Pipeline::pop() { return lanes_->pop(); }
std::size_t Pipeline::size() const { return lanes_->size(); }
std::size_t Pipeline::depth() const { return lanes_->depth(); }

}  // namespace kiln
