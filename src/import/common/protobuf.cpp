#include "import/common/protobuf.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>

#include <algorithm>
#include <limits>

#include "import/common/problems.h"
#include "support/files.h"

namespace kiln {
namespace {

class FileStream : public google::protobuf::io::CopyingInputStream {
 public:
  explicit FileStream(const InputFile& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const std::size_t count = std::min<std::uint64_t>(size, file_.size() - position_);
    file_.read(position_, {static_cast<std::byte*>(buffer), count});
    position_ += count;
    return static_cast<int>(count);
  }

 private:
  const InputFile& file_;
  std::uint64_t position_ = 0;
};

}  // namespace

bool parse_file(const std::string& path, google::protobuf::MessageLite& message) {
  constexpr int kBlockSize = 1 << 18;
  const InputFile file(path);
  require(file.size() < std::numeric_limits<int>::max(),
          "a protobuf file cannot be larger than 2 GiB; save the weights in a separate file");
  FileStream stream(file);
  google::protobuf::io::CopyingInputStreamAdaptor adaptor(&stream, kBlockSize);
  return message.ParseFromZeroCopyStream(&adaptor);
}

}  // namespace kiln
