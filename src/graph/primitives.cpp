#include "graph/primitives.h"

#include <array>
#include <utility>

namespace kiln {
namespace {

constexpr std::array kFunctions = {
#define KILN_INFO(id, name, arity, domain, result) \
  FunctionInfo{#name, arity, FunctionInfo::Domain::domain, FunctionInfo::Result::result},
    KILN_FUNCTIONS(KILN_INFO)
#undef KILN_INFO
};

}  // namespace

const FunctionInfo& info(Fn fn) {
  const auto index = static_cast<std::size_t>(fn);
  if (index >= kFunctions.size()) throw Error("unknown elementwise function");
  return kFunctions[index];
}

std::optional<Fn> function_named(std::string_view name) {
  for (std::size_t index = 0; index < kFunctions.size(); ++index) {
    if (kFunctions[index].name == name) return static_cast<Fn>(index);
  }
  return std::nullopt;
}

Window Window::unit(Ints size) {
  const Ints ones(size.size(), 1);
  const Ints zeros(size.size(), 0);
  return {.size = std::move(size), .strides = ones, .dilations = ones, .before = zeros, .after = zeros};
}

std::string_view name_of(const Op& op) {
  if (const auto* elementwise = std::get_if<op::Elementwise>(&op)) return info(elementwise->fn).name;
  return std::visit([]<class Primitive>(const Primitive&) { return Primitive::kName; }, op);
}

}  // namespace kiln
