// Operators that pick or place elements by position.
#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/common/tf_indexing.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

using Combine = op::ScatterNd::Combine;

Value to_int64(Value x) { return cast(x, DType::kInt64); }
Value positions_of(Value flags) { return apply(op::NonZero{}, {flags}); }
Value rows_at(Value x, Value positions) { return apply(op::GatherNd{}, {x, positions}); }

Value sliced(const Call& c, Value x) {
  const auto mask = [&](std::string_view name) { return c.attributes.integer(name, 0); };
  return tf::strided_slice(
      x, c.input(1), c.input(2), c.input(3),
      {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask")});
}

Results update_slice(Call& c) {
  const Value x = c.input(0);
  const Value places = sliced(c, reshape(count_to(product_of_sizes(x, 0, x.rank())), shape_of(x)));
  const Value updates = broadcast(c.input(4), shape_of(places));
  return reshape(apply(op::ScatterNd{}, {merge_axes(x, 0, x.rank()), unsqueeze(places, {-1}), updates}), shape_of(x));
}

Results gather_along(Call& c) {
  const std::int64_t batch_dims = c.attributes.integer("batch_dims", 0);
  const std::int64_t first_free_axis = batch_dims < 0 ? batch_dims + c.input(1).rank() : batch_dims;
  const std::int64_t axis = c.items.size() > 2 ? c.fixed_integer(2, "the axis") : first_free_axis;
  return tf::batched_gather(c.input(0), c.input(1), axis, batch_dims);
}

// Indices out of range are always an error.
void require_strict(const Call& c) {
  require(c.attributes.text("bad_indices_policy", "") != "IGNORE", "ignoring indices out of range is not supported");
}

Value scattered(const Call& c, Value x, Value indices, Value updates, Combine how) {
  require_strict(c);
  const bool lone_axis = indices.rank() == 1 && updates.rank() == x.rank() && x.rank() > 0;
  return apply(op::ScatterNd{how}, {x, lone_axis ? unsqueeze(indices, {1}) : indices, updates});
}

template <Combine kHow>
Results scatter_into(Call& c) {
  return scattered(c, c.input(0), c.input(1), c.input(2), kHow);
}

Results scatter_into_zeros(Call& c) {
  const Value updates = c.input(1);
  const Combine how = updates.dtype() == DType::kBool ? Combine::kMax : Combine::kAdd;
  return scattered(c, fill(c.input(2), updates.dtype(), 0), c.input(0), updates, how);
}

Results sparse_to_dense(Call& c) {
  const Value indices = c.input(0).rank() == 2 ? c.input(0) : reshape(c.input(0), {-1, 1});
  const Value values = broadcast(c.input(2), dims_of(indices, {0}));
  return apply(op::ScatterNd{}, {broadcast(c.input(3), c.input(1)), indices, values});
}

// Rows with a negative segment go to an extra one, which is then dropped.
Value segments(Value x, Value ids, Value count, Value start, Combine how) {
  count = as_scalar(to_int64(count));
  const Value places = unsqueeze(select(to_int64(ids) < 0, count, to_int64(ids)), {-1});
  const Value empty = broadcast(start, int_list(*x.graph, {count + 1, sizes_of(x, ids.rank(), x.rank())}));
  return slice(apply(op::ScatterNd{how}, {empty, places, x}), 0, 0, -1);
}

// What an empty segment holds. TensorFlow's extremes are finite.
Value segment_start(Value x, Combine how) {
  if (how == Combine::kAdd || how == Combine::kMul) return scalar_like(x, how == Combine::kMul ? 1 : 0);
  if (!is_float(x.dtype())) return how == Combine::kMax ? lowest_like(x) : highest_like(x);
  const double largest = x.dtype() == DType::kFloat16   ? 65504
                         : x.dtype() == DType::kFloat32 ? std::numeric_limits<float>::max()
                                                        : std::numeric_limits<double>::max();
  return scalar_like(x, how == Combine::kMax ? -largest : largest);
}

template <Combine kHow>
Results unsorted_segments(Call& c) {
  return segments(c.input(0), c.input(1), c.input(2), segment_start(c.input(0), kHow), kHow);
}

// One more than the largest of some indices, or 0 if there are none.
Value count_for(Value indices) {
  return reduce(op::Reduce::Kind::kMax, pad(to_int64(indices) + 1, {0}, {1}), {0}, false);
}

template <Combine kHow, bool kMean = false>
Results sorted_segments(Call& c) {
  const Value x = c.input(0);
  const Value ids = c.input(1);
  const Value count = folded(count_for(ids));
  const Value result = segments(x, ids, count, segment_start(x, kHow), kHow);
  if (kHow == Combine::kMul || (kHow == Combine::kAdd && !kMean)) return result;
  const Value ones = fill(shape_of(ids), x.dtype(), 1);
  const Value sizes = along_axis(segments(ones, ids, count, scalar_like(x, 0), Combine::kAdd), 0, x.rank());
  return select(sizes > 0, kMean ? result / sizes : result, 0);
}

Results partition(Call& c) {
  const std::int64_t count = c.attributes.integer("num_partitions");
  require(count <= kMaxParts, "there are too many partitions");
  Results parts;
  for (int i = 0; i < count; ++i) parts.emplace_back(rows_at(c.input(0), positions_of(equal(c.input(1), i))));
  return parts;
}

Results stitch(Call& c) {
  std::vector<Value> indices;
  std::vector<Value> rows;
  for (std::size_t i = 0, count = c.items.size() / 2; i < count; ++i) {
    indices.push_back(merge_axes(c.input(i), 0, c.input(i).rank()));
    rows.push_back(merge_axes(c.input(count + i), 0, c.input(i).rank()));
  }
  const Value places = concat(indices, 0);
  const Value updates = concat(rows, 0);
  const Value shape = int_list(c.graph, {count_for(places), sizes_of(updates, 1, updates.rank())});
  return apply(op::ScatterNd{}, {fill(shape, updates.dtype(), 0), unsqueeze(places, {1}), updates});
}

// These two compare every pair of elements, which suits the short lists that models give them.
Value matches(Value a, Value b) { return equal(unsqueeze(a, {1}), b); }

Results difference(Call& c) {
  const Value kept = positions_of(logical_not(any_of(matches(c.input(0), c.input(1)), {1}, false)));
  return {rows_at(c.input(0), kept), cast(squeeze(kept, {1}), c.attributes.dtype("out_idx", DType::kInt32))};
}

Results unique(Call& c) {
  const Value x = c.input(0);
  const Value own = count_to(size_of(x, 0));
  const Value first = reduce(op::Reduce::Kind::kMin, select(matches(x, x), own, unsqueeze(own, {1})), {1}, false);
  const Value is_first = equal(first, own);
  const Value rank =
      apply(op::Cumulate{.exclusive = true}, {cast(is_first, c.attributes.dtype("out_idx", DType::kInt32))});
  return {rows_at(x, positions_of(is_first)), gather(rank, first, 0)};
}

Results largest(Call& c) {
  const Value k = c.items.size() > 1 ? c.input(1) : ints(c.graph, {c.attributes.integer("k")});
  const std::vector<Value> best = top_k(c.input(0), k, -1);
  return {best[0], cast(best[1], c.attributes.dtype("index_type", DType::kInt32))};
}

Results among_largest(Call& c) {
  const Value k = c.items.size() > 2 ? to_int64(c.input(2)) : ints(c.graph, {c.attributes.integer("k")});
  const Value target = gather_elements(c.input(0), unsqueeze(c.input(1), {1}), 1);
  const Value finite = all_of(apply(Fn::kAbs, {c.input(0)}) < highest_like(target), {1}, false);
  return logical_and(finite, sum(to_int64(c.input(0) > target), {1}, false) < k);
}

Results invert_permutation(Call& c) {
  const Value order = c.input(0);
  return apply(op::ScatterNd{}, {order, unsqueeze(order, {1}), cast(count_to(size_of(order, 0)), order.dtype())});
}

// For each element of a matrix, its column minus its row.
Value diagonal_numbers(Value x) {
  const Value shape = dims_of(x, {-2, -1});
  return iota(shape, 1) - iota(shape, 0);
}

Value diagonal_matrix(Value x, const Operand& fill) {
  const Value cells = count_to(size_of(x, -1));
  return select(matches(cells, cells), unsqueeze(x, {-1}), fill);
}

Value main_diagonal(Value x) {
  const Value cells = count_to(minimum(size_of(x, -2), size_of(x, -1)));
  return gather(merge_axes(x, x.rank() - 2, x.rank()), cells * (size_of(x, -1) + 1), -1);
}

void require_main_diagonal(const Call& c, std::size_t k) {
  if (c.items.size() <= k) return;
  const Ints offsets = fixed_ints(c.input(k), "k");
  require(offsets == Ints{0} || offsets == Ints{0, 0}, "only the main diagonal is supported");
}

Results matrix_diagonal(Call& c) {
  if (c.items.size() == 1) return diagonal_matrix(c.input(0), 0);
  require_main_diagonal(c, 1);
  require(c.fixed_integer(2, "the row count") == -1 && c.fixed_integer(3, "the column count") == -1,
          "only square matrices are supported");
  return diagonal_matrix(c.input(0), c.input(4));
}

Results set_matrix_diagonal(Call& c) {
  require_main_diagonal(c, 2);
  const Value x = c.input(0);
  const Value by_column = gather(c.input(1), minimum(count_to(size_of(x, -1)), size_of(c.input(1), -1) - 1), -1);
  return select(equal(diagonal_numbers(x), 0), unsqueeze(by_column, {-2}), x);
}

Results band(Call& c) {
  const Value number = diagonal_numbers(c.input(0));
  const auto within = [](Value distance, Value most) { return logical_or(most < 0, distance <= to_int64(most)); };
  return select(logical_and(within(-number, c.input(1)), within(number, c.input(2))), c.input(0), 0);
}

Results tensor_diagonal(Call& c) {
  const Value x = c.input(0);
  return reshape_to(diagonal_matrix(merge_axes(x, 0, x.rank()), 0), {shape_of(x), shape_of(x)});
}

Results tensor_diagonal_part(Call& c) {
  const Value x = c.input(0);
  const int half = x.rank() / 2;
  const Value size = product_of_sizes(x, 0, half);
  return reshape(main_diagonal(reshape_to(x, {size, size})), sizes_of(x, 0, half));
}

constexpr std::string_view kMainDiagonal = "The main diagonal only";
constexpr std::string_view kQuadratic = "Time and memory grow with the square of the length";

constexpr Operator kOperators[] = {
    {"Diag", tensor_diagonal},
    {"DiagPart", tensor_diagonal_part},
    {"DynamicPartition", partition},
    {"DynamicStitch ParallelDynamicStitch", stitch},
    {"Gather GatherV2 ResourceGather", gather_along},
    {"GatherNd ResourceGatherNd",
     [](Call& c) -> Results {
       require_strict(c);
       return rows_at(c.input(0), c.input(1));
     }},
    {"InTopK InTopKV2", among_largest},
    {"InvertPermutation", invert_permutation},
    {"ListDiff", difference, "out idx", kQuadratic},
    {"MatrixBandPart", band},
    {"MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_diagonal, "", kMainDiagonal},
    {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3",
     [](Call& c) -> Results {
       require_main_diagonal(c, 1);
       return main_diagonal(c.input(0));
     },
     "", kMainDiagonal},
    {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", set_matrix_diagonal, "", kMainDiagonal},
    {"ScatterNd", scatter_into_zeros},
    {"SegmentMax", sorted_segments<Combine::kMax>},
    {"SegmentMean", sorted_segments<Combine::kAdd, true>},
    {"SegmentMin", sorted_segments<Combine::kMin>},
    {"SegmentProd", sorted_segments<Combine::kMul>},
    {"SegmentSum", sorted_segments<Combine::kAdd>},
    {"Slice", [](Call& c) -> Results { return tf::sized_slice(c.input(0), c.input(1), c.input(2)); }},
    {"SparseToDense", sparse_to_dense},
    {"StridedSlice", [](Call& c) -> Results { return sliced(c, c.input(0)); }},
    {"TensorScatterAdd", scatter_into<Combine::kAdd>},
    {"TensorScatterMax", scatter_into<Combine::kMax>},
    {"TensorScatterMin", scatter_into<Combine::kMin>},
    {"TensorScatterSub",
     [](Call& c) -> Results { return scattered(c, c.input(0), c.input(1), -c.input(2), Combine::kAdd); }},
    {"TensorScatterUpdate", scatter_into<Combine::kReplace>},
    {"TensorStridedSliceUpdate", update_slice},
    {"TopK TopKV2", largest, "values indices"},
    {"Unique", unique, "y idx", kQuadratic},
    {"UnsortedSegmentMax", unsorted_segments<Combine::kMax>},
    {"UnsortedSegmentMin", unsorted_segments<Combine::kMin>},
    {"UnsortedSegmentProd", unsorted_segments<Combine::kMul>},
    {"UnsortedSegmentSum", unsorted_segments<Combine::kAdd>},
    {"Where", [](Call& c) -> Results { return positions_of(c.input(0)); }},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace kiln::tensorflow
