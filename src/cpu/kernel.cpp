#include "cpu/kernel.h"

#include <omp.h>

#include <algorithm>
#include <exception>

namespace kiln::cpu {
namespace {

// Less work than this takes no longer than waking the threads.
constexpr double kLeastSharedCost = 16384;

// It is all threads or one: OpenMP ends the threads that a smaller team leaves out.
void run_shared(const reference::Routine& routine, const Buffers& buffers, int threads, std::size_t scratch_each) {
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  {
    const std::int64_t team = omp_get_num_threads();
    const std::int64_t thread = omp_get_thread_num();
    Buffers own = buffers;
    own.scratch = static_cast<std::byte*>(buffers.scratch) + thread * scratch_each;
    try {
      routine.run(own, routine.tasks * thread / team, routine.tasks * (thread + 1) / team);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Kernel threaded(std::string tactic, std::vector<ValueId> operands, reference::Routine routine, int threads) {
  if (routine.tasks < 2 || static_cast<double>(routine.tasks) * static_cast<double>(routine.cost) < kLeastSharedCost) {
    threads = 1;
  }
  const std::size_t scratch_each = round_up(static_cast<std::int64_t>(routine.scratch_bytes), 128);
  const auto shared = std::make_shared<const reference::Routine>(std::move(routine));
  return {std::move(tactic), std::move(operands), scratch_each * threads, [=](const Buffers& buffers) {
            threads == 1 ? shared->run(buffers, 0, shared->tasks) : run_shared(*shared, buffers, threads, scratch_each);
          }};
}

NodeSignature::NodeSignature(const Graph& graph, const Node& node) {
  for (const ValueId value : node.inputs) {
    const Tensor* constant = graph.constant(value);
    operands_.push_back(constant ? *constant : Tensor(graph.type(value), nullptr, nullptr));
  }
  for (const ValueId value : node.outputs) results_.push_back(graph.type(value));
  if (node.is<op::Resize, op::Slice, op::Pad>()) {
    for (const ValueId value : std::span(node.inputs).subspan(1, node.is<op::Slice>() ? 3 : 2)) {
      ensure(graph.constant(value) != nullptr, "an operand that sets the geometry is not constant");
    }
  }
}

std::optional<Kernel> reference_kernel(const Group& group, const Context& context) {
  if (group.nodes.size() > 1) return std::nullopt;
  const Node& node = group.head();
  return threaded("loop", node.inputs, reference::prepare(node.op, NodeSignature(context.graph, node).get()),
                  context.threads);
}

const Tensor* constant_weights(const Graph& graph, const Node& convolution) {
  const Node& producer = graph.producer(convolution.inputs[1]);
  return graph.constant(producer.is<op::Cast>() ? producer.inputs[0] : producer.output());
}

}  // namespace kiln::cpu
