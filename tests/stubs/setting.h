#pragma once

#include <cstdlib>
#include <string>

// Tests set a stub up through the environment.
inline int setting(const char* name, int usual) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : usual;
}
