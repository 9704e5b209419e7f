#include "import/tensorflow/structure.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/tensorflow/body.h"

namespace kiln::tensorflow {
namespace {

constexpr int kNone = -1;

// Also true of RefSwitch and the like, which pass variables.
bool is(const Operation& operation, std::string_view type) {
  const std::string_view own = operation.type;
  return own == type || (own.starts_with("Ref") && own.substr(3) == type);
}

// Where a tensor exists: at the top, in a loop, or in one branch of a condition.
struct Place {
  int construct = kNone;
  int branch = 0;  // 1 where the predicate is true.
};

// A condition or a loop. Each Switch starts a condition; those whose branches meet are united.
struct Construct {
  int united_with = kNone;
  Place parent;
  int depth = 1;
  std::string predicate;  // Before any Identity or Switch, so that it can be compared. Empty for a loop.

  std::vector<int> switches;
  std::vector<int> merges;
  std::vector<int> exits;
  std::array<std::vector<Operation>, 2> members;  // By branch.
};

// An Identity in place of an operation that only routes its first input to output `index`.
Operation as_identity(const Operation& operation, int index) {
  Operation identity{.name = operation.name, .type = "Identity", .inputs = {operation.inputs[0]}};
  for (const Operation::Output& output : operation.outputs) {
    if (output.index == index) identity.outputs.push_back({0, output.name});
  }
  return identity;
}

// Gives both bodies the same arguments: `arguments`, then all else that either reads. Returns the latter.
std::vector<std::string> share_arguments(Body& first, Body& second, std::vector<std::string> arguments) {
  const auto own = std::ssize(arguments);
  std::unordered_set<std::string> seen(arguments.begin(), arguments.end());
  for (const Body* body : {&first, &second}) {
    for (const std::string& name : body->arguments) {
      if (seen.insert(name).second) arguments.push_back(name);
    }
  }
  first.arguments = second.arguments = arguments;
  return {arguments.begin() + own, arguments.end()};
}

void attach_bodies(Operation& operation, Body first, Body second) {
  if (!first.effects.empty() || !second.effects.empty()) {
    operation.outputs.push_back({Operation::kEffect, '^' + operation.name});
  }
  operation.bodies = {std::make_shared<Body>(std::move(first)), std::make_shared<Body>(std::move(second))};
}

class Structure {
 public:
  explicit Structure(std::vector<Operation> operations) : operations_(std::move(operations)) {
    for (const Operation& operation : operations_) index_.emplace(operation.name, index_.size());
    places_.resize(operations_.size());
    owners_.resize(operations_.size(), kNone);
    for (int i = 0; i < std::ssize(operations_); ++i) locate(i);
  }

  std::vector<Operation> gather() {
    for (int i = 0; i < std::ssize(operations_); ++i) enrol(i);
    std::vector<int> order(constructs_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return constructs_[i].depth; });
    for (const int i : order) {
      Construct& construct = constructs_[i];
      if (construct.united_with != kNone) continue;
      if (construct.predicate.empty()) {
        members(construct.parent).push_back(make_loop(construct));
      } else if (!construct.merges.empty()) {
        members(construct.parent).push_back(make_condition(construct));
      } else {
        dissolve(construct);
      }
    }
    return std::move(top_);
  }

 private:
  int producer(std::string_view tensor) const {
    const auto found = index_.find(TensorName(tensor).node);
    return found == index_.end() ? kNone : found->second;
  }

  bool comes_from(std::string_view tensor, std::string_view type) const {
    return producer(tensor) != kNone && is(operations_[producer(tensor)], type);
  }

  int find(int construct) {
    int root = construct;
    while (root != kNone && constructs_[root].united_with != kNone) root = constructs_[root].united_with;
    while (construct != root) construct = std::exchange(constructs_[construct].united_with, root);
    return root;
  }

  int depth(Place place) const { return place.construct == kNone ? 0 : constructs_[place.construct].depth; }
  Place parent(Place place) const { return place.construct == kNone ? place : constructs_[place.construct].parent; }
  bool is_loop(int construct) const { return construct != kNone && constructs_[construct].predicate.empty(); }

  std::vector<Operation>& members(Place place) {
    return place.construct == kNone ? top_ : constructs_[find(place.construct)].members[place.branch];
  }

