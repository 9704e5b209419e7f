#include "engine/manifest.h"

#include <algorithm>

#include "engine/shapes.h"
#include "engine/tables.h"

namespace kiln {
namespace {

using ShapeTables = std::vector<std::unique_ptr<format::NamedShapeT>>;

template <class Item>
auto encode_all(const std::vector<Item>& items) {
  std::vector<decltype(encode(items.front()))> tables;
  tables.reserve(items.size());
  for (const Item& item : items) tables.push_back(encode(item));
  return tables;
}

template <class Table>
auto decode_all(const std::vector<std::unique_ptr<Table>>& tables, const SectionFile& file) {
  std::vector<decltype(decode(*tables.front(), file))> items;
  items.reserve(tables.size());
  for (const auto& table : tables) items.push_back(decode(*table, file));
  return items;
}

ShapeTables encode_shapes(const Shapes& shapes) {
  ShapeTables tables;
  for (const auto& [name, shape] : shapes) add_to(tables) = {.name = name, .shape = shape};
  return tables;
}

Shapes decode_shapes(const ShapeTables& tables) {
  Shapes shapes;
  for (const auto& table : tables) shapes[table->name] = table->shape;
  return shapes;
}

void encode_model(const ModelInfo& model, format::ModelT& table) {
  table.format = model.format;
  table.inputs = encode_all(model.inputs);
  table.outputs = encode_all(model.outputs);
  table.parameters = model.parameters;
  for (const auto& [name, count] : model.primitives) add_to(table.primitives) = {.name = name, .count = count};
}

ModelInfo decode_model(const format::ModelT& table, const SectionFile& file) {
  ModelInfo model{table.format, decode_all(table.inputs, file), decode_all(table.outputs, file), table.parameters};
  for (const auto& entry : table.primitives) model.primitives[entry->name] = entry->count;
  return model;
}

void encode_plan(const PlanSummary& plan, format::PlanT& table) {
  table.inputs = encode_all(plan.inputs);
  table.outputs = encode_all(plan.outputs);
  table.tuned = plan.tuned;
  table.arena_bytes = plan.arena_bytes;
  table.weight_bytes = plan.weight_bytes;
  for (const StepInfo& step : plan.steps) {
    format::StepT& entry = add_to(table.steps);
    entry.name = step.name;
    entry.operations = step.operations;
    entry.tactic = step.tactic;
    entry.device = step.device;
    entry.output = encode(step.output);
    entry.flops = step.flops;
    entry.bytes = step.bytes;
  }
}

PlanSummary decode_plan(const format::PlanT& table, const SectionFile& file) {
  PlanSummary plan;
  plan.inputs = decode_all(table.inputs, file);
  plan.outputs = decode_all(table.outputs, file);
  plan.tuned = table.tuned;
  plan.arena_bytes = table.arena_bytes;
  plan.weight_bytes = table.weight_bytes;
  for (const auto& step : table.steps) {
    plan.steps.push_back({.name = step->name,
                          .operations = step->operations,
                          .tactic = step->tactic,
                          .device = step->device,
                          .output = decode(*step->output, file),
                          .flops = step->flops,
                          .bytes = step->bytes});
  }
  return plan;
}

bool fits(const std::vector<TensorType>& types, const std::vector<PortInfo>& ports) {
  return std::ranges::equal(types, ports, [](const TensorType& type, const PortInfo& port) {
    return type.dtype == port.type.dtype && shape_fits(type.shape, port.type.shape);
  });
}

bool names_every_input(const Shapes& shapes, const std::vector<PortInfo>& inputs) {
  return std::ranges::all_of(inputs, [&](const PortInfo& port) {
    return shapes.contains(port.name) && shape_fits(shapes.at(port.name), port.type.shape);
  });
}

}  // namespace

void write_manifest(const EngineInfo& info, SectionWriter& writer) {
  format::ManifestT table;
  table.kiln_version = info.kiln_version;
  table.model = std::make_unique<format::ModelT>();
  encode_model(info.model, *table.model);
  table.device = std::make_unique<format::DeviceT>(
      format::DeviceT{.kind = info.device.kind, .name = info.device.name, .target = info.device.target});
  table.precision = static_cast<std::uint8_t>(info.precision);
  table.effort = info.effort;
  table.memory_limit_bytes = info.memory_limit.bytes;
  table.memory_limit_share = info.memory_limit.share;
  for (const Profile& profile : info.profiles) {
    format::ProfileT& entry = add_to(table.profiles);
    entry.min = encode_shapes(profile.min);
    entry.opt = encode_shapes(profile.opt);
    entry.max = encode_shapes(profile.max);
  }
  for (const PlanSummary& plan : info.plans) encode_plan(plan, add_to(table.plans));
  writer.write("manifest", bytes_of(pack_table(table)));
}

EngineInfo read_manifest(const SectionFile& file) {
  const auto table = unpack_table<format::ManifestT>(file.read("manifest"), file);
  EngineInfo info{.kiln_version = table.kiln_version,
                  .model = decode_model(*table.model, file),
                  .device = {.kind = table.device->kind, .name = table.device->name, .target = table.device->target},
                  .precision = decode_enum(table.precision, Precision::kFp16, file),
                  .effort = std::clamp(table.effort, 0, 3),
                  .memory_limit = {table.memory_limit_bytes, table.memory_limit_share}};
  bool sound = !table.profiles.empty();
  for (const auto& profile : table.profiles) {
    info.profiles.push_back({decode_shapes(profile->min), decode_shapes(profile->opt), decode_shapes(profile->max)});
    const auto& [min, opt, max] = info.profiles.back();
    for (const Shapes* shapes : {&min, &opt, &max}) sound = sound && names_every_input(*shapes, info.model.inputs);
  }
  for (const auto& entry : table.plans) {
    const PlanSummary& plan = info.plans.emplace_back(decode_plan(*entry, file));
    sound = sound && fits(plan.inputs, info.model.inputs) && plan.outputs.size() == info.model.outputs.size();
  }
  if (!sound) file.damaged("its plans do not fit its model");
  return info;
}

}  // namespace kiln
