// What a name in a TensorFlow graph stands for. Only tensors reach the IR; the rest is resolved while importing.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "graph/builder.h"

namespace kiln::tensorflow {

// Something that may be passed along, but not computed with.
struct Opaque {
  std::string why;  // The error for whatever tries.
  std::string hint;
};

// A variable is a constant with its saved value, unless the model both changes it and uses it.
class Variable {
 public:
  Variable(std::string name, bool is_resource, std::function<Value(Graph&)> load)
      : name_(std::move(name)), is_resource_(is_resource), load_(std::move(load)) {}

  bool is_resource() const { return is_resource_; }  // Passed by handle. The older kind stands for its own value.
  Value read(Graph& graph);
  void write();

 private:
  void refuse_state() const;

  std::string name_;
  bool is_resource_;
  std::function<Value(Graph&)> load_;
  bool is_read_ = false;
  bool is_written_ = false;
};

// A TensorList, or the flow of a TensorArray, whose elements have one shape.
struct List {
  struct Writes {
    Value indices;  // int64[k]
    Value rows;     // [k, element...]
  };

  DType dtype = DType::kFloat32;
  Value length;                        // int64 scalar
  std::optional<Value> rows;           // [length, element...]. Empty until a write shows the elements' shape.
  std::optional<Value> element_shape;  // As stated, with -1 for a free size.
  bool grows = false;                  // A write past the end lengthens it.
  // In the body of a loop that only fills the list, writes are noted, and the loop stacks them.
  const void* filler = nullptr;  // Tells that loop's variables apart. Null elsewhere.
  std::optional<Writes> noted;
};

// Random numbers from `low` up to, but short of, `high`. Dropout that is switched off does not depend on them.
struct Uniform {
  Value low;
  Value high;
  Value shape;
};

// A tensor between SpaceToBatchND and BatchToSpaceND, which is how TensorFlow spells a dilated convolution.
struct Blocked {
  Value value;
  Ints block;  // For each axis.
  // The same steps done without blocks, on an input trimmed by the crops that BatchToSpaceND will ask for.
  std::function<Value(Value crops)> unblocked;
  int steps = 0;
};

using Item = std::variant<Opaque, Value, std::shared_ptr<Variable>, List, Uniform, Blocked>;

Value tensor_in(const Item& item, Graph& graph);  // Throws Error if it is not one.

// The item with `move` applied to each value that it holds, as when it enters a subgraph.
Item map_values(Item item, const std::function<Value(Value)>& move);

// x itself, but a run in which `holds` is not all true fails, naming the current node and `reason`.
Value guarded(Value x, Value holds, const std::string& reason);

[[noreturn]] void refuse_randomness();

}  // namespace kiln::tensorflow
