#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <system_error>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "kiln/error.h"

namespace {

enum ExitStatus { kSuccess = 0, kFailed = 1, kBadUsage = 2, kBug = 3 };

ExitStatus fail(ExitStatus status, std::string_view message) {
  kiln::cli::print_error(message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // Passing a file size limit is then an error like a full disk.
  try {
    if (const auto arguments = kiln::cli::parse_arguments(argc, argv)) kiln::cli::execute(*arguments);
    return std::fflush(stdout) == 0 ? kSuccess : fail(kFailed, "cannot write to standard output");
  } catch (const kiln::cli::UsageError& error) {
    return fail(kBadUsage, error.what());
  } catch (const kiln::Error& error) {
    return fail(kFailed, error.what());
  } catch (const std::system_error& error) {
    return fail(kFailed, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFailed, "out of host memory\n  hint: use smaller shapes, or a smaller batch");
  } catch (const std::exception& error) {
    return fail(kBug, fmt::format("{}\n  This is a bug in Kiln. Please report it, with the command.", error.what()));
  }
}
