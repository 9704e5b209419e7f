kiln_library(cpu DEPS plan reference rewrite PRIVATE_DEPS DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
