#pragma once

#include <optional>

#include "graph/builder.h"

namespace kiln {

// x * gamma + beta, where they are given. They broadcast against x.
Value affine(Value x, std::optional<Value> gamma, std::optional<Value> beta);

// As x * scale + shift, which folds into a convolution. The statistics broadcast against x.
Value batch_norm(Value x, Value mean, Value variance, std::optional<Value> gamma, std::optional<Value> beta,
                 double epsilon);

Value standardise(Value x, const Ints& axes, double epsilon);    // (x - mean) / sqrt(variance + epsilon)
Value rms_normalise(Value x, const Ints& axes, double epsilon);  // x / sqrt(mean(x * x) + epsilon)
Value l2_normalise(Value x, const Ints& axes, double epsilon);   // x / sqrt(max(sum(x * x), epsilon))

// Channels last. Standardises each group of channels over all of an image.
Value group_norm(Value x, std::int64_t groups, double epsilon);

// Channels last: x / (bias + alpha * s) ^ beta, where s sums the squares of channels c - before to c + after.
Value local_response_norm(Value x, std::int64_t before, std::int64_t after, double bias, double alpha, double beta);

}  // namespace kiln