  Place place_of(std::string_view tensor) const {
    const int i = producer(tensor);
    if (i == kNone) return {};
    const bool branches = is(operations_[i], "Switch") && owners_[i] != kNone && !is_loop(owners_[i]);
    return branches ? Place{owners_[i], std::min(TensorName(tensor).index, 1)} : places_[i];
  }

  // The place of an operation that reads from both: the inner one.
  Place meet(Place a, Place b) {
    if (depth(a) < depth(b)) std::swap(a, b);
    const Place inner = a;
    while (depth(a) > depth(b)) a = parent(a);
    for (; find(a.construct) != find(b.construct); a = parent(a), b = parent(b)) {
      const std::string& predicate = constructs_[a.construct].predicate;
      if (!predicate.empty() && predicate == constructs_[b.construct].predicate) {
        const int root = find(b.construct);
        constructs_[find(a.construct)].united_with = root;
      }
    }
    return inner;
  }

  int open(Place parent, std::string predicate) {
    if (depth(parent) >= kMaxNesting) {
      throw LimitExceeded{fmt::format("conditions and loops nest more than {} deep, which is the limit", kMaxNesting)};
    }
    constructs_.push_back({.parent = parent, .depth = depth(parent) + 1, .predicate = std::move(predicate)});
    return static_cast<int>(constructs_.size()) - 1;
  }

  std::string origin_of(std::string tensor) const {
    for (int step = 0; step < 4 * kMaxNesting && producer(tensor) != kNone; ++step) {
      const Operation& operation = operations_[producer(tensor)];
      const bool passes = is(operation, "Identity") || is(operation, "Switch") || is(operation, "Enter");
      if (!passes || operation.inputs.empty()) break;
      tensor = operation.inputs[0];
    }
    return '=' + tensor;
  }

  bool is_loop_variable(const Operation& operation) const {
    return is(operation, "Merge") && operation.inputs.size() == 2 && comes_from(operation.inputs[0], "Enter") &&
           comes_from(operation.inputs[1], "NextIteration");
  }

  // Which of a Merge's two inputs is the true branch's, if they are the branches of one condition.
  std::optional<int> true_input(const Operation& merge) const {
    if (merge.inputs.size() != 2) return std::nullopt;
    const std::array places = {place_of(merge.inputs[0]), place_of(merge.inputs[1])};
    const int inner = depth(places[1]) > depth(places[0]) ? 1 : 0;
    if (places[inner].construct == kNone || is_loop(places[inner].construct)) return std::nullopt;
    if (depth(places[0]) == depth(places[1]) &&
        (places[0].branch == places[1].branch ||
         constructs_[places[0].construct].predicate != constructs_[places[1].construct].predicate)) {
      return std::nullopt;
    }
    return places[inner].branch == 1 ? inner : 1 - inner;
  }

  void locate(int i) {
    const Operation& operation = operations_[i];
    Place place;
    for (const std::string& input : operation.inputs) place = meet(place, place_of(input));
    for (const std::string& control : operation.controls) {
      if (producer(control) != kNone) place = meet(place, places_[producer(control)]);
    }
    const std::size_t inputs = operation.inputs.size();
    if (is(operation, "Enter") && inputs == 1) {
      const auto [frame, is_new] = frames_.try_emplace(operation.attributes.text("frame_name"));
      if (is_new) frame->second = open(place, "");
      meet(place, constructs_[frame->second].parent);
      place = {frame->second};
    } else if (is(operation, "Switch") && inputs == 2) {
      const bool of_loop = is_loop(place.construct) && comes_from(operation.inputs[1], "LoopCond");
      owners_[i] = of_loop ? place.construct : open(place, origin_of(operation.inputs[1]));
    } else if (is_loop_variable(operation) && is_loop(place.construct)) {
      owners_[i] = place.construct;
    } else if ((is(operation, "Merge") && true_input(operation)) ||
               (is(operation, "Exit") && inputs == 1 && is_loop(place.construct))) {
      owners_[i] = place.construct;
      place = parent(place);
    }
    places_[i] = place;
  }

  void enrol(int i) {
    const Operation& operation = operations_[i];
    if (owners_[i] != kNone) {
      Construct& owner = constructs_[find(owners_[i])];
      (is(operation, "Switch") ? owner.switches : is(operation, "Merge") ? owner.merges : owner.exits).push_back(i);
      return;
    }
    const bool routes = is(operation, "Enter") || is(operation, "NextIteration") || is(operation, "LoopCond");
    members(places_[i]).push_back(routes && operation.inputs.size() == 1 ? as_identity(operation, 0) : operation);
  }

