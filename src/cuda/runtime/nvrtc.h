// One NVRTC library, opened with dlopen. It needs no GPU.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace kiln::cuda {

struct NvrtcJob {
  std::string source;
  std::vector<std::string> options;  // With -arch=compute_XX the result is PTX, and otherwise a cubin.
  std::vector<std::string> header_names;
  std::vector<std::string> header_texts;
};

struct NvrtcResult {
  int status = 0;      // An nvrtcResult.
  std::string output;  // The code, or after a failure the log.
};

class Nvrtc {
 public:
  // Throws Error if the file cannot be loaded or is not NVRTC. It is never unloaded.
  explicit Nvrtc(const std::string& file);

  const std::string& path() const { return path_; }  // Where the loader found it.
  int major() const { return major_; }
  int minor() const { return minor_; }
  bool is_at_least(int major, int minor) const { return std::pair(major_, minor_) >= std::pair(major, minor); }
  bool knows(int arch) const;  // The compute capability, times ten.

  NvrtcResult compile(const NvrtcJob& job) const;

 private:
  struct Functions;
  std::shared_ptr<Functions> api_;
  std::string path_;
  int major_ = 0;
  int minor_ = 0;
};

}  // namespace kiln::cuda
