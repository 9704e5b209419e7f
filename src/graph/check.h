#pragma once

#include <source_location>
#include <string_view>

#include "kiln/error.h"

namespace kiln {

// Throws InternalError. For what no model or option can cause; users' mistakes throw Error.
[[noreturn]] void bug(std::string_view what, std::source_location where = std::source_location::current());

inline void ensure(bool holds, std::string_view what, std::source_location where = std::source_location::current()) {
  if (!holds) bug(what, where);
}

}  // namespace kiln
