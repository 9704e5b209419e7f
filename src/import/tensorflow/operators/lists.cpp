// TensorFlow 2's TensorList, and TensorFlow 1's TensorArray, whose flow stands for its contents.
#include "import/tensorflow/lists.h"

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

const List& list_at(const Call& c, std::size_t i) {
  const auto* list = std::get_if<List>(&c.item(i));
  if (list == nullptr) tensor_in(c.item(i), c.graph);  // For the reason, if it has one.
  require(list != nullptr, "a tensor stands where a list must");
  return *list;
}

List empty_list(const Call& c, Value element_shape, Value length) {
  return {.dtype = c.attributes.dtype("element_dtype"),
          .length = as_scalar(cast(length, DType::kInt64)),
          .element_shape = element_shape};
}

Value length_of(const List& list) {
  require(list.filler == nullptr || !list.grows, "a loop asks for the length of a list that it is lengthening");
  return list.length;
}

// Operators that read a list restate its elements' shape, which may say more than the list knows.
Value rows_as_stated(const Call& c, std::size_t shape) {
  List list = list_at(c, 0);
  if (!list.rows && (!list.element_shape || list.element_shape->rank() != 1)) list.element_shape = c.input(shape);
  return rows_of(list);
}

List with_element(const List& list, Value index, Value element) {
  return written(list, {reshape(index, Shape{1}), unsqueeze(element, {0})});
}

List growing(List list) {
  list.grows = true;
  return list;
}

Results set_item(Call& c) {
  const List& list = list_at(c, 0);
  return {
      with_element(c.attributes.flag("resize_if_index_out_of_bounds") ? growing(list) : list, c.input(1), c.input(2))};
}

Results push_back(Call& c) {
  const List list = growing(list_at(c, 0));
  return {with_element(list, length_of(list), c.input(1))};
}

Results pop_back(Call& c) {
  const Value rows = rows_as_stated(c, 1);
  return {with_rows(list_at(c, 0), slice(rows, 0, 0, -1)), pick(rows, 0, -1)};
}

Results resize(Call& c) {
  List list = list_at(c, 0);
  const Value length = as_scalar(cast(c.input(1), DType::kInt64));
  if (!list.rows && list.filler == nullptr) {
    list.length = length;
    return {list};
  }
  const Value rows = rows_of(list);
  const Value none = ints(c.graph, Ints(rows.rank(), 0));
  const Value more = int_list(c.graph, {length - list.length, slice(none, 0, 1, kToEnd)});
  return {with_rows(list, apply(op::Pad{}, {rows, none, more, scalar_like(rows, 0)}))};
}

// The length is the fourth input, unless that is missing or -1.
Results scatter(Call& c) {
  const Value length = c.items.size() > 3 ? maximum(c.input(3), 0) : ints(c.graph, {0});
  return {written(growing(empty_list(c, c.input(2), length)), {c.input(1), c.input(0)})};
}

Results joined_rows(Value rows) { return {merge_axes(rows, 0, 2), broadcast(size_of(rows, 1), dims_of(rows, {0}))}; }

Results new_array(Call& c) {
  List list{.dtype = c.attributes.dtype("dtype"),
            .length = as_scalar(cast(c.input(0), DType::kInt64)),
            .grows = c.attributes.flag("dynamic_size")};
  if (const auto shape = c.attributes.shape("element_shape")) list.element_shape = ints(c.graph, *shape);
  return {Opaque{"the handle of a TensorArray stands where a tensor must"}, list};
}

constexpr Operator kOperators[] = {
    {"EmptyTensorList", [](Call& c) -> Results { return {growing(empty_list(c, c.input(0), ints(c.graph, {0})))}; }},
    {"TensorArrayConcatV3", [](Call& c) { return joined_rows(rows_of(list_at(c, 1))); }, "value lengths"},
    {"TensorArrayGatherV3 TensorArrayReadV3",
     [](Call& c) -> Results { return gather(rows_of(list_at(c, 2)), c.input(1), 0); }},
    {"TensorArrayScatterV3", [](Call& c) -> Results { return {written(list_at(c, 3), {c.input(1), c.input(2)})}; }},
    {"TensorArraySizeV3", [](Call& c) -> Results { return cast(length_of(list_at(c, 1)), DType::kInt32); }},
    {"TensorArrayV3", new_array, "handle flow"},
    {"TensorArrayWriteV3", [](Call& c) -> Results { return {with_element(list_at(c, 3), c.input(1), c.input(2))}; }},
    {"TensorListConcatV2", [](Call& c) { return joined_rows(rows_as_stated(c, 1)); }, "tensor lengths"},
    {"TensorListElementShape",
     [](Call& c) -> Results {
       const Value rows = rows_of(list_at(c, 0));
       return cast(sizes_of(rows, 1, rows.rank()), c.attributes.dtype("shape_type"));
     }},
    {"TensorListFromTensor", [](Call& c) -> Results { return {with_rows({}, c.input(0))}; }},
    {"TensorListGather TensorListGetItem",
     [](Call& c) -> Results { return gather(rows_as_stated(c, 2), c.input(1), 0); }},
    {"TensorListLength", [](Call& c) -> Results { return cast(length_of(list_at(c, 0)), DType::kInt32); }},
    {"TensorListPopBack", pop_back, "output_handle tensor"},
    {"TensorListPushBack", push_back},
    {"TensorListReserve", [](Call& c) -> Results { return {empty_list(c, c.input(0), c.input(1))}; }},
    {"TensorListResize", resize},
    {"TensorListScatter TensorListScatterV2", scatter},
    {"TensorListScatterIntoExistingList",
     [](Call& c) -> Results { return {written(growing(list_at(c, 0)), {c.input(2), c.input(1)})}; }},
    {"TensorListSetItem", set_item},
    {"TensorListStack", [](Call& c) -> Results { return rows_as_stated(c, 1); }},
};

}  // namespace

std::span<const Operator> list_operators() { return kOperators; }

}  // namespace kiln::tensorflow
