// Lists of tensors, held as one tensor with a row for each element.
#pragma once

#include "import/tensorflow/item.h"

namespace kiln::tensorflow {

bool has_known_rows(const List& list);
Value rows_of(const List& list);  // Zeros, if nothing has been written. Throws Error if they are not known.
List with_rows(List list, Value rows);
List written(List list, const List::Writes& writes);

}  // namespace kiln::tensorflow