  Operation make_condition(Construct& construct) {
    Operation condition{.name = operations_[construct.merges[0]].name, .type = "If"};
    std::array<std::vector<std::string>, 2> results;
    for (const int i : construct.merges) {
      const Operation& merge = operations_[i];
      const std::optional<int> taken = true_input(merge);
      require(taken.has_value(), "the graph has a cycle through " + quote(merge.name));
      if (std::ranges::count(merge.outputs, 0, &Operation::Output::index) == 0) continue;
      condition.outputs.push_back({static_cast<int>(results[0].size()), merge.name});
      results[1].push_back(merge.inputs[*taken]);
      results[0].push_back(merge.inputs[1 - *taken]);
    }
    std::array<Body, 2> branches;
    for (const int branch : {0, 1}) {
      for (const int i : construct.switches) construct.members[branch].push_back(as_identity(operations_[i], branch));
      branches[branch] = make_body(std::move(construct.members[branch]), results[branch]);
    }
    condition.inputs = share_arguments(branches[1], branches[0], {});
    condition.inputs.insert(condition.inputs.begin(), operations_[construct.switches[0]].inputs[1]);
    attach_bodies(condition, std::move(branches[1]), std::move(branches[0]));
    return condition;
  }

  Operation make_loop(Construct& construct) {
    require(!construct.switches.empty(),
            "a loop is incomplete; if the graph is cut inside one, cut it before the loop or after it");
    const std::string& test = operations_[construct.switches[0]].inputs[1];
    Operation loop{.name = test, .type = "While"};
    std::vector<std::string> variables;
    std::vector<std::string> updates;
    std::unordered_map<std::string_view, int> positions;
    for (const int i : construct.merges) {
      const Operation& merge = operations_[i];
      const Operation& enter = operations_[producer(merge.inputs[0])];
      require(!enter.inputs.empty(), quote(enter.name) + " has no input");
      positions.emplace(merge.name, variables.size());
      variables.push_back(merge.name);
      updates.push_back(merge.inputs[1]);
      loop.inputs.push_back(enter.inputs[0]);
    }
    for (const int i : construct.exits) {
      const Operation& exit = operations_[i];
      const bool switched = comes_from(exit.inputs[0], "Switch") && owners_[producer(exit.inputs[0])] != kNone;
      const auto position =
          switched ? positions.find(operations_[producer(exit.inputs[0])].inputs[0]) : positions.end();
      require(position != positions.end(), quote(exit.name) + " is not the end of one of its loop's variables");
      if (!exit.outputs.empty()) loop.outputs.push_back({position->second, exit.name});
    }
    std::vector<Operation>& inside = construct.members[0];
    for (const int i : construct.switches) inside.push_back(as_identity(operations_[i], 1));
    Body body = make_body(inside, updates);
    for (Operation& operation : inside) {
      std::erase_if(operation.outputs, [](const auto& output) { return output.index == Operation::kEffect; });
    }
    Body condition = make_body(std::move(inside), {test});
    for (const std::string& invariant : share_arguments(condition, body, variables)) {
      loop.inputs.push_back(invariant);
      body.results.push_back(invariant);
    }
    body.set_arguments(body.arguments);
    attach_bodies(loop, std::move(condition), std::move(body));
    return loop;
  }

  // A branch that never rejoins, as when the graph is cut inside it, can still be taken if its predicate is constant.
  void dissolve(Construct& construct) {
    std::vector<Operation>& outside = members(construct.parent);
    for (const int i : construct.switches) outside.push_back(operations_[i]);
    for (std::vector<Operation>& branch : construct.members) std::ranges::move(branch, std::back_inserter(outside));
  }

  std::vector<Operation> operations_;
  std::unordered_map<std::string_view, int> index_;
  std::vector<Place> places_;  // Of each operation's outputs; for a condition's Switch, of its inputs.
  std::vector<int> owners_;    // The construct of each Switch, Merge and Exit.
  std::vector<Construct> constructs_;
  std::map<std::string, int> frames_;
  std::vector<Operation> top_;
};

}  // namespace

std::vector<Operation> structure_control_flow(std::vector<Operation> operations) {
  const auto routes = [](const Operation& operation) { return is(operation, "Switch") || is(operation, "Enter"); };
  if (std::ranges::none_of(operations, routes)) return operations;
  return Structure(std::move(operations)).gather();
}

}  // namespace kiln::tensorflow
