// What a row of the tables sees of the layer that it converts.
#pragma once

#include "import/common/arithmetic.h"
#include "import/common/arrange.h"
#include "import/common/constants.h"
#include "import/common/problems.h"
#include "import/keras/layer.h"
#include "import/keras/replacements.h"
#include "import/keras/rules.h"

namespace kiln::keras {

// What holds for a whole import.
struct Context {
  // Where releases of Keras differ.
  bool is_keras3 = false;
  bool has_legacy_resize = false;       // Without half-pixel centres, as in TensorFlow 1.
  bool merges_masks_with_or = false;    // From 3.4.
  bool attention_takes_masks = false;   // From 3.8: see Mask::kTaken.
  bool crops_only_in_training = false;  // From 3.8: RandomCrop.

  Replacements replacements;
  bool training = false;       // Inside a nested model that is called with training=True.
  std::int64_t converted = 0;  // Calls so far.
};

inline constexpr std::size_t kByName = -1;  // The position of an argument that is never given by position.

// One call of a layer, with Signals for its tensors.
class Call {
 public:
  Call(Context& context, Graph& graph, const Layer& layer, Object arguments, Object keywords = {})
      : context_(context),
        graph_(graph),
        layer_(layer),
        arguments_(std::move(arguments)),
        keywords_(std::move(keywords)) {}

  Context& context() const { return context_; }
  Graph& graph() const { return graph_; }
  const Layer& layer() const { return layer_; }
  const Object& operator[](std::string_view setting) const { return layer_[setting]; }
  bool is_channels_first() const { return layer_["data_format"].is("channels_first"); }

  // An argument, given by position or by one of `names`, or else the setting of that name. None if it is absent.
  const Object& argument(std::size_t position, std::string_view names) const;
  const Object& keyword(std::string_view names) const { return keywords_[names]; }
  const Object& arguments() const { return arguments_; }
  const Object& keywords() const { return keywords_; }

  // A tensor, a number or a nest of them, as a value. Numbers become `dtype`, or by default float32 or int32.
  Value tensor(const Object& object, std::optional<DType> dtype = {}) const;
  Value input() const;                // The first argument, in the layer's type if it is floating point.
  std::vector<Value> inputs() const;  // The same, for a list.
  Value real_input() const;           // The first argument, in the layer's type whatever it is.
  Value image() const;                // input(), channels last.
  Value as_given(Value image) const;  // Back in the layer's data format.
  std::optional<Value> mask() const;  // The first argument's.
  DType compute_type() const;
  // Keras 2 honours a saved training=True in predict(). Keras 3 overrides it.
  bool is_training() const { return !context_.is_keras3 && keyword("training").flag(context_.training); }
  void refuse_training() const;  // For a layer that is random in training.

  Value weight();  // The next one.
  std::optional<Value> weight_if(bool present) { return present ? std::optional(weight()) : std::nullopt; }
  std::optional<Value> bias() { return weight_if(layer_["use_bias"].flag(true)); }
  Value activate(Value x, std::string_view setting = "activation") const;

  // The results, flattened, with their masks and declared types.
  std::vector<Signal> run();

 private:
  Object compute();

  Context& context_;
  Graph& graph_;
  const Layer& layer_;
  Object arguments_;
  Object keywords_;
  std::size_t next_weight_ = 0;
};

// Throws Error if no call of this layer can be imported.
void check_layer(Context& context, const Layer& layer);

// Converts a call of a nested model.
Object call_model(Call& call);
Graph convert_model(Context& context, const Layer& model, const ImportOptions& options);

}  // namespace kiln::keras
