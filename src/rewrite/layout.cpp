// Lets each value be stored with its axes in any order. A Transpose then costs nothing: it only renames the axes of
// what is stored. Most primitives work in whatever order their operands come, and elements move only where a primitive
// such as Conv, or an output, insists on the natural order and the stored one differs.
#include <algorithm>

#include "graph/copier.h"
#include "rewrite/axis_order.h"
#include "rewrite/fold.h"
#include "rewrite/passes.h"

namespace kiln::rewrite {
namespace {

bool treats_pixels_apart(const Node& node) {
  const auto* conv = node.as<op::Conv>();
  const auto all_are = [](const Ints& list, std::int64_t value) {
    return std::ranges::count(list, value) == std::ssize(list);
  };
  return conv != nullptr && all_are(conv->window.size, 1) && all_are(conv->window.strides, 1) &&
         all_are(conv->window.before, 0) && all_are(conv->window.after, 0);
}

// A dense layer takes its rows in any order, but needs each row whole.
bool can_work_in(const Order& order, const Node& node) {
  return !node.is<op::Conv>() || order.back() == std::ssize(order) - 1;
}

// The number of leading operands that share the result's axes, if the primitive can work in other orders; otherwise 0.
int flexible_operands(const Graph& graph, const Node& node) {
  if (node.is<op::Elementwise, op::Quantize, op::Dequantize, op::Concat>()) return static_cast<int>(node.inputs.size());
  if (node.is<op::Cast, op::Pad, op::Slice, op::Resize, op::Reduce, op::Softmax, op::Cumulate>()) return 1;
  if (treats_pixels_apart(node)) return 1;
  if (node.is<op::Gather>()) return graph.type(node.inputs[1]).rank() == 1 ? 1 : 0;
  if (node.is<op::Broadcast>()) return graph.shape(node.inputs[1]) == Shape{graph.type(node.output()).rank()} ? 1 : 0;
  return 0;
}

Op with_axes_in(const Order& order, Op op) {
  const Ints places = inverse(order);
  std::visit(
      [&](auto& primitive) {
        if constexpr (requires { primitive.axis; }) primitive.axis = static_cast<int>(places[primitive.axis]);
        if constexpr (requires { primitive.axes; }) primitive.axes = picked(places, primitive.axes);
      },
      op);
  if (auto* reduce = std::get_if<op::Reduce>(&op)) std::ranges::sort(reduce->axes);
  return op;
}

// For each value, an order that would spare one of its readers a move.
std::vector<std::optional<Order>> wished_orders(const Graph& graph) {
  std::vector<std::optional<Order>> wishes(graph.value_count());
  // An order that a Transpose asks for outranks the natural one, which is what an image's other readers fall back on.
  const auto wish = [&](ValueId value, const Order& order) {
    const bool open = !wishes[value] || std::ranges::is_sorted(*wishes[value]);
    if (open && std::ssize(order) == graph.type(value).rank()) wishes[value] = order;
  };
  const auto wish_natural = [&](ValueId value) { wish(value, natural_order(graph.type(value).rank())); };

  for (const Port& port : graph.outputs()) wish_natural(port.value);
  for (NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const std::optional<Order>& wanted = wishes[node.output()];
    if (node.inputs.empty() || node.is<op::ShapeOf>()) continue;
    const ValueId first = node.inputs[0];
    const int flexible = wanted && can_work_in(*wanted, node) ? flexible_operands(graph, node) : 0;
    for (int i = 0; i < flexible; ++i) wish(node.inputs[i], *wanted);
    if (wanted && node.is<op::Transpose>()) {
      wish(first, picked(node.as<op::Transpose>()->permutation, *wanted));
    } else if (const auto runs = wanted && node.is<op::Reshape>()
                                     ? regrouping(graph.shape(first), graph.shape(node.output()))
                                     : std::nullopt) {
      wish(first, order_of_runs(runs->from, sequence_of_runs(runs->to, *wanted), graph.shape(first)));
    } else if (flexible == 0) {
      std::ranges::for_each(node.inputs, wish_natural);
    }
  }
  return wishes;
}

class Layout {
 public:
  Layout(const Graph& source, std::vector<bool> fixed)
      : source_(source),
        fixed_(std::move(fixed)),
        wishes_(wished_orders(source)),
        copier_(source),
        forms_(source.value_count()) {}

