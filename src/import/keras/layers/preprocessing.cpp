#include "import/keras/layers/preprocessing.h"

#include "import/common/tf_resize.h"

namespace kiln::keras {
namespace {

// Applies `change`, which takes a batch of channels-last images, to the input, which may be a single image.
Value on_images(const Call& in, const std::function<Value(Value)>& change) {
  const Value given = in.real_input();
  require(given.rank() == 3 || given.rank() == 4, "the input must be an image or a batch of them");
  const Value batch = with_rank(given, 4);
  const Value result = in.as_given(cast(change(in.is_channels_first() ? channels_last(batch) : batch), given.dtype()));
  return given.rank() == 3 ? squeeze(result, {0}) : result;
}

Value centre_of(Value x, const Operand& height, const Operand& width) {
  const Value top = (size_of(x, 1) - height) / 2;
  const Value left = (size_of(x, 2) - width) / 2;
  return slice_between(slice_between(x, 1, top, top + height), 2, left, left + width);
}

// The largest central part with the proportions of `size`.
Value crop_to_proportions(Value x, const Ints& size) {
  return centre_of(x, clamp(size_of(x, 2) * size[0] / size[1], 1, size_of(x, 1)),
                   clamp(size_of(x, 1) * size[1] / size[0], 1, size_of(x, 2)));
}

// Equal margins on both sides, so the result may be one short of the proportions of `size`.
Value pad_to_proportions(Value x, const Ints& size, double filling) {
  const Value top = maximum(size_of(x, 2) * size[0] / size[1] - size_of(x, 1), 0) / 2;
  const Value left = maximum(size_of(x, 1) * size[1] / size[0] - size_of(x, 2), 0) / 2;
  const Value margins = folded(int_list(*x.graph, {0, top, left, 0}));
  return apply(op::Pad{}, {x, margins, margins, scalar_like(x, filling)});
}

Ints target_size(const Call& in) { return {in["height"].integer(), in["width"].integer()}; }

Value crop_and_stretch(Value x, const Ints& size) {
  return tf::resize(crop_to_proportions(x, size), ints(*x.graph, size), "bilinear");
}

// An image that is too small is enlarged instead.
Object center_crop(Call& in) {
  const Ints size = target_size(in);
  return on_images(in, [&](Value x) {
    const auto is_short = [&](int axis) { return x.dim(axis) != kUnknown && x.dim(axis) < size[axis - 1]; };
    if (is_short(1) || is_short(2)) return crop_and_stretch(x, size);
    // The reshape refuses a free size that turns out too small.
    return reshape_to(centre_of(x, size[0], size[1]), {size_of(x, 0), size[0], size[1], size_of(x, 3)});
  });
}

Object augmentation(Call& in) {
  in.refuse_training();
  return in.real_input();
}

Object random_crop(Call& in) {
  in.refuse_training();
  if (in.context().crops_only_in_training) return in.real_input();
  const Ints size = target_size(in);
  return on_images(in, [&](Value x) {
    if (x.dim(1) == size[0] && x.dim(2) == size[1]) return x;
    if (!in.context().is_keras3) return crop_and_stretch(x, size);
    throw Unsupported("Keras 3.0 to 3.7 disagree on what it does outside training", "",
                      "use CenterCrop or Resizing in its place, or cut it off with --inputs");
  });
}

Object auto_contrast(Call& in) {
  const double low = in["value_range"].at(0).real(0);
  const double high = in["value_range"].at(1).real(255);
  return on_images(in, [&](Value x) {
    const Value least = reduce(op::Reduce::Kind::kMin, x, {1, 2}, true);
    const Value span = reduce(op::Reduce::Kind::kMax, x, {1, 2}, true) - least;
    return select(equal(span, 0), x, low + (x - least) / span * (high - low));
  });
}

Value encode(const Call& in, Value indices, std::int64_t depth, const std::string& mode) {
  if (mode == "int") return indices;
  if (mode == "one_hot" && indices.rank() > 1 && indices.dim(-1) == 1) indices = squeeze(indices, {-1});
  const Value hot = cast(one_hot(indices, as_scalar(ints(in.graph(), {depth})), -1), DType::kFloat32);
  if (mode == "one_hot") return hot;
  const auto kind = choose<op::Reduce::Kind>(
      "output_mode", mode,
      {{"multi_hot", op::Reduce::Kind::kMax}, {"binary", op::Reduce::Kind::kMax}, {"count", op::Reduce::Kind::kSum}});
  return reduce(kind, hot, {-2}, false);
}

Object category_encoding(Call& in) {
  require(in.keyword("count_weights").is_none(), "count_weights is not supported");
  return encode(in, in.input(), in["num_tokens max_tokens"].integer(), in["output_mode"].text("multi_hot"));
}

Object discretization(Call& in) {
  const Value bounds = in.tensor(in["bin_boundaries"], DType::kFloat32);
  const Value passed = unsqueeze(cast(in.input(), DType::kFloat32), {-1}) >= bounds;
  const Value bins = sum(cast(passed, in.context().is_keras3 ? DType::kInt32 : DType::kInt64), {-1}, false);
  return encode(in, bins, bounds.dim(0) + 1, in["output_mode"].text("int"));
}

// Unknown words take index 0, or 1 after the mask token.
Object integer_lookup(Call& in) {
  require(!in["vocabulary"].is_none() && in["num_oov_indices"].integer(1) == 1 && !in["invert"].flag() &&
              in["mask_token"].is_none() && !in["pad_to_max_tokens"].flag(),
          "it needs a vocabulary given as a list, one index for unknown words, and no invert, mask_token or padding");
  Ints words = fixed_ints(in.tensor(in["vocabulary"], DType::kInt64), "the vocabulary");
  if (!words.empty() && words[0] == in["oov_token"].integer(-1)) words.erase(words.begin());
  const Value found = equal(unsqueeze(cast(in.input(), DType::kInt64), {-1}), ints(in.graph(), words));
  const Value indices = sum(select(found, ints(in.graph(), axis_range(1, std::ssize(words) + 1)), 0), {-1}, false);
  const Value encoded = encode(in, indices, std::ssize(words) + 1, in["output_mode"].text("int"));
  return in.context().is_keras3 ? cast(encoded, DType::kInt64) : encoded;
}

}  // namespace

Value resize_images(const Call& in, const Ints& size) {
  require(size[0] > 0 && size[1] > 0, "the new size must be positive");
  return on_images(in, [&](Value x) {
    if (in["pad_to_aspect_ratio"].flag()) {
      require(in["fill_mode"].text("constant") == "constant", "only the fill_mode constant is supported");
      x = pad_to_proportions(x, size, in["fill_value"].real(0));
    }
    return tf::resize(in["crop_to_aspect_ratio"].flag() ? crop_to_proportions(x, size) : x, ints(in.graph(), size),
                      in["interpolation"].text("bilinear"), in["antialias"].flag());
  });
}

Rules preprocessing_layers() {
  return {
      {"AutoContrast", auto_contrast},
      {"CategoryEncoding", category_encoding},
      {"CenterCrop", center_crop, Mask::kOwn, nullptr, "An image of free size must be at least as large as the crop."},
      {"Discretization", discretization},
      {"IntegerLookup", integer_lookup, Mask::kOwn, nullptr,
       "With the vocabulary given as a list, and otherwise default settings but for `output_mode`."},
      {"Resizing", [](Call& in) { return resize_images(in, target_size(in)); }},
      {"RandomCrop", random_crop, Mask::kOwn, nullptr, "In Keras 3.0 to 3.7, only when it leaves the size as it is."},
      {"AugMix CutMix Equalization MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration "
       "RandomColorJitter "
       "RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight "
       "RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness "
       "RandomShear RandomTranslation RandomWidth RandomZoom Solarization",
       augmentation},
  };
}

}  // namespace kiln::keras
