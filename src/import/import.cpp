#include "import/import.h"

#include <algorithm>
#include <new>

#include "import/common/model_file.h"
#include "import/common/problems.h"
#include "import/darknet/import.h"
#include "import/keras/import.h"
#include "import/look_alikes.h"
#include "import/onnx/import.h"
#include "import/tensorflow/import.h"
#include "import/tflite/import.h"

namespace kiln {
namespace {

struct Format {
  std::string_view name;
  bool (*recognises)(const ModelFile&);
  ImportedModel (*import)(const ModelFile&, const ImportOptions&);  // Its errors need not name the file.
  bool takes_weights = false;
  bool takes_layers = false;
  bool takes_pins = false;  // And a signature and tags.
};

// Tried in order: formats with a magic number come before those known only by their look.
constexpr Format kFormats[] = {
    {"Keras .h5", keras::is_hdf5, keras::import_hdf5, true, true},
    {"Keras .keras", keras::is_archive, keras::import_archive, true, true},
    {"TensorFlow Lite", tflite::is_model, tflite::import_model},
    {"Darknet .cfg", darknet::is_config, darknet::import_config, true},
    {"Keras JSON", keras::is_json, keras::import_json, true, true},
    {"SavedModel", tensorflow::is_saved_model, tensorflow::import_saved_model, false, false, true},
    {"GraphDef", tensorflow::is_graph_def, tensorflow::import_graph_def, false, false, true},
    {"ONNX", onnx::is_model, onnx::import_model},
};

const Format& recognise(const ModelFile& file) {
  require(file.is_folder || file.size > 0, "the file is empty");
  if (const auto explanation = explain_look_alike(file)) throw Error(std::string(*explanation));
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (format.recognises(file)) return format;
    names.emplace_back(format.name);
  }
  throw Error(std::string(file.is_folder ? "this folder" : "this file") +
              " is not a model in a format that Kiln reads: " + joined(names));
}

}  // namespace

ImportedModel import_graph(const std::string& path, const ImportOptions& options) {
  const ModelFile file(path);
  try {
    const Format& format = recognise(file);
    const std::string name(format.name);
    require(format.takes_weights || options.weights.empty(), "--weights does not apply: " + name + " holds its own");
    require(format.takes_layers || options.layers.empty(), "--layer applies to Keras models, and this is " + name);
    require(format.takes_pins || (options.pins.empty() && options.signature.empty() && options.tags.empty()),
            "--pin, --signature and --tags apply to TensorFlow models, and this is " + name);
    return format.import(file, options);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(path + ": ")) throw;
    throw Error(path + ": " + error.what());
  } catch (const std::bad_alloc&) {
    throw Error(path + ": there is not enough memory to import it");
  }
}

}  // namespace kiln