  Graph run() {
    for (const Node& node : source_.nodes()) {
      copier_.work_on(node);
      if (fixed_[node.output()] || !place(node)) copy(node);
    }
    for (const Port& port : source_.outputs()) {
      copier_.work_on(source_.producer(port.value));
      restore(port.value);
    }
    return copier_.finish();
  }

 private:
  // One way in which a value is stored. A value's first form is the one that it was computed in.
  struct Form {
    Order order;
    Value stored;
  };

  int rank(ValueId value) const { return source_.type(value).rank(); }
  const Form& original(ValueId value) const { return forms_[value].front(); }

  const Form* form_like(ValueId value, const Order& order) const {
    const std::vector<Form>& forms = forms_[value];
    auto found = std::ranges::find(forms, order, &Form::order);
    if (found == forms.end()) {
      found = std::ranges::find_if(
          forms, [&](const Form& form) { return stores_alike(source_.shape(value), form.order, order); });
    }
    return found == forms.end() ? nullptr : &*found;
  }

  static Value reordered(const Form& form, const Shape& shape, const Order& order) {
    if (form.order == order) return form.stored;
    const Ints permutation = picked(inverse(form.order), order);
    if (!stores_alike(shape, form.order, order)) return transpose(form.stored, permutation);
    const Shape sizes = picked(form.stored.shape(), permutation);
    const bool spelled_out = std::ranges::count(sizes, kUnknown) <= 1 && std::ranges::count(sizes, 0) == 0;
    return spelled_out ? reshape(form.stored, sizes) : reshape(form.stored, dims_of(form.stored, permutation));
  }

  Value stored_in(const Order& order, ValueId value) {
    if (rank(value) == 0) return original(value).stored;
    if (rank(value) < std::ssize(order)) return widened(order, value);
    const Form* alike = form_like(value, order);
    if (alike && alike->order == order) return alike->stored;
    const Value stored = reordered(alike ? *alike : original(value), source_.shape(value), order);
    forms_[value].push_back({order, stored});
    return stored;
  }

  // An operand of lower rank is broadcast: it gains leading axes of size 1.
  Value widened(const Order& order, ValueId value) {
    if (std::ranges::is_sorted(order)) return restore(value);
    const int missing = static_cast<int>(order.size()) - rank(value);
    Form form = {natural_order(missing), unsqueeze(original(value).stored, natural_order(missing))};
    for (const std::int64_t axis : original(value).order) form.order.push_back(missing + axis);
    Shape shape = source_.shape(value);
    shape.insert(shape.begin(), missing, 1);
    return reordered(form, shape, order);
  }

  Value restore(ValueId value) {
    const Value natural = stored_in(natural_order(rank(value)), value);
    copier_.bind(value, natural);
    return natural;
  }

  void copy(const Node& node) {
    for (const ValueId input : node.inputs) restore(input);
    copier_.copy(node);
    for (const ValueId value : node.outputs) forms_[value] = {{natural_order(rank(value)), copier_[value]}};
  }

