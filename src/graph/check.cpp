#include "graph/check.h"

#include <fmt/format.h>

namespace kiln {

void bug(std::string_view what, std::source_location where) {
  throw InternalError(fmt::format("{} ({}:{})", what, where.file_name(), where.line()));
}

}  // namespace kiln
