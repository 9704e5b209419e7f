#pragma once

#include <string_view>
#include <vector>

namespace kiln::keras {

// The tables give a thing's alternative names in one string, with spaces between.
inline std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t space = 0; space != std::string_view::npos; text.remove_prefix(space + 1)) {
    space = text.find(' ');
    words.push_back(text.substr(0, space));
  }
  return words;
}

}  // namespace kiln::keras
