// A checked view of a .tflite file, and the tensors in it.
#pragma once

#include <string>
#include <vector>

#include "graph/builder.h"
#include "import/tflite/schema_generated.h"
#include "support/files.h"

namespace kiln::tflite {

// A list that the file leaves out is empty.
template <class T>
Ints ints_of(const flatbuffers::Vector<T>* list) {
  return list ? Ints(list->begin(), list->end()) : Ints{};
}

// Every function here throws Error for an index or a size that does not fit the file.
class ModelView {
 public:
  explicit ModelView(const std::string& path);

  const file::Subgraph& subgraph(std::int64_t index) const;
  std::string operator_name(const file::Operator& node) const;
  bool has_data(const file::TensorInfo& tensor) const { return !bytes_of(tensor).empty(); }
  Tensor data(const file::TensorInfo& tensor) const;

 private:
  std::span<const std::byte> bytes_of(const file::TensorInfo& tensor) const;

  MappedFile file_;
  const file::Model* model_;
};

const file::TensorInfo& tensor_at(const file::Subgraph& subgraph, std::int64_t index);
TensorType type_of(const file::TensorInfo& tensor);  // With its free dimensions.

// Between a tensor's elements as stored, and the real numbers that they stand for.
Value to_real(Value stored, const file::TensorInfo& tensor);
Value to_stored(Value real, const file::TensorInfo& tensor);

}  // namespace kiln::tflite
