#include "import/support_page.h"

#include <fmt/format.h>

#include "import/common/support_page.h"
#include "import/darknet/import.h"
#include "import/keras/import.h"
#include "import/onnx/import.h"
#include "import/tensorflow/import.h"
#include "import/tflite/import.h"

namespace kiln {

std::string support_page() {
  SupportTable darknet;
  for (const std::string& section : darknet::supported_sections()) darknet.add("Sections", section);
  return fmt::format(R"(# Operators

What each importer reads. [Model formats](formats.md) covers the files themselves. This page is made from the
importers' tables, and a test keeps it current: `KILN_UPDATE_DOCS=1 ./dev test -R import` rewrites it.

## ONNX

{}
## Keras

Names that start with `tf.` are TensorFlow functions in a Keras 2 model, and those with `ops.` are Keras 3 operations.

{}
## TensorFlow

{}
## TensorFlow Lite

{}
## Darknet

{})",
                     onnx::support_table(), keras::support_table(), tensorflow::support_table(),
                     tflite::support_table(), darknet.markdown());
}

}  // namespace kiln
