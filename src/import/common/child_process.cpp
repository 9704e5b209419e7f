#include "import/common/child_process.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "import/common/problems.h"

namespace kiln {
namespace {

[[noreturn]] void cannot_start(int reason) {
  throw Error("cannot start a process to read it: " + std::generic_category().message(reason));
}

// The child runs none of its parent's signal or exit handlers, and leaves neither a message nor a core dump.
[[noreturn]] void run_child(const std::function<void()>& work) {
  for (int number = 1; number < NSIG; ++number) {
    if (std::signal(number, SIG_DFL) == SIG_IGN && number != SIGPROF) std::signal(number, SIG_IGN);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_DUMPABLE, 0);
  try {
    work();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

void Channel::send(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    require(count > 0, broken_);
    bytes = bytes.subspan(count);
  }
}

void Channel::send(std::uint64_t number) const { send(std::as_bytes(std::span(&number, 1))); }

void Channel::send(std::string_view text) const {
  send(text.size());
  send(std::as_bytes(std::span(text)));
}

void Channel::receive(std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = recv(socket_, into.data(), into.size(), MSG_WAITALL);
    if (count < 0 && errno == EINTR) continue;
    require(count > 0, broken_);
    into = into.subspan(count);
  }
}

std::uint64_t Channel::number() const {
  std::uint64_t number = 0;
  receive(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

std::string Channel::text(std::uint64_t longest) const {
  const std::uint64_t size = number();
  require(size <= longest, broken_);
  std::string text(size, '\0');
  receive(std::as_writable_bytes(std::span(text)));
  return text;
}

ChildProcess::ChildProcess(const std::function<void(const Channel&)>& serve, std::string_view broken)
    : broken_(broken) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) cannot_start(errno);
  id_ = fork();
  const int reason = errno;
  if (id_ == 0) {
    close(ends[0]);
    if (ends[1] != STDERR_FILENO) close(STDERR_FILENO);
    run_child([&] { serve({ends[1], broken}); });
  }
  close(ends[1]);
  socket_ = ends[0];
  if (id_ < 0) {
    close(socket_);
    cannot_start(reason);
  }
}

ChildProcess::~ChildProcess() {
  shutdown(socket_, SHUT_RDWR);  // Unlike close, this hangs up even if another child has inherited the socket.
  close(socket_);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void ChildProcess::allow_seconds(std::uint64_t seconds) {
  const itimerval timer{.it_value = {.tv_sec = static_cast<time_t>(seconds)}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace kiln
