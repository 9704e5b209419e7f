# Compiler and linker settings. No flag names the checkout, so ccache hits across checkouts.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
# A library is compiled without waiting for the libraries that it links.
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2)
endif()
# Designated initialisers leave out fields on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)
add_link_options(LINKER:--as-needed)

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${KILN_CCACHE} base_dir=${PROJECT_SOURCE_DIR} hash_dir=false)
endif()

find_program(KILN_MOLD ld.mold)
if(KILN_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
