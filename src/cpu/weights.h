// Packs each constant once, for all of a back end's programs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>

#include "kiln/tensor.h"

namespace kiln::cpu {

struct PackedWeights {
  Tensor source;  // Held so that no other constant can take its address.
  Tensor packed;
};

class WeightCache {
 public:
  // `layout` must tell apart all the ways to pack `source`. The entry lives as long as some program holds it.
  // `pack` is given the source as float32.
  std::shared_ptr<const PackedWeights> get(const Tensor& source, const std::string& layout,
                                           const std::function<Tensor(const Tensor&)>& pack);

 private:
  using Key = std::tuple<const void*, Shape, std::string>;

  std::mutex mutex_;
  std::map<Key, std::weak_ptr<const PackedWeights>> entries_;
};

}  // namespace kiln::cpu
