# Everything that builds, tests and lints Kiln. ./dev creates it; any conda client can too.
name: kiln
channels:
  - conda-forge
dependencies:
  # Toolchain. The sysroot sets the oldest glibc that a package runs on.
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - mold=2.40.4
  - patchelf=0.19.2
  # Libraries
  - cli11=2.7.2
  - flatbuffers=25.12.19
  - fmt=12.2.0
  - hdf5 ==1.14.6 nompi*
  - libhwy=1.4.0
  - libprotobuf=7.35.1
  - libzip=1.12.1
  - nlohmann_json=3.12.0
  - onednn ==3.13.4 omp*
  - xxhash=0.8.3
  # cuda.h, nvrtc.h and NVRTC itself. Nothing links them: they are loaded at run time.
  - cuda-version=13.0
  - cuda-cudart-dev_linux-64=13.0.96
  - cuda-nvrtc-dev=13.0.88
  # Tests and benchmarks. The onnx package also supplies onnx.proto.
  - gtest=1.18.0
  - python=3.11.17
  - h5py=3.16.0
  - numpy=2.4.6
  - onnx=1.22.0
  - onnxruntime ==1.26.0 *cpu
  # Linters. clang-22 holds the built-in headers that clang-tidy parses with.
  - clang-22=22.1.0
  - clang-tools=22.1.0
  - mypy=2.3.0
  - ruff=0.16.9
