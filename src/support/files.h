#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// Every failure here is a kiln::Error that names the file and the system's reason.
namespace kiln {

// An open file, read in pieces from any thread. It stays the same file if its path is replaced or removed.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  bool size_changed() const;  // Since it was opened.
  // Fills `into` from `offset`, or throws if the file ends first.
  void read(uint64_t offset, std::span<std::byte> into) const;

 private:
  friend class MappedFile;
  std::string path_;
  int descriptor_;
  uint64_t size_ = 0;
};

// A read-only view of a big file. Truncating the file under a view faults, so hold one only while parsing.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(address_), size_}; }
  std::string_view text() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

// Writes a file that appears whole, at commit(), or not at all. A symbolic link is followed, and a file that is
// replaced keeps its permissions. A device or a pipe is written directly.
class AtomicWriter {
 public:
  explicit AtomicWriter(std::string path);
  ~AtomicWriter();
  AtomicWriter(const AtomicWriter&) = delete;
  AtomicWriter& operator=(const AtomicWriter&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  uint64_t size() const { return size_; }
  // Without `durable`, a power cut may leave the file damaged: enough for a cache that checks what it reads.
  void commit(bool durable = true);

 private:
  std::string path_;
  std::string target_;     // path_ with its links followed.
  std::string temporary_;  // Empty when writing directly, and once committed.
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

std::string read_file(const std::string& path);

// For small files, such as cache entries: atomic but not durable.
void write_atomically(const std::string& path, std::span<const std::byte> bytes);
void write_atomically(const std::string& path, std::string_view text);

// $KILN_CACHE_DIR, else $XDG_CACHE_HOME/kiln, else ~/.cache/kiln. It may not exist yet.
std::string cache_directory();

}  // namespace kiln
