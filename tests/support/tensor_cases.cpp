#include <cmath>
#include <limits>

#include "tests/support/cases.h"

namespace kiln::test {
namespace {

using enum DType;
using Domain = FunctionInfo::Domain;
using Reduce = op::Reduce::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr std::array kFunctions = {
#define KILN_ENUMERATOR(id, ...) Fn::id,
    KILN_FUNCTIONS(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
};

bool takes(Domain domain, DType dtype) {
  if (is_float(dtype)) return domain != Domain::kIntegers && domain != Domain::kBits;
  return dtype == kBool ? domain == Domain::kBits || domain == Domain::kAll : domain != Domain::kFloats;
}

Value listed(Sketch& s, DType dtype, const Shape& shape, const std::vector<double>& values) {
  return s.input(tensor_of({dtype, shape}, values));
}

Value count(Sketch& s, std::int64_t value) { return scalar_constant(s.graph(), kInt64, static_cast<double>(value)); }

// Every function of `arity` that takes the type. Floats stay inside each function's domain; integers include zeros.
void functions(Sketch& s, DType dtype, int arity) {
  const Shape shape = {3, 37};
  const bool real = is_float(dtype);
  const Value any = real ? s.exact_input(shape, dtype, -3, 3) : s.input(shape, dtype);
  const Value small = s.exact_input(shape, dtype, -0.9, 0.9);
  const Value positive = s.exact_input(shape, dtype, 1.1, 3);
  const Value second = real ? s.exact_input({37}, dtype, 0.5, 2) : s.exact_input({37}, dtype, -3, 9);
  for (const Fn fn : kFunctions) {
    if (info(fn).arity != arity || !takes(info(fn).domain, dtype)) continue;
    Value x = any;
    for (const Fn bounded : {Fn::kAsin, Fn::kAcos, Fn::kAtanh, Fn::kLog1p, Fn::kTan}) x = fn == bounded ? small : x;
    for (const Fn rising : {Fn::kSqrt, Fn::kRsqrt, Fn::kLog, Fn::kAcosh, Fn::kPow})
      x = real && fn == rising ? positive : x;
    s.output(arity == 1 ? apply(fn, {x}) : apply(fn, {x, second}));
  }
  if (arity == 2) s.output(select(s.input({3, 1}, kBool), any, second));
}

void casts(Sketch& s, DType from) {
  const Value x = is_float(from) ? s.exact_input({61}, from, -100, 100) : s.input({61}, from);
  for (const DType to : kAllTypes) s.output(apply(op::Cast{to}, {x}));
}

void movement(Sketch& s, DType dtype) {
  const Value x = s.input({3, 5, 7}, dtype);
  s.output(transpose(x, {2, 0, 1}));
  s.output(slice(slice(x, 2, 1, 7, 2), 1, -1, -6, -2));
  s.output(concat({x, s.input({3, 2, 7}, dtype), x}, 1));
  s.output(pad(x, {0, 1, 2}, {1, 0, 3}, 1));
  s.output(broadcast(s.input({5, 1}, dtype), ints(s.graph(), {2, 5, 3})));
  s.output(gather(x, s.exact_input({2, 2}, kInt32, -5, 4), 1));
}

void reductions(Sketch& s, DType dtype) {
  const Value x = s.exact_input({4, 9, 6}, dtype, -2, 2);
  for (const Reduce kind : {Reduce::kMin, Reduce::kMax, Reduce::kArgMin, Reduce::kArgMax}) {
    s.output(reduce(kind, x, {1}, true));
  }
  if (dtype == kBool) return;
  s.output(reduce(Reduce::kSum, x, {0, 2}, true));
  s.output(reduce(Reduce::kMean, x, {2}, false));
  s.output(reduce(Reduce::kProduct, x, {0}, true));
  s.output(apply(op::Cumulate{1}, {x}));
  for (const Value result : apply_all(op::TopK{}, {x, count(s, 3)})) s.output(result);
  s.output(matmul(x, s.exact_input({6, 5}, dtype, -2, 2)));
}

void add_for_each_type(Cases& cases) {
  for (const DType dtype : kAllTypes) {
    const std::string name(name_of(dtype));
    cases.push_back({"unary_" + name, [=](Sketch& s) { functions(s, dtype, 1); }});
    cases.push_back({"binary_" + name, [=](Sketch& s) { functions(s, dtype, 2); }});
    cases.push_back({"cast_" + name, [=](Sketch& s) { casts(s, dtype); }});
    cases.push_back({"move_" + name, [=](Sketch& s) { movement(s, dtype); }});
    cases.push_back({"reduce_" + name, [=](Sketch& s) { reductions(s, dtype); }});
  }
}

void add_shapes(Cases& cases) {
  const auto add_transpose = [&](const std::string& name, const Shape& shape, const Ints& permutation) {
    cases.push_back({"transpose_" + name, [=](Sketch& s) { s.output(transpose(s.input(shape), permutation)); }});
  };
  add_transpose("matrix", {131, 77}, {1, 0});
  add_transpose("to_channels_first", {2, 33, 35, 24}, {0, 3, 1, 2});
  add_transpose("to_channels_last", {2, 3, 33, 35}, {0, 2, 3, 1});
  add_transpose("depth_to_space", {1, 5, 6, 2, 2, 8}, {0, 1, 3, 2, 4, 5});

  const auto add_matmul = [&](const std::string& name, const Shape& a, const Shape& b) {
    cases.push_back({"matmul_" + name, [=](Sketch& s) {
                       const Value left = s.input(a);
                       s.output(matmul(left, s.input(b)));
                     }});
  };
  add_matmul("matrices", {70, 33}, {33, 45});
  add_matmul("batched", {2, 3, 64, 32}, {2, 3, 32, 64});
  add_matmul("broadcast", {2, 1, 5, 7}, {3, 7, 4});
  add_matmul("vectors", {300}, {300});
  add_matmul("no_terms", {3, 0}, {0, 4});

  const auto add_reduce = [&](const std::string& name, const Shape& shape, const Ints& axes) {
    cases.push_back({"reduce_" + name, [=](Sketch& s) {
                       const Value x = s.exact_input(shape, kFloat32, -1, 2);
                       for (const Reduce kind : {Reduce::kSum, Reduce::kMean, Reduce::kMin, Reduce::kMax}) {
                         s.output(reduce(kind, x, axes, true));
                       }
                     }});
  };
  add_reduce("image", {2, 7, 7, 200}, {1, 2});
  add_reduce("large_image", {1, 70, 90, 3}, {1, 2});
  add_reduce("rows", {19, 1001}, {1});
  add_reduce("short_rows", {500, 3}, {1});
  add_reduce("everything", {30, 41, 17}, {0, 1, 2});
  add_reduce("groups", {2, 36, 4, 6}, {1, 3});
  add_reduce("nothing", {5, 1, 3}, {1});

  const auto add_softmax = [&](const std::string& name, const Shape& shape, int axis, DType dtype = kFloat32) {
    cases.push_back({"softmax_" + name, [=](Sketch& s) {
                       const Value x = s.exact_input(shape, dtype, 90, 100);  // Too large to exponentiate.
                       s.output(softmax(x, axis));
                       s.output(softmax(x, axis, true));
                     }});
  };
  add_softmax("classes", {3, 1000}, 1);
  add_softmax("long", {1, 5003}, 1);
  add_softmax("pixels", {1, 17, 19, 3}, 3);
  add_softmax("middle_axis", {2, 21, 9}, 1);
  add_softmax("float16", {4, 33}, 1, kFloat16);
  add_softmax("float64", {4, 33}, 0, kFloat64);
}

void suppression(Sketch& s, std::int64_t box_classes, std::int64_t boxes, std::int64_t limit) {
  const Value corners = s.exact_input({2, box_classes, boxes, 4}, kFloat32, 0, 4);
  const Value scores = s.exact_input({2, 3, boxes}, kFloat32, 0, 8);
  // No ratio of these boxes' areas is close enough to this threshold for rounding to matter.
  const Value overlap = scalar_constant(s.graph(), kFloat32, 0.3183);
  s.output(apply(op::NonMaxSuppression{}, {corners, scores, count(s, limit), overlap, listed(s, kFloat32, {}, {2})}));
}

Cases single_cases() {
  return {
      {"elementwise_broadcasts",
       [](Sketch& s) {
         const Value x = s.input({2, 30, 21, 3});
         for (const Shape& shape : {Shape{}, {3}, {21, 1}, {2, 1, 1, 3}, {30, 1, 3}}) s.output(x * s.input(shape));
         const Value column = s.input({40, 1});
         s.output(column - s.input({1, 50}));
       }},
      {"elementwise_long_chain",
       [](Sketch& s) {
         Value x = s.input({1031});
         for (int i = 0; i < 40; ++i) x = apply(Fn::kTanh, {x}) * 0.5 + s.input({1031});
         s.output(x);
       }},
      {"elementwise_diamond",
       [](Sketch& s) {
         const Value x = apply(Fn::kExp, {s.input({9, 70})});
         const Value sum = x * x + apply(Fn::kSqrt, {x});
         s.output(sum / reduce(Reduce::kSum, x, {1}, true) + x);
       }},
      {"elementwise_far_from_zero",
       [](Sketch& s) {
         const Value x = listed(s, kFloat32, {8}, {-1000, -100, -20, -1e-3, 0, 20, 100, 1000});
         for (const Fn fn : {Fn::kSigmoid, Fn::kTanh, Fn::kSoftplus, Fn::kMish, Fn::kSwish, Fn::kGelu, Fn::kGeluTanh}) {
           s.output(apply(fn, {x}));
         }
       }},
      // FP16 mode takes these inputs for an overflow.
      {"nonfinite_values",
       [](Sketch& s) {
         const Value x = listed(s, kFloat32, {6}, {std::nan(""), kInfinity, -kInfinity, 3e9, -3e9, -0.5});
         for (const Fn fn : {Fn::kRelu, Fn::kExp, Fn::kLog, Fn::kSigmoid, Fn::kTanh}) s.output(apply(fn, {x}));
         s.output(apply(Fn::kMin, {1.0, x}));
         s.output(apply(Fn::kEqual, {x, x}));
         s.output(reduce(Reduce::kMax, x, {0}, true));
         for (const DType to : {kBool, kUInt8, kInt32, kInt64}) s.output(cast(x, to));
       }},
      {"integer_extremes",
       [](Sketch& s) {
         const Value a = listed(s, kInt32, {5, 1}, {-0x1p31, 0x1p31 - 1, -7, 7, 0});
         const Value b = listed(s, kInt32, {6}, {-1, 0, 2, -2, 32, 0x1p31 - 1});
         for (const Fn fn : {Fn::kAdd, Fn::kMul, Fn::kDiv, Fn::kFloorDiv, Fn::kRem, Fn::kMod, Fn::kShiftRight}) {
           s.output(apply(fn, {a, b}));
         }
         s.output(listed(s, kInt64, {2}, {0x1p60, -0x1p60}) + 1.0);
       }},
      {"pad_modes",
       [](Sketch& s) {
         using enum op::Pad::Mode;
         const Value x = s.input({2, 4, 5, 3});
         for (const auto mode : {kConstant, kReflect, kSymmetric, kEdge, kWrap}) {
           s.output(pad(x, {0, 2, 11, 0}, {0, 9, 1, 2}, -2.5, mode));
         }
         s.output(pad(x, {0, -1, 2, 0}, {-1, 1, -3, 0}));
         s.output(
             apply(op::Pad{}, {x, ints(s.graph(), {0, 1, 1, 0}), ints(s.graph(), {0, 1, 1, 0}), s.input(Shape{})}));
       }},
      {"concat_nested",
       [](Sketch& s) {
         const Value a = apply(Fn::kRelu, {s.input({2, 5, 5, 3})});
         const Value inner = concat({a, s.input({2, 5, 5, 13})}, 3);
         s.output(concat({inner, a, s.weights({2, 5, 5, 1}, -1, 1), s.input({2, 5, 5, 0})}, 3));
         s.output(concat({inner, inner}, 0));
       }},
      {"concat_many",
       [](Sketch& s) {
         std::vector<Value> parts(70);
         for (std::int64_t i = 0; i < 70; ++i) parts[i] = s.input({3, 1 + i % 3});
         s.output(concat(parts, 1));
       }},
      {"iota_large",
       [](Sketch& s) {
         const Value offsets = s.input({1100, 1}, kInt64);
         s.output(reduce(Reduce::kSum, apply(op::Iota{1}, {ints(s.graph(), {1100, 1000})}) * offsets, {1}, true));
       }},
      {"gather_embedding",
       [](Sketch& s) {
         const Value table = s.weights({50, 24}, -1, 1);
         for (const DType dtype : {kUInt8, kInt16, kInt64, kUInt64}) {
           s.output(gather(table, s.exact_input({2, 9}, dtype, -50, 49), 0));
         }
         s.output(gather(s.input({4, 6}), count(s, -1), 1));
       }},
      {"gather_nd",
       [](Sketch& s) {
         const Value x = s.input({4, 5, 6});
         for (const std::int64_t depth : {1, 2, 3}) {
           s.output(apply(op::GatherNd{}, {x, s.exact_input({2, 7, depth}, kInt64, -4, 3)}));
         }
       }},
      {"scatter_nd",
       [](Sketch& s) {
         using enum op::ScatterNd::Combine;
         for (const DType dtype : {kFloat32, kInt32}) {
           const Value x = s.exact_input({3, 3, 5}, dtype, -2, 2);
           const Value indices = s.exact_input({11, 2}, kInt64, -3, 2);  // Some must repeat.
           const Value updates = s.exact_input({11, 5}, dtype, -2, 2);
           for (const auto combine : {kReplace, kAdd, kMul, kMin, kMax}) {
             s.output(apply(op::ScatterNd{combine}, {x, indices, updates}));
           }
         }
       }},
      {"cumulate_kinds",
       [](Sketch& s) {
         const Value x = s.input({3, 300});
         s.output(apply(op::Cumulate{1, false, true, false}, {x}));
         s.output(apply(op::Cumulate{1, false, false, true}, {x}));
         s.output(apply(op::Cumulate{0, true, true, true}, {x}));
       }},
      {"top_k_with_ties",
       [](Sketch& s) {
         const Value x = s.exact_input({3, 2500}, kFloat32, -8, 8);
         for (const std::int64_t k : {1, 100, 2500}) {
           for (const Value result : apply_all(op::TopK{k != 100}, {x, count(s, k)})) s.output(result);
         }
         s.output(apply_all(op::TopK{}, {x, count(s, 5)})[1]);
       }},
      {"suppression_shared_boxes", [](Sketch& s) { suppression(s, 1, 300, 20); }},
      {"suppression_boxes_per_class", [](Sketch& s) { suppression(s, 3, 17, 100); }},
      {"quantize_and_back",
       [](Sketch& s) {
         const Value x = s.exact_input({5, 40, 3}, kFloat32, -40, 40);
         const Value scales = constant(s.graph(), tensor_of({kFloat32, {3}}, {0.125, 0.5, 2}));
         for (const DType dtype : {kInt8, kUInt8, kInt16, kInt32}) {
           const Value zero = s.weights({3}, -9, 9, dtype);
           const Value quantised = apply(op::Quantize{}, {x, scales, zero});
           s.output(quantised);
           s.output(apply(op::Dequantize{}, {quantised, scales, zero}));
         }
       }},
      {"ports_pass_through",
       [](Sketch& s) {
         const Value x = s.input({2, 6});
         s.input({4});  // Never read.
         s.output(x);
         s.output(reshape(x, {3, 4}));
         s.output(s.weights({5}, -1, 1));
         s.output(apply(op::ShapeOf{}, {x}));
       }},
      {"ports_listed_twice",
       [](Sketch& s) {
         const Value y = s.conv(s.input({1, 4, 4, 8}), {8});
         s.output(y);
         s.output(y);
         s.output(reshape(y, {128}));
         s.output(-y);
       }},
      {"ports_scalar_and_empty",
       [](Sketch& s) {
         s.output(s.input(Shape{}) * 3.0);
         const Value empty = s.input({0, 4});
         s.output(apply(Fn::kRelu, {empty}));
         s.output(reduce(Reduce::kSum, empty, {0}, false));
         s.output(pad(empty, {1, 0}, {1, 0}, 2));
       }},
  };
}

}  // namespace

Cases tensor_cases() {
  Cases cases = single_cases();
  add_for_each_type(cases);
  add_shapes(cases);
  return cases;
}

Cases out_of_range_cases() {
  const auto add = [](const std::string& name, const Op& op, const Shape& shape, const std::vector<double>& indices) {
    return Case{name, [=](Sketch& s) {
                  std::vector<Value> operands = {s.input({4, 3}), listed(s, kInt64, shape, indices)};
                  if (std::holds_alternative<op::ScatterNd>(op)) operands.push_back(s.input({2, 3}));
                  s.output(apply(op, operands));
                }};
  };
  return {
      add("gather_past_the_end", op::Gather{0}, {2}, {0, 4}),
      add("gather_before_the_start", op::Gather{1}, {2}, {-4, 1}),
      add("gather_past_32_bits", op::Gather{0}, {1}, {0x1p32}),
      add("gather_nd_inner_axis", op::GatherNd{}, {1, 2}, {0, 3}),
      add("scatter_nd_far_out", op::ScatterNd{}, {2, 1}, {1, 1e9}),
  };
}

}  // namespace kiln::test
