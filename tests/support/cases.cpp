#include "tests/support/cases.h"

#include <algorithm>
#include <iterator>

namespace kiln::test {

Sample Case::sample() const {
  std::uint64_t seed = 0;
  for (const char letter : name) seed = seed * 131 + letter;
  Sketch sketch(seed);
  draw(sketch);
  return sketch.finish();
}

Cases all_cases() {
  Cases cases = image_cases();
  std::ranges::move(tensor_cases(), std::back_inserter(cases));
  return cases;
}

}  // namespace kiln::test
