// Runs a library that may crash or hang on a damaged file in a forked process, where that harms nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

// One end of the link between the two processes. Throws Error(`broken`) once the other end has gone.
class Channel {
 public:
  Channel(int socket, std::string_view broken) : socket_(socket), broken_(broken) {}

  void send(std::span<const std::byte> bytes) const;
  void send(std::uint64_t number) const;
  void send(std::string_view text) const;
  void receive(std::span<std::byte> into) const;
  std::uint64_t number() const;
  std::string text(std::uint64_t longest) const;

 private:
  int socket_;
  std::string_view broken_;
};

class ChildProcess {
 public:
  // The child calls `serve`, silently, and ends when that returns or throws.
  ChildProcess(const std::function<void(const Channel&)>& serve, std::string_view broken);
  ~ChildProcess();  // Hangs up, and waits for the child to end.
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  Channel channel() const { return {socket_, broken_}; }

  // For the child: it ends if it computes for this much longer. Waiting, for a disk or a processor, does not count.
  static void allow_seconds(std::uint64_t seconds);

 private:
  int socket_ = -1;
  int id_ = -1;
  std::string_view broken_;
};

}  // namespace kiln
