#include "import/keras/hdf5.h"

#include <algorithm>

#include "import/common/limits.h"
#include "import/common/problems.h"
#include "import/keras/hdf5_library.h"

namespace kiln::keras {
namespace {

constexpr std::uint64_t kSent = -1;  // In place of a weight's offset in the file: its elements follow.

void send_strings(const Channel& parent, const std::optional<std::vector<std::string>>& texts) {
  parent.send("");
  parent.send(texts.has_value());
  if (!texts) return;
  parent.send(texts->size());
  for (const std::string& text : *texts) parent.send(text);
}

void send_weight(const Channel& parent, const Hdf5Library::Weight& weight) {
  parent.send("");
  parent.send(static_cast<std::uint64_t>(weight.type.dtype));
  parent.send(weight.type.shape.size());
  parent.send(std::as_bytes(std::span(weight.type.shape)));
  parent.send(weight.offset.value_or(kSent));
  if (!weight.offset) parent.send(weight.elements.bytes());
}

}  // namespace

Hdf5File::Hdf5File(const std::string& path) : file_(path), size_(file_->size()) {}

Hdf5File::Hdf5File(Image image) : image_(std::move(image.bytes)), size_(image_.size()) {}

ChildProcess Hdf5File::start() {
  return {[this](const Channel& parent) { serve(parent); }, kDamagedHdf5};
}

// An answer starts with the text of an error, which is empty if there is none.
void Hdf5File::serve(const Channel& parent) {
  ChildProcess::allow_seconds(kMaxHdf5Seconds);
  Hdf5Library library = file_ ? Hdf5Library(file_->path(), size_) : Hdf5Library(std::span(image_));
  while (true) {
    const auto question = static_cast<Question>(parent.number());
    const std::string path = parent.text(-1);
    const std::string attribute = parent.text(-1);
    ChildProcess::allow_seconds(kMaxHdf5Seconds);
    try {
      if (question == Question::kStrings) {
        send_strings(parent, library.strings(path, attribute));
      } else if (question == Question::kRead) {
        send_weight(parent, library.read(path));
      } else {
        const bool found = library.has(path);
        parent.send("");
        parent.send(found);
      }
    } catch (const Error& error) {
      parent.send(error.what());
    }
  }
}

Channel Hdf5File::ask(Question question, const std::string& path, const std::string& attribute) const {
  const Channel child = child_.channel();
  child.send(static_cast<std::uint64_t>(question));
  child.send(path);
  child.send(attribute);
  const std::string error = child.text(kMaxJsonBytes);
  require(error.empty(), error);
  return child;
}

bool Hdf5File::has(const std::string& path) const { return ask(Question::kHas, path).number() != 0; }

std::optional<std::vector<std::string>> Hdf5File::strings(const std::string& path, const std::string& attribute) const {
  const Channel child = ask(Question::kStrings, path, attribute);
  if (child.number() == 0) return {};
  std::vector<std::string> texts;
  std::uint64_t room = size_;
  for (std::uint64_t count = child.number(); count > 0; --count) room -= texts.emplace_back(child.text(room)).size();
  return texts;
}

Tensor Hdf5File::read(const std::string& path) const {
  const Channel child = ask(Question::kRead, path);
  TensorType type{static_cast<DType>(child.number())};
  type.shape.resize(child.number());
  child.receive(std::as_writable_bytes(std::span(type.shape)));
  Tensor tensor(type);
  const std::span<std::byte> bytes = tensor.bytes();
  const std::uint64_t offset = child.number();
  if (offset == kSent) {
    child.receive(bytes);
    return tensor;
  }
  require(offset <= size_ && bytes.size() <= size_ - offset, kDamagedHdf5);
  if (file_) {
    file_->read(offset, bytes);
  } else {
    std::ranges::copy(std::as_bytes(std::span(image_)).subspan(offset, bytes.size()), bytes.begin());
  }
  return tensor;
}

}  // namespace kiln::keras
