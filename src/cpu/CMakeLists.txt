kiln_library(cpu DEPS plan reference rewrite PRIVATE_DEPS DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(kiln_cpu PRIVATE -fno-math-errno -fno-trapping-math)
# Highway compiles each kernel for AVX-512, AVX2, NEON and the baseline. Its other targets would add only build time,
# or have vectors of no fixed size.
target_compile_definitions(
  kiln_cpu PRIVATE "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_NEON_WITHOUT_AES|HWY_SSE2|HWY_EMU128|HWY_SCALAR)")
# clang-tidy has no omp.h of its own.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=include OUTPUT_VARIABLE compiler_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_options(kiln_cpu PRIVATE -idirafter${compiler_headers})
