#include "import/tensorflow/lists.h"

#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"

namespace kiln::tensorflow {
namespace {

Value zeros(const List& list, Value element_shape) {
  return fill(int_list(*list.length.graph, {list.length, element_shape}), list.dtype, 0);
}

}  // namespace

bool has_known_rows(const List& list) {
  if (list.filler != nullptr) return false;
  if (list.rows) return true;
  if (!list.element_shape || list.element_shape->rank() != 1) return false;
  const std::optional<Tensor> stated = known(*list.element_shape);
  return !stated || is_static(to_ints(*stated));
}

Value rows_of(const List& list) {
  if (!has_known_rows(list)) {
    throw Unsupported("the shape of the list's elements is not known", "",
                      "give the TensorArray an element_shape with every size, and export the model again");
  }
  return list.rows ? *list.rows : zeros(list, *list.element_shape);
}

List with_rows(List list, Value rows) {
  require(rows.rank() > 0, "a scalar has no rows to make a list of");
  list.dtype = rows.dtype();
  list.length = size_of(rows, 0);
  list.rows = rows;
  return list;
}

List written(List list, const List::Writes& writes) {
  const Value indices = cast(writes.indices, DType::kInt64);
  if (list.filler != nullptr) {
    list.noted =
        list.noted ? List::Writes{concat({list.noted->indices, indices}, 0), concat({list.noted->rows, writes.rows}, 0)}
                   : List::Writes{indices, writes.rows};
    return list;
  }
  Value rows = list.rows ? *list.rows : zeros(list, sizes_of(writes.rows, 1, writes.rows.rank()));
  if (list.grows) {
    const Value end = reduce(op::Reduce::Kind::kMax, concat({indices + 1, dims_of(rows, {0})}, 0), {0}, false);
    const Value more = int_list(*rows.graph, {end - list.length, sizes_of(rows, 1, rows.rank())});
    rows = concat({rows, fill(more, rows.dtype(), 0)}, 0);
  }
  return with_rows(list, apply(op::ScatterNd{}, {rows, unsqueeze(indices, {1}), writes.rows}));
}

}  // namespace kiln::tensorflow
