#include "import/look_alikes.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

bool is_pickle(const ModelFile& file) {
  const bool bare = file.size > 2 && file.head[0] == '\x80' && file.head[1] >= 2 && file.head[1] <= 5;
  return bare || (file.starts_with("PK") && file.head.find("/data.pkl") != std::string::npos);
}

struct LookAlike {
  bool (*matches)(const ModelFile&);
  std::string_view explanation;
};

constexpr LookAlike kLookAlikes[] = {
    {[](const ModelFile& file) { return file.text().starts_with("version https://git-lfs"); },
     "this is a Git LFS pointer, not the model; fetch the real file with `git lfs pull`"},
    {[](const ModelFile& file) {
       return file.text().starts_with("<!DOCTYPE") || file.text().starts_with("<!doctype") ||
              file.text().starts_with("<html");
     },
     "this is a web page, not a model; download the file itself, through the page's raw or download link"},
    {[](const ModelFile& file) { return file.starts_with("ptrt") || file.starts_with("ftrt"); },
     "this is a TensorRT plan, which only TensorRT can read; give the ONNX, Keras or TensorFlow model that it was "
     "built from"},
    {[](const ModelFile& file) { return file.starts_with("\x08\x01\x10") || file.has_extension(".uff"); },
     "this is a UFF file; give the frozen TensorFlow .pb or the Keras model that it was converted from"},
    {[](const ModelFile& file) { return file.has_at(8, "{\"") && file.has_at(4, "\0\0\0\0"sv); },
     "this is a safetensors file, which holds weights but no graph; export the model to ONNX and give that"},
    {is_pickle,
     "this is a PyTorch checkpoint or another Python pickle, which is code and is never run; export the model with "
     "torch.onnx.export and give the .onnx file"},
    {[](const ModelFile& file) { return file.starts_with("\x93NUMPY"); },
     "this is a NumPy array, not a model; give arrays with --input"},
    {[](const ModelFile& file) {
       return file.starts_with("\x1F\x8B\x08") || file.starts_with("\xFD\x37zXZ") || file.has_at(257, "ustar");
     },
     "this is a compressed file or an archive; unpack it and give the model inside"},
    // Encrypted files have no mark to go by.
    {[](const ModelFile& file) { return file.has_extension(".etlt"); },
     "this is an encrypted TAO export (.etlt); export the model as ONNX with TAO 5 or later and give the .onnx file"},
    {[](const ModelFile& file) { return file.has_extension(".tlt"); },
     "this is an encrypted TAO checkpoint (.tlt); export the model as ONNX with TAO 5 or later and give the .onnx "
     "file"},
};

}  // namespace

std::optional<std::string_view> explain_look_alike(const ModelFile& file) {
  for (const LookAlike& row : kLookAlikes) {
    if (row.matches(file)) return row.explanation;
  }
  return {};
}

}  // namespace kiln