  bool place(const Node& node) {
    if (const auto* transpose = node.as<op::Transpose>()) {
      const Ints renamed = inverse(transpose->permutation);
      for (const Form& form : forms_[node.inputs[0]])
        forms_[node.output()].push_back({picked(renamed, form.order), form.stored});
      return true;
    }
    if (node.is<op::ShapeOf>()) {
      const Form& form = original(node.inputs[0]);
      if (std::ranges::is_sorted(form.order)) return false;
      forms_[node.output()] = {{{0}, dims_of(form.stored, inverse(form.order))}};
      return true;
    }
    if (node.is<op::Reshape>()) return place_reshape(node);
    const int flexible = flexible_operands(source_, node);
    if (flexible == 0) return false;
    const Order order = cheapest_order(node, flexible);
    if (std::ranges::is_sorted(order)) return false;

    std::vector<Value> operands;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      operands.push_back(i < flexible ? stored_in(order, node.inputs[i]) : restore(node.inputs[i]));
      const bool lists_every_axis = node.is<op::Pad, op::Broadcast>() && i > 0 && operands[i].rank() == 1;
      if (lists_every_axis) operands[i] = gather(operands[i], ints(copier_.target(), order), 0);
    }
    forms_[node.output()] = {{order, apply(with_axes_in(order, node.op), operands)}};
    return true;
  }

  // Of the orders that the operands come in, the one that moves the fewest tensors. A tie puts the move off.
  Order cheapest_order(const Node& node, int flexible) const {
    constexpr std::size_t kMaxCandidates = 4;
    const ValueId result = node.output();
    std::vector<ValueId> movable(node.inputs.begin(), node.inputs.begin() + flexible);
    std::erase_if(movable, [&](ValueId value) { return fixed_[value] || rank(value) < rank(result); });
    std::vector<Order> candidates;
    const auto consider = [&](const Order& order) {
      const bool is_new = !std::ranges::is_sorted(order) && std::ranges::count(candidates, order) == 0;
      if (is_new && can_work_in(order, node) && candidates.size() < kMaxCandidates) candidates.push_back(order);
    };
    // An image on its way to a convolution is resized channels last, as back ends do that best.
    if (node.is<op::Resize>() && wishes_[result]) consider(*wishes_[result]);
    for (const ValueId value : movable) consider(original(value).order);
    candidates.push_back(natural_order(rank(result)));

    return std::ranges::min(candidates, {}, [&](const Order& order) {
      auto moves = std::ranges::count_if(movable, [&](ValueId value) { return !form_like(value, order); });
      if (wishes_[result] && !stores_alike(source_.shape(result), *wishes_[result], order)) ++moves;
      // A softmax is much faster along the innermost axis.
      const bool strided = node.is<op::Softmax>() && node.as<op::Softmax>()->axis != order.back();
      return std::pair(moves, strided);
    });
  }

  // Splitting and merging axes works in any order that keeps each run of them together.
  bool place_reshape(const Node& node) {
    const ValueId from = node.inputs[0];
    const ValueId to = node.output();
    const auto runs = regrouping(source_.shape(from), source_.shape(to));
    if (!runs) return false;
    const auto order_before = [&](const Ints& sequence) {
      return order_of_runs(runs->from, sequence, source_.shape(from));
    };
    Ints sequence = sequence_of_runs(runs->from, original(from).order);
    // If the elements have to move, they may as well go where they are wanted next.
    if (!form_like(from, order_before(sequence)) && wishes_[to]) sequence = sequence_of_runs(runs->to, *wishes_[to]);
    if (std::ranges::is_sorted(sequence)) return false;

    Order order = order_of_runs(runs->to, sequence, source_.shape(to));
    if (wishes_[to] && stores_alike(source_.shape(to), *wishes_[to], order)) order = *wishes_[to];
    forms_[to] = {{order, reshape(stored_in(order_before(sequence), from), picked(source_.shape(to), order))}};
    return true;
  }

  const Graph& source_;
  const std::vector<bool> fixed_;
  const std::vector<std::optional<Order>> wishes_;
  Copier copier_;
  std::vector<std::vector<Form>> forms_;
};

}  // namespace

std::optional<Graph> sink_transposes(const Graph& graph, Budget& /*budget*/) {
  const auto is_transpose = [](const Node& node) { return node.is<op::Transpose>(); };
  if (std::ranges::none_of(graph.nodes(), is_transpose)) return std::nullopt;
  return Layout(graph, fixed_values(graph)).run();
}

}  // namespace kiln::rewrite
