#include <nlohmann/json.hpp>
#include <vector>

#include "mutate.h"

namespace kiln::fuzz {

std::string mutate_json(std::string text, Dice& dice) {
  using Json = nlohmann::json;
  Json root = Json::parse(text, nullptr, false);
  if (root.is_discarded()) return mutate_bytes(std::move(text), dice);
  std::vector<Json*> all = {&root};
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i]->is_structured()) continue;
    for (Json& item : *all[i]) all.push_back(&item);
  }

  Json& value = *all[dice() % all.size()];
  const Json other = *all[dice() % all.size()];
  if (dice() % 5 == 0) {
    value = other;
  } else if (value.is_structured() && !value.empty()) {
    const auto item = std::next(value.begin(), dice() % value.size());
    if (value.is_array() && dice() % 2 == 0) {
      value.push_back(Json(*item));
    } else {
      value.erase(item);
    }
  } else if (value.is_string()) {
    value = mutate_bytes(value.get<std::string>(), dice);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_number_float()) {
    value = awkward_real(dice);
  } else {
    value = awkward_integer(dice);
  }
  return root.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

}  // namespace kiln::fuzz
