// The libFuzzer targets. run.py names one in KILN_FUZZ_TARGET, and starts it in a scratch folder of its own.
// Error is a refusal, and right. Anything else that is thrown ends the run.
#include <absl/crc/crc32c.h>
#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "engine/stored_graph.h"
#include "import/import.h"
#include "mutate.h"
#include "rewrite/rewrite.h"
#include "support/hash.h"

namespace kiln::fuzz {
namespace {

using namespace std::string_literals;

std::string save(const std::string& path, std::string_view bytes) {
  std::remove(path.c_str());  // Some file systems write a file to disk at once if it was truncated.
  ensure((std::ofstream(path, std::ios::binary) << bytes << std::flush).good(), "cannot write the input");
  return path;
}

void rewrite(const Graph& graph) {
  verify(graph);
  const Graph simple = simplify(graph);
  verify(simple);
  std::vector<Shape> shapes;
  for (const Port& input : simple.inputs()) {
    std::ranges::replace(shapes.emplace_back(simple.shape(input.value)), kUnknown, 8);
  }
  verify(specialise(simple, shapes));
}

void import_file(std::string_view bytes, const std::string& /*companion*/) {
  rewrite(import_graph(save("model", bytes)).graph);
}

// The companion 0000 is no file.
void import_with_weights(std::string_view bytes, const std::string& weights) {
  rewrite(import_graph(save("model", bytes), {.weights = weights.ends_with("0000") ? "" : weights}).graph);
}

void import_saved_graph(std::string_view bytes, const std::string& folder) {
  save(folder + "/saved_model.pb", bytes);
  rewrite(import_graph(folder).graph);
}

std::string varint(std::uint64_t number) {
  std::array<std::uint8_t, 10> bytes{};
  return {bytes.data(), google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(number, bytes.data())};
}

// The input is the rows of an index. They become a table with the right checksums.
void import_variables(std::string_view rows, const std::string& folder) {
  std::string table;
  const auto add_block = [&](std::string block) {
    block += "\0\0\0\0\0"s;  // No offsets for seeking, and no compression.
    const std::uint32_t sum = std::rotr(static_cast<std::uint32_t>(absl::ComputeCrc32c(block)), 15) + 0xA282EAD8U;
    std::string handle = varint(table.size()) + varint(block.size() - 1);
    table.append(block).append(reinterpret_cast<const char*>(&sum), sizeof sum);
    return handle;
  };
  const std::string data = add_block(std::string(rows));
  std::string footer = "\0\0"s + add_block("\0\0"s + varint(data.size()) + data);
  footer.resize(40);
  save(folder + "/variables/variables.index", table + footer + "\x57\xFB\x80\x8B\x24\x75\x47\xDB");
  rewrite(import_graph(folder).graph);
}

void load_engine_graph(std::string_view section, const std::string& /*companion*/) {
  SectionFileWriter writer("engine");
  writer.write("graph", std::as_bytes(std::span(section)));
  writer.commit();
  rewrite(read_graph(SectionFile("engine")));
}

// No target: it turns a model into a seed for load_engine_graph.
void store_graph(std::string_view bytes, const std::string& /*companion*/) {
  struct Writer final : SectionWriter {
    void write(const std::string& name, std::span<const std::byte> section) override {
      if (name != "graph") throw Error("a constant has a section of its own");
      write_atomically(fmt::format("seeds/{:x}", hash_bytes(section)), section);
    }
  } writer;
  write_graph(import_graph(save("model", bytes)).graph, writer);
}

struct Target {
  std::string_view name;
  void (*run)(std::string_view bytes, const std::string& companion);
  std::string (*mutate)(std::string bytes, Dice& dice) = nullptr;
  // The input then starts with the name of a file or folder in companions/, in digits. It is never changed.
  std::size_t prefix = 0;
};

constexpr Target kTargets[] = {
    {"onnx", import_file, mutate_protobuf},
    {"keras_json", import_with_weights, mutate_json, 4},
    {"keras_file", import_file},
    {"graph_def", import_file, mutate_protobuf},
    {"saved_model", import_saved_graph, mutate_protobuf, 4},
    {"variables", import_variables, nullptr, 4},
    {"darknet", import_with_weights, nullptr, 4},
    {"tflite", import_file},
    {"engine_graph", load_engine_graph},
    {"engine_graph_seeds", store_graph},
};

const Target& chosen() {
  static const char* const name = std::getenv("KILN_FUZZ_TARGET");
  static const Target* const target = std::ranges::find(kTargets, name != nullptr ? name : "", &Target::name);
  ensure(target != std::end(kTargets), "KILN_FUZZ_TARGET names no target; run ./dev fuzz");
  return *target;
}

}  // namespace
}  // namespace kiln::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto& target = kiln::fuzz::chosen();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string companion(input.substr(0, target.prefix));
  if (size < target.prefix || companion.find_first_not_of("0123456789") != std::string::npos) return -1;
  try {
    target.run(input.substr(target.prefix), "companions/" + companion);
  } catch (const kiln::Error&) {
    return 0;
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned int seed) {
  const auto& target = kiln::fuzz::chosen();
  if (size <= target.prefix) return size;
  kiln::fuzz::Dice dice(seed);
  std::uint8_t* const body = data + target.prefix;
  if (target.mutate == nullptr || dice() % 16 == 0) {
    return target.prefix + LLVMFuzzerMutate(body, size - target.prefix, max_size - target.prefix);
  }
  const std::string changed = target.mutate({body, data + size}, dice);
  if (target.prefix + changed.size() > max_size) return size;
  return std::ranges::copy(changed, body).out - data;
}
