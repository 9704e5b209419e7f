#include "import/keras/import.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "import/keras/archive.h"
#include "import/keras/call.h"
#include "import/keras/weights.h"
#include "support/files.h"

namespace kiln::keras {
namespace {

constexpr std::string_view kHdf5Magic = "\x89HDF\r\n\x1A\n";

void load_from_archive(Layer& model, const ModelFile& archive) {
  std::optional<std::string> image = read_member(archive, "model.weights.h5");
  require(image.has_value(), "it holds no model.weights.h5; save the model again as one .keras file");
  load_weights(model, Hdf5File(Hdf5File::Image{*std::move(image)}));
}

void load_from_option(Layer& model, const std::string& path) {
  const ModelFile file(path);
  try {
    if (is_archive(file)) return load_from_archive(model, file);
    require(is_hdf5(file), "this is not a Keras file of weights; save them with save_weights() as .h5");
    load_weights(model, Hdf5File(path));
  } catch (const Error& error) {
    throw Error("--weights " + path + ": " + error.what());
  }
}

Context context_for(const Layer& model, const std::string& version, const ImportOptions& options) {
  std::pair release{2, 99};
  if (version.size() > 2) {
    release.first = version[0] - '0';
    std::from_chars(version.data() + 2, version.data() + version.size(), release.second);
  } else if (std::ranges::any_of(model.sublayers,
                                 [](const Layer& layer) { return layer.config->has("batch_shape"); })) {
    release.first = 3;  // Its JSON records no version, but has a new name for an input's shape.
  }
  // "2.2.4-tf" may be TensorFlow 1.13 to 2.1, and is taken for TensorFlow 2.
  const std::pair first_half_pixel{2, version.ends_with("-tf") ? 2 : 4};
  return {.is_keras3 = release.first >= 3,
          .has_legacy_resize = release < first_half_pixel,
          .merges_masks_with_or = release >= std::pair{3, 4},
          .attention_takes_masks = release >= std::pair{3, 8},
          .crops_only_in_training = release >= std::pair{3, 8},
          .replacements = Replacements(options.layers)};
}

ImportedModel import_model(const Object& description, const std::string& version, std::string_view format,
                           const ImportOptions& options, const std::function<void(Layer&)>& load_own_weights) {
  require(!version.starts_with("0.") && !version.starts_with("1."),
          "this model is from Keras " + version + "; load it in Keras 2 and save it again");
  Layer model = read_model(description);
  Context context = context_for(model, version, options);
  context.replacements.check_used(model);
  if (options.weights.empty()) {
    load_own_weights(model);
  } else {
    load_from_option(model, options.weights);
  }
  return {convert_model(context, model, options),
          "Keras " + (version.empty() ? "" : version + " ") + std::string(format)};
}

std::optional<std::string> root_text(const Hdf5File& file, const std::string& attribute) {
  const auto texts = file.strings("/", attribute);
  return texts && texts->size() == 1 ? std::optional(texts->front()) : std::nullopt;
}

}  // namespace

bool is_hdf5(const ModelFile& file) {
  return std::ranges::any_of(std::array{0, 512, 1024, 2048, 4096}, [&](int at) { return file.has_at(at, kHdf5Magic); });
}

bool is_archive(const ModelFile& file) {
  return file.is_folder ? access((file.path + "/model.weights.h5").c_str(), F_OK) == 0 : file.starts_with("PK\x03\x04");
}

bool is_json(const ModelFile& file) { return file.text().starts_with('{'); }

ImportedModel import_hdf5(const ModelFile& file, const ImportOptions& options) {
  const Hdf5File hdf5(file.path);
  const std::optional<std::string> config = root_text(hdf5, "model_config");
  if (!config) {
    const bool has_weights = hdf5.strings("/", "layer_names") || hdf5.has("/layers") || hdf5.has("/vars");
    throw Error(has_weights ? "this file holds only weights; give the file that model.save() writes, or give the "
                              "architecture from model.to_json() as the model and this file with --weights"
                            : "this HDF5 file holds no Keras model; give the file that model.save() writes");
  }
  return import_model(parse_json(*config), root_text(hdf5, "keras_version").value_or(""), ".h5", options,
                      [&](Layer& model) { load_weights(model, hdf5); });
}

ImportedModel import_archive(const ModelFile& file, const ImportOptions& options) {
  const std::optional<std::string> config = read_member(file, "config.json");
  require(config.has_value(),
          "this archive is not a .keras model, as it has no config.json; unpack it and give the model inside");
  const std::string version = parse_json(read_member(file, "metadata.json").value_or("{}"))["keras_version"].text("");
  return import_model(parse_json(*config), version, ".keras", options,
                      [&](Layer& model) { load_from_archive(model, file); });
}

ImportedModel import_json(const ModelFile& file, const ImportOptions& options) {
  const Object description = parse_json(read_file(file.path));
  return import_model(description, description["keras_version"].text(""), "JSON", options, [](Layer& model) {
    withhold_weights(model, "an architecture holds no weights; give them with --weights");
  });
}

}  // namespace kiln::keras
