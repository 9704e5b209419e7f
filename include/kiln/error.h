#pragma once

#include <stdexcept>

namespace kiln {

// A refused input or a failed job. The message names the cause and the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A bug in Kiln itself.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace kiln
