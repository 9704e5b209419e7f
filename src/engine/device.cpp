#include "engine/device.h"

#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cmath>
#include <mutex>
#include <utility>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "kiln/error.h"

namespace kiln {
namespace {

std::atomic<bool> forked = false;

// A bare letter is binary, as it is for trtexec and for Docker.
constexpr std::array<std::pair<std::string_view, double>, 13> kUnits = {{
    {"b", 1},
    {"k", 0x1p10},
    {"m", 0x1p20},
    {"g", 0x1p30},
    {"t", 0x1p40},
    {"kib", 0x1p10},
    {"mib", 0x1p20},
    {"gib", 0x1p30},
    {"tib", 0x1p40},
    {"kb", 1e3},
    {"mb", 1e6},
    {"gb", 1e9},
    {"tb", 1e12},
}};

}  // namespace

Device Device::parse(std::string_view text) {
  if (text == "auto") return {Kind::kAuto};
  if (text == "cpu") return {Kind::kCpu};
  if (text == "cuda") return {Kind::kCuda};
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    int ordinal = 0;
    const auto [end, error] = std::from_chars(text.begin() + kPrefix.size(), text.end(), ordinal);
    if (error == std::errc() && end == text.end() && ordinal >= 0) return {Kind::kCuda, ordinal};
  }
  throw Error(fmt::format("\"{}\" is not a device: use auto, cpu, cuda or cuda:N", text));
}

MemoryLimit MemoryLimit::parse(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  std::string unit;
  for (const unsigned char letter : std::string_view(end, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  if (error == std::errc() && number > 0) {
    if (unit == "%" && number <= 100) return {.share = number / 100};
    if (unit.empty() && number <= 1) return {.share = number};
    for (const auto& [name, bytes] : kUnits) {
      if (name == (unit.empty() ? "b" : unit) && number * bytes < 0x1p63) {
        return {.bytes = static_cast<std::size_t>(std::ceil(number * bytes))};
      }
    }
  }
  throw Error(fmt::format("\"{}\" is not a memory limit: use a size, such as 512MiB, or a share, such as 30%", text));
}

std::shared_ptr<Backend> open_backend(const RuntimeOptions& options, std::shared_ptr<const SectionReader> saved,
                                      const std::string& saved_target) {
  check_not_forked();
  static std::once_flag watching;
  std::call_once(watching, [] { pthread_atfork(nullptr, nullptr, [] { forked = true; }); });

  const auto [kind, ordinal] = options.device;
  if (kind == Device::Kind::kCpu || (kind == Device::Kind::kAuto && !cuda::gpu_present())) {
    return cpu::make_backend(options.threads);
  }
  try {
    if (cuda::device_info(ordinal).target != saved_target) saved.reset();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("--device cpu") != std::string_view::npos) throw;
    throw Error(fmt::format("{}\n  hint: --device cpu runs without the GPU", error.what()));
  }
  return cuda::make_backend(ordinal, saved);
}

std::size_t bytes_allowed(const MemoryLimit& limit, const DeviceInfo& device) {
  const std::size_t total =
      device.uses_host_memory ? sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) : device.memory_bytes;
  std::size_t allowed = total == 0 ? SIZE_MAX : total;
  if (limit.share > 0) {
    if (total == 0) throw Error(fmt::format("the memory of {} is not known: give the limit in bytes", device.name));
    allowed = static_cast<std::size_t>(std::min(limit.share, 1.0) * static_cast<double>(total));
  }
  return limit.bytes == 0 ? allowed : std::min(allowed, limit.bytes);
}

void check_not_forked() {
  if (forked.load(std::memory_order_relaxed)) {
    throw Error(
        "Kiln cannot run in a process that was forked after it had loaded an engine\n"
        "  hint: fork before the first engine is loaded, or start workers with \"spawn\"");
  }
}

}  // namespace kiln
