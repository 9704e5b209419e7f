// Progress, notes and errors, on standard error; tables, on standard output.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

// Names come from model files, so their control characters must not reach a terminal. They are shown as \x1b.
std::string printable(std::string_view text, bool keep_newlines = false);

void show_progress(std::string_view stage, std::size_t done, std::size_t total);  // Only on a terminal.
void clear_progress();
void print_note(std::string_view text);
void print_error(std::string_view text);

using Row = std::vector<std::string>;
// `alignments` has a '<' or a '>' for each column.
void print_table(std::string_view alignments, const std::vector<Row>& rows);

}  // namespace kiln::cli
