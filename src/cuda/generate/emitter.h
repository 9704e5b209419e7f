// Writes the code for "this value, at this position". Every kernel family gets its prologue and epilogue from here.
//
// A value made by one of the stage's light nodes is computed in place, from its operands at the positions that the
// node implies. Any other is loaded. The code expects `p` and `watch` in scope.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/generate/writer.h"

namespace kiln::cuda {

// An expression for each axis. With a width, it stands for that many cells along the last axis, from a multiple of it.
using Position = std::vector<std::string>;

// A variable that holds a Pack of the width asked for, or of one value for all lanes.
struct Lanes {
  std::string name;
  int width = 1;
};

// Whether `width` elements can be moved at once wherever a position allows that width.
bool is_vectorisable(const View& view, DType stored, int width);

class Emitter {
 public:
  Emitter(KernelWriter& out, const Stage& stage) : out_(out), graph_(out.graph()), stage_(stage) {}

  Lanes value(ValueId id, const Position& at, int width);
  // The operand's elements that meet `at` when it is broadcast to `shape`.
  Lanes broadcast_value(ValueId id, const Shape& shape, const Position& at, int width);
  // Supplies a value that the caller has computed, such as the main node's result.
  Lanes bind(ValueId id, const Position& at, const Lanes& lanes);
  // The value as a Pack of the type that `view` stores, and of the full width.
  std::string encode(ValueId id, const View& view, const Position& at, int width);
  void store(const Write& write, const Position& at, const std::string& pack, int width);

  // An expression for where a stored value's elements lie.
  std::string address(const View& view, const Shape& shape, const Position& at, int width);
  // An expression for a stored value's elements in their stored type, or in float if they are not adjacent.
  std::string load(const View& view, const Shape& shape, const Position& at, int width);

  Position unravel(const std::string& index, const Shape& shape);
  std::string declare(std::string_view type, int width);                          // An uninitialised Pack.
  Lanes lane_wise(std::string_view type, int width, const std::string& formula);  // The formula reads lane `e`.
  // The position in x that a row of op::GatherNd's or op::ScatterNd's indices names.
  Position indexed_position(const Node& node, const Position& row);

  KernelWriter& out() { return out_; }

 private:
  bool is_inside(ValueId id) const;
  Lanes compute(const Node& node, const Position& at, int width);
  Lanes read(ValueId id, const Position& at, int width);
  Lanes pointwise(const Node& node, const Position& at, int width);
  std::string narrowed(ValueId id, const Position& at, int width);
  Lanes rounded(DType dtype, const Lanes& lanes);
  std::string offset(const Ints& strides, const Shape& shape, const Position& at, int width);
  std::string load_from(const std::string& pointer, const View& view, DType stored, const Shape& shape,
                        const Position& at, int width);

  // In emit_movement.cpp.
  bool moves_packs(const Node& node, int width) const;
  Lanes one_lane_at_a_time(const Node& node, const Position& at, int width);
  Lanes movement(const Node& node, const Position& at, int width);
  Lanes reshape(const Node& node, const Position& at, int width);
  Lanes concat(const Node& node, const Position& at, int width);
  Lanes pad(const Node& node, const Position& at, int width);
  Lanes gather(const Node& node, const Position& at, int width);
  Lanes resize(const Node& node, const Position& at, int width);

  struct Known {
    Lanes lanes;
    int block = 0;
  };

  KernelWriter& out_;
  const Graph& graph_;
  const Stage& stage_;
  std::map<std::tuple<ValueId, Position, int>, Known> known_;
};

}  // namespace kiln::cuda
