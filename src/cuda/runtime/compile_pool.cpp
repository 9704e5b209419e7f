#include "cuda/runtime/compile_pool.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <utility>

namespace kiln::cuda {
namespace {

// Moves a value through a socket in one direction, so that one function describes a message for both ends.
class Transfer {
 public:
  enum class Direction : std::uint8_t { kSend, kReceive };
  Transfer(int socket, Direction direction) : socket_(socket), direction_(direction) {}

  // These return false once the other end has gone.
  bool operator()(NvrtcJob& job) const {
    return list(job.options) && list(job.header_names) && list(job.header_texts) && text(job.source);
  }
  bool operator()(NvrtcResult& result) const {
    return bytes(&result.status, sizeof result.status) && text(result.output);
  }

 private:
  bool bytes(void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      char* const rest = static_cast<char*>(data) + done;
      const ssize_t moved = direction_ == Direction::kSend ? send(socket_, rest, size - done, MSG_NOSIGNAL)
                                                           : recv(socket_, rest, size - done, 0);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) return false;
      done += moved;
    }
    return true;
  }

  template <class Container>
  bool length(Container& container) const {
    std::size_t size = container.size();
    if (!bytes(&size, sizeof size)) return false;
    container.resize(size);
    return true;
  }

  bool text(std::string& value) const { return length(value) && bytes(value.data(), value.size()); }

  bool list(std::vector<std::string>& values) const {
    bool is_open = length(values);
    for (std::string& value : values) is_open = is_open && text(value);
    return is_open;
  }

  int socket_;
  Direction direction_;
};

using enum Transfer::Direction;

}  // namespace

class CompilePool::Worker {
 public:
  // If it cannot be started, its first job fails.
  Worker(std::string program, std::string nvrtc_path) : nvrtc_path_(std::move(nvrtc_path)) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    const std::array<char*, 3> arguments{program.data(), nvrtc_path_.data(), nullptr};
    if (posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments.data(), environ) != 0) process_ = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }

  ~Worker() {
    if (socket_ < 0) return;
    dismiss();
    close(socket_);
    while (process_ != 0 && waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  const std::string& nvrtc_path() const { return nvrtc_path_; }
  int process() const { return process_; }
  // Unlike close(), this reaches the worker even if a forked child holds a copy of the socket.
  void dismiss() const { shutdown(socket_, SHUT_RDWR); }

  std::optional<NvrtcResult> compile(NvrtcJob job) const {
    NvrtcResult result;
    if (Transfer(socket_, kSend)(job) && Transfer(socket_, kReceive)(result)) return result;
    return {};
  }

 private:
  std::string nvrtc_path_;
  int socket_ = -1;
  pid_t process_ = 0;
};

std::string default_worker_program() {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  return error ? std::string() : (self.parent_path() / "kiln-nvrtc").string();
}

CompilePool::CompilePool(std::string program) : program_(std::move(program)) {}

CompilePool::~CompilePool() {
  // All at once, so that they exit side by side.
  for (const auto& worker : idle_) worker->dismiss();
}

std::unique_ptr<CompilePool::Worker> CompilePool::take_worker(const Nvrtc& nvrtc) {
  if (const std::scoped_lock lock(mutex_); !idle_.empty() && idle_.back()->nvrtc_path() == nvrtc.path()) {
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }
  return access(program_.c_str(), X_OK) == 0 ? std::make_unique<Worker>(program_, nvrtc.path()) : nullptr;
}

NvrtcResult CompilePool::compile(const Nvrtc& nvrtc, const NvrtcJob& job) {
  std::unique_ptr<Worker> worker = take_worker(nvrtc);
  std::optional<NvrtcResult> result = worker ? worker->compile(job) : std::nullopt;
  if (!result) return nvrtc.compile(job);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(worker));
  return std::move(*result);
}

std::vector<int> CompilePool::idle_processes() const {
  const std::scoped_lock lock(mutex_);
  std::vector<int> processes;
  processes.reserve(idle_.size());
  for (const auto& worker : idle_) processes.push_back(worker->process());
  return processes;
}

void serve_compile_jobs(const Nvrtc& nvrtc, int socket) {
  for (NvrtcJob job; Transfer(socket, kReceive)(job);) {
    NvrtcResult result = nvrtc.compile(job);
    if (!Transfer(socket, kSend)(result)) return;
  }
}

}  // namespace kiln::cuda
