#pragma once

#include <set>
#include <string>

namespace kiln {

// While one lives, it collects the path of each InputFile that its thread opens. A model file may name others, such as
// ONNX's external data, and an output must not replace those either.
class OpenedFiles {
 public:
  OpenedFiles() : outer_(current) { current = this; }
  ~OpenedFiles() { current = outer_; }
  OpenedFiles(const OpenedFiles&) = delete;
  OpenedFiles& operator=(const OpenedFiles&) = delete;

  static void record(const std::string& path) {
    if (current != nullptr) current->paths_.insert(path);
  }
  const std::set<std::string>& paths() const { return paths_; }

 private:
  static inline thread_local OpenedFiles* current = nullptr;
  OpenedFiles* outer_;
  std::set<std::string> paths_;
};

}  // namespace kiln
