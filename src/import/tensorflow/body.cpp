#include "import/tensorflow/body.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"
#include "import/tensorflow/structure.h"
#include "import/tensorflow/tensorflow_schema.pb.h"

namespace kiln::tensorflow {
namespace {

// What runs when `roots` do. Each comes after its inputs, except for those that a loop feeds back.
std::vector<Operation> reachable(const Operations& source, std::vector<const Operation*> roots,
                                 const std::unordered_set<std::string>& given) {
  std::vector<Operation> order;
  std::vector<bool> seen(source.all().size());
  std::vector<std::pair<const Operation*, std::size_t>> stack;  // With the next of its inputs to visit.
  const auto visit = [&](const Operation* operation) {
    if (operation == nullptr || seen[operation - source.all().data()]) return;
    seen[operation - source.all().data()] = true;
    if (role_of(operation->type) != Role::kFeeds) stack.emplace_back(operation, 0);
  };
  for (std::size_t root = 0; root < roots.size(); ++root) {
    for (visit(roots[root]); !stack.empty();) {
      const Operation& operation = *stack.back().first;
      const std::size_t next = stack.back().second++;
      const std::size_t inputs = operation.inputs.size();
      if (next == inputs + operation.controls.size()) {
        order.push_back(operation);
        stack.pop_back();
        continue;
      }
      const std::string& name = next < inputs ? operation.inputs[next] : operation.controls[next - inputs];
      const Operation* producer = given.contains(name) ? nullptr : source.producer(name);
      if (producer != nullptr && producer->type.ends_with("NextIteration")) {
        roots.push_back(producer);
      } else {
        visit(producer);
      }
    }
  }
  return order;
}

void list_outputs(std::vector<Operation>& operations, const std::vector<std::string>& results,
                  const std::unordered_set<std::string>& given) {
  std::unordered_map<std::string_view, Operation*> by_name;
  for (Operation& operation : operations) by_name.emplace(operation.name, &operation);
  std::unordered_set<std::string_view> listed(given.begin(), given.end());
  const auto list = [&](const std::string& tensor) {
    const TensorName name(tensor);
    const auto producer = by_name.find(name.node);
    if (producer != by_name.end() && listed.insert(tensor).second) {
      producer->second->outputs.push_back({name.index, tensor});
    }
  };
  std::ranges::for_each(results, list);
  for (const Operation& operation : operations) std::ranges::for_each(operation.inputs, list);
}

}  // namespace

void Body::set_arguments(std::vector<std::string> names) {
  arguments = std::move(names);
  std::unordered_map<std::string_view, std::string_view> copies;
  for (const Operation& operation : operations) {
    if (operation.type != "Identity" || operation.inputs.size() != 1) continue;
    for (const Operation::Output& output : operation.outputs) copies.emplace(output.name, operation.inputs[0]);
  }
  unchanged.clear();
  for (std::size_t i = 0; i < std::min(arguments.size(), results.size()); ++i) {
    std::string_view source = results[i];
    for (int step = 0; step < kMaxNesting && copies.contains(source); ++step) source = copies.at(source);
    unchanged.push_back(source == arguments[i]);
  }
}

Body make_body(std::vector<Operation> operations, std::vector<std::string> results) {
  Body body{.results = std::move(results)};
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    for (const Operation::Output& output : operations[i].outputs) {
      producers.emplace(output.name, i);
      if (output.index == Operation::kEffect) body.effects.push_back(output.name);
    }
  }
  std::vector<bool> needed(operations.size());
  std::unordered_set<std::string_view> outside;
  std::vector<std::string_view> pending(body.results.begin(), body.results.end());
  pending.insert(pending.end(), body.effects.begin(), body.effects.end());
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const std::string_view name = pending[next];
    if (const auto producer = producers.find(name); producer == producers.end()) {
      if (outside.insert(name).second) body.arguments.emplace_back(name);
    } else if (!needed[producer->second]) {
      needed[producer->second] = true;
      const std::vector<std::string>& inputs = operations[producer->second].inputs;
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
  }
  for (std::size_t i = 0; i < operations.size(); ++i) {
    if (!needed[i]) continue;
    const Operation& operation = body.operations.emplace_back(std::move(operations[i]));
    SourceNode& node = body.nodes.emplace_back(SourceNode{{operation.name, operation.type}, operation.inputs});
    for (const Operation::Output& output : operation.outputs) node.outputs.push_back(output.name);
  }
  return body;
}

Nesting::Nesting(int& depth) : depth_(depth) {
  if (depth_ >= kMaxNesting) {
    throw LimitExceeded{
        fmt::format("functions, conditions and loops nest more than {} deep, which is the limit; a "
                    "function that calls itself cannot be imported",
                    kMaxNesting)};
  }
  ++depth_;
}

Library::Library(const pb::Graph& graph) {
  for (const pb::Function& function : graph.library().function()) {
    definitions_.emplace(function.signature().name(), &function);
  }
}

const pb::Function* Library::definition(const std::string& name) const {
  const auto found = definitions_.find(name);
  return found == definitions_.end() ? nullptr : found->second;
}

const Body& Library::function(const std::string& name) {
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  require(definition(name) != nullptr, "the file has no function named " + quote(name));
  const Nesting nesting(depth_);
  const Operations source(*definition(name));
  std::vector<const Operation*> roots;
  roots.reserve(source.all().size());
  for (const Operation& operation : source.all()) roots.push_back(&operation);
  Body body = build(source, std::move(roots), source.results(), {source.arguments().begin(), source.arguments().end()});
  body.set_arguments(source.arguments());
  return functions_.emplace(name, std::move(body)).first->second;
}

Body Library::cut(const Operations& graph, std::vector<std::string> results,
                  const std::unordered_set<std::string>& given) {
  std::vector<const Operation*> roots;
  for (const std::string& result : results) {
    if (!given.contains(result)) roots.push_back(graph.producer(result));
  }
  return build(graph, std::move(roots), std::move(results), given);
}

Body Library::build(const Operations& source, std::vector<const Operation*> roots, std::vector<std::string> results,
                    const std::unordered_set<std::string>& given) {
  std::vector<Operation> operations = reachable(source, std::move(roots), given);
  list_outputs(operations, results, given);
  for (Operation& operation : operations) {
    if (changes_variables(operation)) operation.outputs.push_back({Operation::kEffect, '^' + operation.name});
  }
  return make_body(structure_control_flow(std::move(operations)), std::move(results));
}

bool Library::changes_variables(const Operation& operation) {
  if (role_of(operation.type) == Role::kWrites) return true;
  if (definitions_.empty()) return false;
  std::vector<std::string> called = operation.attributes.all_functions();
  called.push_back(operation.type);
  return std::ranges::any_of(
      called, [&](const std::string& name) { return definition(name) != nullptr && !function(name).effects.empty(); });
}

}  // namespace kiln::tensorflow
