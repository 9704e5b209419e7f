#pragma once

#include <cstddef>

namespace kiln {

// memcpy on up to eight threads, since one alone is several times slower than a GPU's bus. The threads are started at
// the first large copy, and serve one caller at a time: any other meanwhile copies by itself.
void parallel_copy(void* to, const void* from, std::size_t bytes);

}  // namespace kiln
