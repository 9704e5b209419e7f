#include "cuda/generate/formulas.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plan/fusion.h"
#include "reference/evaluate.h"

namespace kiln::cuda {
namespace {

// Unrolling puts all of a window's loads in flight at once.
constexpr std::int64_t kMaxUnrolledTerms = 27;
constexpr int kMaxDotWidth = 4;

const Window& window_of(const Node& node) {
  if (const auto* pool = node.as<op::Pool>()) return pool->window;
  return node.is<op::Conv>() ? node.as<op::Conv>()->window : node.as<op::ConvTranspose>()->window;
}

Shape sizes_along(const Shape& shape, const Ints& axes) {
  Shape sizes;
  for (const std::int64_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

Shape index_rows(const Graph& graph, const Node& scatter) {
  const Shape& indices = graph.shape(scatter.inputs[1]);
  return {indices.begin(), indices.end() - 1};
}

class FormulaWriter {
 public:
  FormulaWriter(Emitter& emitter, const Node& node, const Position& at, int width, int parts)
      : emit_(emitter),
        out_(emitter.out()),
        graph_(out_.graph()),
        node_(node),
        at_(at),
        width_(width),
        parts_(parts),
        input_(graph_.type(node.inputs[0])),
        type_(computed_name(input_.dtype)),
        depth_(workload_of(graph_, node).depth) {}

  void write(const ResultSink& sink) {
    if (const auto* softmax = node_.as<op::Softmax>()) return write_softmax(*softmax, sink);
    sink(at_, result(), "part == 0");
  }

 private:
  // One term of a fold: an expression in the lane `e` and the running value `total`, and when it counts.
  struct Term {
    std::string next;
    std::string counts = "true";
  };
  using TermWriter = std::function<Term(const std::string& index)>;

  struct Fold {
    std::string_view type;
    std::string start;
    std::string_view combine;  // Joins the totals of threads.
    int width;
  };

  // Terms that do not count are loaded all the same, from a clamped position: branches would serialise the loads.
  Lanes fold(const Fold& how, const TermWriter& write_term) {
    Lanes totals = emit_.lane_wise(how.type, how.width, how.start);
    const std::int64_t rounds = ceil_div(depth_, parts_);
    const bool unrolls = !out_.context().general && rounds <= kMaxUnrolledTerms;
    const std::string depth = out_.size(depth_);
    const std::string round = out_.fresh();
    out_.open(R"(_Pragma("unroll{0}") for (Index {1} = 0; {1} < {2}; {1} += {3}))", unrolls ? "" : " 4", round, depth,
              parts_);
    const Term term = write_term(out_.let("Index", "min(Index({} + part), {} - 1)", round, depth));
    const std::string counts = out_.let("bool", "{} + part < {} && {}", round, depth, term.counts);
    out_.open(R"(_Pragma("unroll") for (int e = 0; e < {}; ++e))", how.width);
    out_.line("const auto total = {}[e];", totals.name);
    out_.line("{}[e] = {} ? {} : total;", totals.name, counts, term.next);
    out_.close();
    out_.close();
    if (parts_ == 1) return totals;
    return emit_.lane_wise(
        how.type, how.width,
        fmt::format("across<{}>({}[e], [](auto a, auto b) {{ return {}(a, b); }})", parts_, totals.name, how.combine));
  }

  Fold sum(std::string_view type) const { return {type, "0", "scalar::add", width_}; }
  Fold product() const { return {type_, "1", "scalar::mul", width_}; }
  Fold maximum() const { return {type_, fmt::format("scalar::lowest<{}>()", type_), "scalar::max", width_}; }
  Fold minimum() const { return {type_, fmt::format("scalar::highest<{}>()", type_), "scalar::min", width_}; }
  // Integers are averaged in 64 bits, so that the sum does not wrap.
  std::string_view mean_type() const {
    return is_float(input_.dtype) ? type_ : input_.dtype == DType::kUInt64 ? "u64" : "i64";
  }

  static Term combined(const Fold& how, const Lanes& x, std::string counts = "true") {
    return {fmt::format("{}<{}>(total, {}[e])", how.combine, how.type, x.name), std::move(counts)};
  }
  static Term multiply_add(const Lanes& a, const Lanes& b, std::string counts = "true") {
    return {fmt::format("scalar::add(total, scalar::mul({}[e], {}[e]))", a.name, b.name), std::move(counts)};
  }

  Lanes divided(const Lanes& total, const std::string& count) {
    return emit_.lane_wise(type_, width_, fmt::format("scalar::div<{}>({}[e], {})", mean_type(), total.name, count));
  }

  Lanes x_at(const Position& at) { return emit_.value(node_.inputs[0], at, width_); }

  Lanes result() {
    if (const auto* pool = node_.as<op::Pool>()) return pooled(*pool);
    if (const auto* reduce = node_.as<op::Reduce>()) return reduced(*reduce);
    if (const auto* cumulate = node_.as<op::Cumulate>()) return cumulated(*cumulate);
    if (const auto* scatter = node_.as<op::ScatterNd>()) return scattered(*scatter);
    if (node_.is<op::MatMul>()) return multiplied();
    if (!is_convolution(node_)) bug(fmt::format("{} reached the GPU back end", name_of(node_.op)));
    const Lanes products = is_depthwise(graph_, node_) ? depthwise() : convolved();
    const Lanes bias = emit_.value(node_.inputs[2], {at_.back()}, width_);
    return emit_.lane_wise(type_, width_, fmt::format("scalar::add({}[e], {}[e])", products.name, bias.name));
  }

  struct Tap {
    Position at;                      // Clamped to the input.
    std::string inside = "true";      // Whether it lay in the input.
    std::string not_beyond = "true";  // Whether it lay before the padding's end.
  };

  Tap window_tap(const Position& tap) {
    const Window& window = window_of(node_);
    Tap result{.at = at_};
    for (int axis = 0; axis < window.rank(); ++axis) {
      const std::int64_t stride = window.strides[axis];
      const std::string before = out_.size(window.before[axis]);
      const std::string extent = out_.size(input_.shape[axis + 1]);
      const std::string reach = fmt::format("({} * {} - {})", tap[axis], window.dilations[axis], before);
      std::string cell;
      if (node_.is<op::ConvTranspose>()) {
        const std::string scaled = out_.let("Index", "{} - {}", at_[axis + 1], reach);
        cell = out_.let("Index", "{0} % {1} == 0 ? {0} / {1} : -1", scaled, stride);
      } else {
        cell = out_.let("Index", "{} * {} + {}", at_[axis + 1], stride, reach);
      }
      result.at[axis + 1] = out_.let("Index", "clamp_index({}, {})", cell, extent);
      result.inside += fmt::format(" && Unsigned({}) < {}", cell, extent);
      result.not_beyond += fmt::format(" && {} < {} + {}", cell, extent, out_.size(window.after[axis]));
    }
    return result;
  }

  Lanes pooled(const op::Pool& pool) {
    const bool is_mean = pool.kind != op::Pool::Kind::kMax;
    const Fold how = is_mean ? sum(mean_type()) : maximum();
    Lanes total = fold(how, [&](const std::string& index) {
      const Tap tap = window_tap(emit_.unravel(index, pool.window.size));
      return combined(how, x_at(tap.at), tap.inside);
    });
    if (!is_mean) return total;
    const Lanes count = fold({"int", "0", "scalar::add", 1}, [&](const std::string& index) {
      const Tap tap = window_tap(emit_.unravel(index, pool.window.size));
      return Term{"total + 1", pool.kind == op::Pool::Kind::kMean ? tap.inside : tap.not_beyond};
    });
    return divided(total, count.name + "[0]");
  }

  Lanes depthwise() {
    const std::string weights =
        out_.pointer(depthwise_weights(out_.context(), *graph_.constant(node_.inputs[1])), "float");
    return fold(sum(type_), [&](const std::string& index) {
      const Tap tap = window_tap(emit_.unravel(index, window_of(node_).size));
      const Lanes x = x_at(tap.at);
      const std::string weight =
          out_.let("auto", "load<{}>({} + {} * {} + {})", width_, weights, index, input_.shape.back(), at_.back());
      return multiply_add(x, {weight, width_}, tap.inside);
    });
  }

  // One output channel. The lanes run along the input channels instead.
  Lanes convolved() {
    const Shape& filter = graph_.shape(node_.inputs[1]);
    const std::int64_t groups =
        std::max<std::int64_t>(input_.shape.back() / std::max<std::int64_t>(filter.back(), 1), 1);
    const int dot = power_of_two_in(filter.back(), kMaxDotWidth);
    Shape terms(filter.begin() + 1, filter.end());
    terms.back() /= dot;
    const Lanes totals = fold({type_, "0", "scalar::add", dot}, [&](const std::string& index) {
      Position term = emit_.unravel(index, terms);
      term.back() = out_.let("Index", "{} * {}", term.back(), dot);
      Tap tap = window_tap(term);
      tap.at.back() =
          out_.let("Index", "{} / {} * {} + {}", at_.back(), filter[0] / groups, filter.back(), term.back());
      term.insert(term.begin(), at_.back());
      const Lanes x = emit_.value(node_.inputs[0], tap.at, dot);
      return multiply_add(x, emit_.value(node_.inputs[1], term, dot), tap.inside);
    });
    std::string total = totals.name + "[0]";
    for (int lane = 1; lane < dot; ++lane) total = fmt::format("scalar::add({}, {}[{}])", total, totals.name, lane);
    return emit_.lane_wise(type_, 1, total);
  }

  Lanes multiplied() {
    return fold(sum(type_), [&](const std::string& index) {
      const auto operand = [&](int which, std::size_t summed_axis, int width) {
        Position at = at_;
        Shape shape = graph_.shape(node_.output());
        at[summed_axis] = index;
        shape[summed_axis] = depth_;
        return emit_.broadcast_value(node_.inputs[which], shape, at, width);
      };
      const Lanes a = operand(0, at_.size() - 1, 1);
      return multiply_add(a, operand(1, at_.size() - 2, width_));
    });
  }

  Lanes reduced(const op::Reduce& reduce) {
    using Kind = op::Reduce::Kind;
    const auto x_of_term = [&](const std::string& index) {
      const Position term = emit_.unravel(index, sizes_along(input_.shape, reduce.axes));
      Position at = at_;
      for (std::size_t i = 0; i < term.size(); ++i) at[reduce.axes[i]] = term[i];
      return x_at(at);
    };
    if (reduce.kind == Kind::kArgMin || reduce.kind == Kind::kArgMax) {
      const Lanes best = fold({"Ranked", "Ranked::none()", "first_of", width_}, [&](const std::string& index) {
        return Term{fmt::format("first_of(total, {{scalar::is_nan({0}[e]) ? ~0ULL : {1}rank_key({0}[e]), {2}}})",
                                x_of_term(index).name, reduce.kind == Kind::kArgMin ? "~" : "", index)};
      });
      return emit_.lane_wise("i64", width_, best.name + "[e].index");
    }
    const Fold how = reduce.kind == Kind::kMin       ? minimum()
                     : reduce.kind == Kind::kMax     ? maximum()
                     : reduce.kind == Kind::kProduct ? product()
                                                     : sum(reduce.kind == Kind::kMean ? mean_type() : type_);
    const Lanes total = fold(how, [&](const std::string& index) { return combined(how, x_of_term(index)); });
    return reduce.kind == Kind::kMean ? divided(total, out_.size(depth_)) : total;
  }

  Position along(int axis, const std::string& index) const {
    Position at = at_;
    at[axis] = index;
    return at;
  }

  Lanes cumulated(const op::Cumulate& cumulate) {
    const Fold how = cumulate.product ? product() : sum(type_);
    return fold(how, [&](const std::string& index) {
      return combined(how, x_at(along(cumulate.axis, index)),
                      fmt::format("{} {}{} {}", index, cumulate.reverse ? '>' : '<', cumulate.exclusive ? "" : "=",
                                  at_[cumulate.axis]));
    });
  }

  // Each result looks through all the updates for its own, so that no two threads write one cell.
  Lanes scattered(const op::ScatterNd& scatter) {
    static constexpr std::array<std::string_view, 5> kCombine{"", "add", "mul", "min", "max"};
    return fold({type_, x_at(at_).name + "[e]", "", width_}, [&](const std::string& index) {
      Position row = emit_.unravel(index, index_rows(graph_, node_));
      const Position target = emit_.indexed_position(node_, row);
      Term term;
      for (std::size_t axis = 0; axis < target.size(); ++axis)
        term.counts += fmt::format(" && {} == {}", target[axis], at_[axis]);
      row.insert(row.end(), at_.begin() + std::ssize(target), at_.end());
      term.next = emit_.value(node_.inputs[2], row, width_).name + "[e]";
      if (scatter.combine != op::ScatterNd::Combine::kReplace) {
        term.next =
            fmt::format("scalar::{}(total, {})", kCombine.at(static_cast<std::size_t>(scatter.combine)), term.next);
      }
      return term;
    });
  }

  void write_softmax(const op::Softmax& softmax, const ResultSink& sink) {
    const auto x_of = [&](const std::string& index) { return x_at(along(softmax.axis, index)); };
    const Lanes peak = fold(maximum(), [&](const std::string& index) { return combined(maximum(), x_of(index)); });
    const Lanes total = fold(sum(type_), [&](const std::string& index) {
      return Term{fmt::format("total + scalar::exp({}[e] - {}[e])", x_of(index).name, peak.name)};
    });
    const std::string index = out_.fresh();
    out_.open(R"(_Pragma("unroll 4") for (Index {0} = part; {0} < {1}; {0} += {2}))", index, out_.size(depth_), parts_);
    const std::string shifted = fmt::format("{}[e] - {}[e]", x_of(index).name, peak.name);
    const std::string formula = softmax.logarithm ? fmt::format("{} - scalar::log({}[e])", shifted, total.name)
                                                  : fmt::format("scalar::exp({}) / {}[e]", shifted, total.name);
    sink(along(softmax.axis, index), emit_.lane_wise(type_, width_, formula), "true");
    out_.close();
  }

  Emitter& emit_;
  KernelWriter& out_;
  const Graph& graph_;
  const Node& node_;
  const Position& at_;
  const int width_;
  const int parts_;
  const TensorType& input_;
  const std::string_view type_;
  const std::int64_t depth_;
};

}  // namespace

bool is_depthwise(const Graph& graph, const Node& node) {
  const Tensor* weights = is_convolution(node) ? graph.constant(node.inputs[1]) : nullptr;
  return weights != nullptr && (weights->dtype() == DType::kFloat32 || weights->dtype() == DType::kFloat16) &&
         weights->shape().back() == 1 && weights->shape()[0] == graph.shape(node.inputs[0]).back();
}

WeightSource depthwise_weights(const KernelContext& context, const Tensor& weights) {
  const std::int64_t channels = weights.shape()[0];
  return {fmt::format("{}-depthwise{}", context.constants->of(weights).digest, channels),
          weights.size() * sizeof(float), [=](std::span<std::byte> into) {
            const Tensor rows = converted(weights, DType::kFloat32).reshaped({channels, weights.size() / channels});
            std::memcpy(into.data(), evaluate(op::Transpose{{1, 0}}, std::span(&rows, 1))[0].data(), into.size());
          }};
}

Workload workload_of(const Graph& graph, const Node& main) {
  const Shape& input = graph.shape(main.inputs[0]);
  const int last = static_cast<int>(input.size()) - 1;
  Workload work{.items = graph.shape(main.output())};
  if (is_convolution(main) || main.is<op::Pool>()) work.depth = element_count(window_of(main).size);
  if (is_convolution(main) && !is_depthwise(graph, main)) {
    const std::int64_t channels = graph.shape(main.inputs[1]).back();
    work.depth *= channels / power_of_two_in(channels, kMaxDotWidth);
    work.packs = false;
  } else if (main.is<op::MatMul>()) {
    work.depth = input.back();
  } else if (const auto* reduce = main.as<op::Reduce>()) {
    work.depth = element_count(sizes_along(input, reduce->axes));
  } else if (const auto* softmax = main.as<op::Softmax>()) {
    work.depth = std::exchange(work.items[softmax->axis], 1);
  } else if (const auto* cumulate = main.as<op::Cumulate>()) {
    work.depth = input[cumulate->axis];
    work.packs = cumulate->axis != last;
  } else if (main.is<op::ScatterNd>()) {
    work.depth = element_count(index_rows(graph, main));
    work.packs = graph.shape(main.inputs[1]).back() <= last;
    work.shares = false;
  }
  return work;
}

void emit_main(Emitter& emitter, const Node& main, const Position& at, int width, int parts, const ResultSink& sink) {
  FormulaWriter(emitter, main, at, width, parts).write(sink);
}

}  // namespace kiln::cuda
