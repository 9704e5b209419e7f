// Builds an engine from the demo's U-Net, saves it, loads it again and segments an image.
#include <algorithm>
#include <iostream>

#include "kiln/kiln.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: kiln_example unet.h5 image.npy\n";
    return 2;
  }
  try {
    const kiln::Tensor image = kiln::read_npy(argv[2]);
    const kiln::BuildOptions options{.precision = kiln::Precision::kFp16,
                                     .profiles = {{.opt = {{"image", image.shape()}}}}};
    kiln::Engine::build(kiln::import_model(argv[1]), options).save("unet.kiln");

    kiln::Context context(kiln::Engine::load("unet.kiln"));
    const kiln::Tensor mask = context.run({{"image", image}}).at("mask");
    const auto inside = std::ranges::count_if(mask.elements<float>(), [](float value) { return value > 0.5F; });
    std::cout << inside << " of " << mask.size() << " pixels are in a disc\n";
  } catch (const kiln::Error& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
