kiln_library(reference DEPS graph)
# Honours `#pragma omp simd` and needs no OpenMP run time. Neither of the other two changes a result.
target_compile_options(kiln_reference PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
