#include "support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "kiln/error.h"
#include "support/opened_files.h"

namespace kiln {
namespace {

[[noreturn]] void throw_system_error(const std::string& path, std::string_view action, int code = errno) {
  throw Error(fmt::format("{}: cannot {}: {}", path, action, std::generic_category().message(code)));
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw_system_error(path_, "open");
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw Error(
        fmt::format("{}: is {}", path_, S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file"));
  }
  size_ = status.st_size;
  OpenedFiles::record(path_);
}

InputFile::~InputFile() { close(descriptor_); }

bool InputFile::size_changed() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && std::cmp_not_equal(status.st_size, size_);
}

void InputFile::read(uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_error(path_, "read");
    if (count == 0) throw Error(fmt::format("{}: is truncated: it ends before byte {}", path_, offset + into.size()));
    offset += count;
    into = into.subspan(count);
  }
}

MappedFile::MappedFile(const std::string& path) {
  const InputFile file(path);
  if (file.size() == 0) return;
  address_ = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor_, 0);
  if (address_ == MAP_FAILED) throw_system_error(path, "read");
  size_ = file.size();
}

MappedFile::~MappedFile() {
  if (size_ != 0) munmap(address_, size_);
}

AtomicWriter::AtomicWriter(std::string path) : path_(std::move(path)) {
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) throw_system_error(path_, "write");
  if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) throw_system_error(path_, "write");
    return;
  }
  if (exists && access(path_.c_str(), W_OK) != 0) throw_system_error(path_, "write");
  std::filesystem::path target = path_;
  std::error_code ignored;
  while (is_symlink(target, ignored)) target = target.parent_path() / read_symlink(target);
  target_ = target;
  const std::string temporary = target.parent_path() / fmt::format(".kiln-{:08x}.tmp", std::random_device()());
  descriptor_ = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw_system_error(path_, "write");
  temporary_ = temporary;
  if (exists) fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicWriter::~AtomicWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_error(path_, "write");
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void AtomicWriter::commit(bool durable) {
  if (durable && !temporary_.empty() && fsync(descriptor_) != 0) throw_system_error(path_, "write");
  if (close(std::exchange(descriptor_, -1)) != 0) throw_system_error(path_, "write");
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) throw_system_error(path_, "write");
  temporary_.clear();
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void write_atomically(const std::string& path, std::span<const std::byte> bytes) {
  AtomicWriter writer(path);
  writer.write(bytes);
  writer.commit(/*durable=*/false);
}

void write_atomically(const std::string& path, std::string_view text) {
  write_atomically(path, std::as_bytes(std::span(text)));
}

std::string cache_directory() {
  for (const auto& [variable, suffix] :
       {std::pair{"KILN_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/kiln"}, {"HOME", "/.cache/kiln"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + suffix;
  }
  return ".kiln-cache";
}

}  // namespace kiln
