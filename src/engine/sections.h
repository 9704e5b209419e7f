// The container of an engine file: named, aligned sections, each with a checksum. See docs/engine-format.md.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "plan/backend.h"
#include "support/files.h"

namespace kiln {

struct SectionExtent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

class SectionFileWriter final : public SectionWriter {
 public:
  explicit SectionFileWriter(const std::string& path);
  void write(const std::string& name, std::span<const std::byte> bytes) override;
  void commit();  // Until this, whatever is at the path stays as it was.

 private:
  SectionExtent append(std::span<const std::byte> bytes);

  AtomicWriter file_;
  std::map<std::string, SectionExtent> sections_;
};

// Reads with pread, never through a mapping, so a file that changes underneath fails a checksum instead of faulting.
class SectionFile final : public SectionReader {
 public:
  explicit SectionFile(const std::string& path, bool preload = false);

  std::optional<std::size_t> size(const std::string& name) const override;
  void read(const std::string& name, std::span<std::byte> into) const override;
  std::vector<std::byte> read(const std::string& name) const;
  std::vector<std::string> names() const;

  const std::string& path() const { return file_.path(); }
  [[noreturn]] void damaged(std::string_view how) const;
  [[noreturn]] void too_new(std::string_view what) const;

 private:
  void read_checked(const std::string& name, const SectionExtent& extent, std::span<std::byte> into) const;

  InputFile file_;
  std::vector<std::byte> preloaded_;
  std::map<std::string, SectionExtent> sections_;
};

}  // namespace kiln
