#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstring>

#include "mutate.h"

namespace kiln::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

template <class Number>
void overwrite_one(std::string& bytes, Number number, Dice& dice) {
  if (bytes.size() < sizeof number) return;
  std::memcpy(&bytes[dice() % (bytes.size() / sizeof number) * sizeof number], &number, sizeof number);
}

// A name, or the elements of a tensor.
std::string mutate_leaf(std::string bytes, Dice& dice) {
  const bool is_text = std::ranges::all_of(bytes, [](unsigned char c) { return std::isprint(c) != 0; });
  if (is_text || bytes.size() % 4 != 0) return mutate_bytes(std::move(bytes), dice);
  switch (dice() % 3) {
    case 0:
      overwrite_one(bytes, awkward_integer(dice), dice);
      break;
    case 1:
      overwrite_one(bytes, static_cast<std::int32_t>(awkward_integer(dice)), dice);
      break;
    default:
      overwrite_one(bytes, awkward_real(dice), dice);
  }
  return bytes;
}

// Messages are picked more often than numbers and names, as there is more in them to change.
int pick(const UnknownFieldSet& fields, Dice& dice) {
  std::vector<double> weights;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    const bool is_long = field.type() == UnknownField::TYPE_LENGTH_DELIMITED;
    weights.push_back(8 + (is_long ? std::min<std::size_t>(field.length_delimited().size(), 400) : 0));
  }
  return std::discrete_distribution(weights.begin(), weights.end())(dice);
}

}  // namespace

std::string mutate_protobuf(std::string bytes, Dice& dice) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes) || fields.empty()) return mutate_leaf(std::move(bytes), dice);
  const int index = pick(fields, dice);
  UnknownField& field = *fields.mutable_field(index);
  const auto roll = dice() % 24;
  if (roll == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (roll == 1) {
    UnknownFieldSet copy;
    copy.AddField(field);
    fields.MergeFrom(copy);
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(awkward_integer(dice));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    field.set_fixed32(std::bit_cast<std::uint32_t>(awkward_real(dice)));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    const UnknownField& other = fields.field(pick(fields, dice));
    const bool copies = roll < 4 && other.type() == field.type();
    const std::string content((copies ? other : field).length_delimited());
    field.set_length_delimited(copies ? content : mutate_protobuf(content, dice));
  }
  return fields.SerializeToString(&bytes) ? bytes : std::string();
}

}  // namespace kiln::fuzz
