#include "cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

namespace kiln::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::atomic<bool> progress_shown = false;

void print_message(std::string_view kind, std::string_view text) {
  clear_progress();
  std::fputs(fmt::format("{}: {}\n", kind, printable(text, /*keep_newlines=*/true)).c_str(), stderr);
}

}  // namespace

std::string printable(std::string_view text, bool keep_newlines) {
  std::string safe;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool control = (code < ' ' || code == 0x7f) && !(keep_newlines && letter == '\n');
    safe += control ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return safe;
}

void show_progress(std::string_view stage, std::size_t done, std::size_t total) {
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (!on_terminal) return;
  if (done >= total) {
    clear_progress();
    return;
  }
  constexpr std::size_t kWidth = 30;
  fmt::print(stderr, "{}{:<24.24} [{:<{}}] {}/{}", kEraseLine, printable(stage),
             std::string(kWidth * done / total, '#'), kWidth, done, total);
  progress_shown = true;
}

void clear_progress() {
  if (progress_shown.exchange(false)) fmt::print(stderr, "{}", kEraseLine);
}

void print_note(std::string_view text) { print_message("note", text); }
void print_error(std::string_view text) { print_message("error", text); }

void print_table(std::string_view alignments, const std::vector<Row>& rows) {
  clear_progress();
  std::vector<std::size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      const std::string gap(widths[i] - cell.size(), ' ');
      line += (alignments[i] == '>' ? gap + cell : cell + gap) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace kiln::cli
