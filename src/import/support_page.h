#pragma once

#include <string>

namespace kiln {

std::string support_page();  // The text of docs/operators.md, from the importers' tables.

}  // namespace kiln
