#pragma once

#include <span>
#include <string_view>

namespace kiln {

// A source file compiled into the library by kiln_embed (cmake/targets.cmake).
struct EmbeddedFile {
  std::string_view name;  // Its path under src/, such as "graph/scalar.h". Both views end in a null.
  std::string_view text;
};

}  // namespace kiln
