// A libFuzzer target for every importer: the format follows from the bytes, and so from the seeds.
#include "import/import.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "kiln/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("model", 0);
  kiln::ensure(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == static_cast<ssize_t>(size), "cannot write");
  const char* weights = std::getenv("KILN_FUZZ_WEIGHTS");
  try {
    const std::string path = "/proc/self/fd/" + std::to_string(file);
    kiln::verify(kiln::import_graph(path, {.weights = weights != nullptr ? weights : ""}).graph);
  } catch (const kiln::Error&) {
    return 0;  // A refusal is right. Anything else that is thrown ends the run.
  }
  return 0;
}
